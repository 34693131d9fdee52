from dataclasses import replace

import numpy as np
import pytest

from groundboard.model.errors import SettingsError
from groundboard.model.metrics import METRICS, build_check_metric
from scripts.metrics_table import PAGE, replace_table


def test_score_equal_to_threshold_passes_in_both_directions():
    values = np.array([2, 3, 4, np.nan])
    assert METRICS["relevance"].meets_threshold(values).tolist() == [False, True, True, False]
    assert METRICS["content_safety"].meets_threshold(values).tolist() == [True, True, False, False]


def test_zero_threshold_is_applied():
    assert not replace(METRICS["content_safety"], threshold=0).meets_threshold(1)


def test_custom_check_with_a_built_in_name_is_rejected():
    with pytest.raises(SettingsError, match="built-in"):
        build_check_metric("f1")


def test_every_metric_has_help_text():
    assert [name for name, metric in METRICS.items() if not (metric.catches and metric.misses)] == []


def test_the_table_in_the_docs_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == replace_table(page), "Run: python scripts/metrics_table.py"
