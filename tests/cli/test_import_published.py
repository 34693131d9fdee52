"""Imports of unmodified, published result files from other tools."""

import pytest

from tests.support.cli import run_cli

# Row counts for groundedness scores 1 to 5, then the count of unscored rows.
SCORE_COUNTS = {
    "ragchat_baseline.jsonl": [6, 0, 1, 0, 193, 0],
    "ragchat_baseline2.jsonl": [4, 0, 1, 0, 195, 0],
    "ragchat_nomarkdown.jsonl": [4, 0, 2, 0, 194, 0],
    "searchdemo_gpt4omini.jsonl": [0, 3, 4, 8, 35, 0],
    "searchdemo_gpt5.jsonl": [0, 0, 0, 0, 50, 0],
    "qualitydemos_spanish.jsonl": [0, 0, 2, 0, 0, 1],
    # The third row has an empty answer, which needs no score.
    "evaluate_1.16.5.json": [0, 0, 0, 2, 0, 0],
    "evaluate_1.18.10.json": [0, 0, 0, 2, 0, 0],
}


def run_json(*args):
    return run_cli(*args, "--json", expect=0).json


def get_warning_kinds(comparison):
    return {warning["kind"] for warning in comparison["warnings"]}


@pytest.mark.parametrize(
    "name",
    # tests/importers/test_results.py checks the reader's counts for every file.
    [
        name if name == "evaluate_1.18.10.json" else pytest.param(name, marks=pytest.mark.slow)
        for name in SCORE_COUNTS
    ],
)
def test_imported_score_counts_match_the_file(shared_data, name):
    run_json("import", shared_data / "results" / name, "--variant", "v")
    (record,) = run_json("board")["variants"]
    assert [*record["scores"].values(), record["unscored"]] == SCORE_COUNTS[name]
    assert run_json("import", shared_data / "results" / name, "--variant", "v")["effect"] == "unchanged"


@pytest.mark.slow
def test_search_demo_scores_of_3_are_ungrounded_once_the_sdk_version_is_declared(shared_data):
    for model in ("gpt4omini", "gpt5"):
        run_json("import", shared_data / f"results/searchdemo_{model}.jsonl", "--variant", model)
    without_provenance = run_json("compare", "gpt4omini", "gpt5")
    assert without_provenance["verdict"] == "not_comparable"
    assert {"unknown_provenance", "context_changed"} <= get_warning_kinds(without_provenance)
    assert (without_provenance["baseline"]["ungrounded"], without_provenance["baseline"]["non_answers"]) == (
        0,
        None,
    )

    run_json("provenance", "gpt4omini", "gpt5", "--sdk-version", "1.8.0", "--deployment", "gpt-4o")
    with_provenance = run_json("compare", "gpt4omini", "gpt5")
    assert "context_changed" in get_warning_kinds(
        with_provenance
    ) and "unknown_provenance" not in get_warning_kinds(with_provenance)
    assert [move["from"] for move in with_provenance["moved"] if move["baseline_score"] == 3] == [
        "ungrounded"
    ] * 4
    assert with_provenance["baseline"]["ungrounded"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("version", ["legacy", "1.8.0"])
def test_one_configuration_run_twice_is_inconclusive(shared_data, version):
    for name in ("baseline", "baseline2"):
        provenance_flags = ["--sdk-version", version, "--deployment", "gpt-4"]
        run_json(
            "import", shared_data / f"results/ragchat_{name}.jsonl", "--variant", name, *provenance_flags
        )
    assert run_json("compare", "baseline", "baseline2")["verdict"] == "inconclusive"


@pytest.mark.slow
def test_imported_answers_are_rescored_with_one_command(shared_data, fake_judge):
    run_json("import", shared_data / "results/searchdemo_gpt4omini.jsonl", "--variant", "v")
    assert run_json("rescore", "v")["calls"] == len(fake_judge.calls) == 150
    (record,) = run_json("board")["variants"]
    assert (record["judge"], record["unscored"], record["completeness_scored"]) == ("azure", 0, 50)


@pytest.mark.parametrize(
    ("name", "import_error", "score_error"),
    [
        ("evaluate_test_data.jsonl", "it holds no scores", None),
        ("conversation_data.jsonl", "it holds no scores", "no row has context"),
        ("qr_data.csv", "it holds no scores", "no row has context"),
        ("qa_dontknows.jsonl", "no row has a response", "no row has a response"),
    ],
)
def test_input_files_are_read_or_rejected_with_the_missing_field(
    shared_data, name, import_error, score_error
):
    file = shared_data / "inputs" / name
    assert import_error in run_cli("import", file, "--variant", "v", expect=2).stderr
    result = run_cli("score", file, "--judge", "offline", expect=2 if score_error else 0)
    assert (score_error or "scored on this machine") in result.output
