import numpy as np
import pytest

from groundboard import Groundboard
from groundboard.store import answers
from tests.support.suites import build_cases, write_suite


def score_suite():
    write_suite(
        "suite",
        build_cases(4),
        a=["Shared by both.", "Only in a.", "", "100% ODD"],
        between=["Only between."] * 4,
        b=["Only in b.", "Shared by both.", None, "Été"],
    )
    Groundboard().score("suite", judge="offline", allow_missing=True)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 3, 10_000])
def test_search_returns_only_the_variants_rows_for_any_batch_size(load_seed, monkeypatch, batch_size):
    load_seed(score_suite)
    monkeypatch.setattr(answers, "TEXTS_PER_PAGE", batch_size)
    suite = Groundboard().select_suite()
    variants = tuple(map(suite.load_variant, "ab"))
    expected = {
        "shared": [[0], [1]],
        "only in": [[1], [0]],
        "between": [[], []],
        "% odd": [[3], []],
        "ÉTÉ": [[], [3]],
        "C001": [[1], [1]],
        "model 2?": [[2], [2]],
        "lasts 6": [[0], [0]],
        "' OR 1=1": [[], []],
        "context lacks": [[0, 3], [1, 3]],
        ".*": [[], []],
    }
    matches = {
        phrase: [np.flatnonzero(rows).tolist() for rows in suite.search_rows(variants, None, phrase)]
        for phrase in expected
    }
    assert matches == expected
