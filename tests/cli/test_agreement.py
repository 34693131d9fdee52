import csv

import numpy as np
import pytest
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from groundboard.api import Groundboard
from groundboard.screen import is_refusal
from tests.support.cli import run_cli
from tests.support.triage_seed import score_triage_suite


@pytest.mark.parametrize("suite_name", ["clapnq", pytest.param("mtrag", marks=pytest.mark.slow)])
def test_offline_screen_agreement_matches_statsmodels(shared_data, suite_name):
    directory = shared_data / suite_name
    run_cli("score", directory, "--judge", "offline", "--metrics", "groundedness", expect=0)
    run_cli("labels", "import", directory / "human_labels.csv", expect=0)
    record = run_cli("agreement", "--json", expect=0).json
    with (directory / "human_labels.csv").open(encoding="utf-8") as file:
        human_verdicts = {(row["variant"], row["id"]): row["verdict"] for row in csv.DictReader(file)}
    cell_by_answer = {}  # An answer that several variants share counts once.
    project = Groundboard()
    for variant in record["variants"]:
        rows, variant_table = project.rows(variant["variant"]), np.zeros((2, 2), int)
        for row in rows.itertuples():
            if row.response.strip() and not is_refusal(row.response):
                cell = (
                    int(row.groundedness > 2),
                    int(human_verdicts[variant["variant"], row.id] == "grounded"),
                )
                cell_by_answer[row.query, row.context, row.response] = cell
                variant_table[cell] += 1
        scored_count = (rows["bucket"] != "unscored").sum()
        assert variant["corrected_rate"]["value"] == pytest.approx(variant_table[:, 0].sum() / scored_count)
    table = np.zeros((2, 2), int)
    for cell in cell_by_answer.values():
        table[cell] += 1
    assert list(record["confusion"].values()) == table.ravel().tolist()
    kappa = cohens_kappa(table)
    assert record["kappa"]["value"] == pytest.approx(kappa.kappa)
    assert record["kappa"]["low"] == pytest.approx(kappa.kappa_low, abs=0.02)
    for rate, count, column in (("false_pass", table[1, 0], 0), ("false_fail", table[0, 1], 1)):
        total = table[:, column].sum()
        expected = (count / total, *proportion_confint(count, total, method="wilson"))
        assert tuple(record[rate].values()) == pytest.approx(expected)
    assert len(record["disagreements"]) == table[1, 0] + table[0, 1]
    assert "Kappa is too low to gate on" in run_cli("agreement", expect=0).stdout


@pytest.mark.slow
def test_agreement_without_verdicts_prints_a_hint_and_null_estimates(load_seed):
    load_seed(score_triage_suite)
    assert "Nobody has checked this judge yet" in run_cli("agreement", "v", expect=0).stdout
    record = run_cli("agreement", "--json", expect=0).json
    assert (record["kappa"], record["variants"][0]["corrected_rate"], record["fit_to_gate"]) == (
        None,
        None,
        False,
    )
