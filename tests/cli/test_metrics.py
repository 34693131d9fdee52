import shlex
from collections import Counter
from pathlib import Path

import pytest

from groundboard.decision.evidence import VerdictKind
from groundboard.model.metrics import METRICS
from tests.support.built_variants import build_variant, compare_variants
from tests.support.cli import run_cli
from tests.support.fake_foundry import foundry  # noqa: F401
from tests.support.nltk_data import nltk_data, no_nltk_data  # noqa: F401
from tests.support.suites import (
    build_answer,
    build_cases,
    build_scripted_answers,
    write_scripted_suite,
    write_suite,
)

LONG_TEXT = "The warranty on this model covers parts and labour from the day that it was delivered to you."

pytestmark = pytest.mark.usefixtures("empty_store")


def run_score(metrics, *flags):
    return run_cli("score", "suite", "--metrics", metrics, *flags, "--json", expect=0).json


def get_board_variants():
    variants = run_cli("board", "--json", expect=0).json["variants"]
    return sorted(variants, key=lambda variant: variant["variant"] != "before")


def run_compare():
    return run_cli("compare", "before", "after", "--json", expect=0).json


def compare_in_memory(metrics, candidate="after"):
    return compare_variants(*(build_variant(name, metrics=metrics) for name in ("before", candidate)))


def get_table_rows(output, prefix):
    """Return the first line that starts with `prefix` and the next line, with whitespace collapsed."""
    lines = output.splitlines()
    index = next(line_index for line_index, line in enumerate(lines) if line.startswith(prefix))
    return [" ".join(line.split()) for line in lines[index : index + 2]]


@pytest.mark.slow
@pytest.mark.usefixtures("fake_judge", "nltk_data")
def test_every_metric_is_scored_and_displayed(foundry):  # noqa: F811
    documents = {
        "retrieval_ground_truth": [{"document_id": "terms", "query_relevance_label": 4}],
        "retrieved_documents": [{"document_id": "terms", "relevance_score": 0.9}],
    }
    cases = build_cases(2)
    write_suite(
        "suite",
        [cases[0] | documents, cases[1]],
        before=[case["ground_truth"] for case in cases],
        after=build_scripted_answers([2, 5]),
    )
    all_metrics = ",".join(METRICS)
    expected_calls = run_score(all_metrics, "--dry-run")["calls"]
    assert run_score(all_metrics)["calls"] == expected_calls == 4 * 8 + 2 + len(foundry.requests)
    baseline_record, _ = get_board_variants()
    assert baseline_record["metrics_scored"] == dict.fromkeys(METRICS.keys() - {"declines"}, 2) | {
        "document_retrieval": 1
    }
    perfect_metrics = ("f1", "rouge", "gleu", "numbers", "document_retrieval", "groundedness_pro")
    assert [baseline_record["metrics"][name] for name in perfect_metrics] == [1] * len(perfect_metrics)
    for command in (["board"], ["compare", "before", "after"]):
        first_words = {line.partition(" ")[0] for line in run_cli(*command, expect=0).stdout.splitlines()}
        assert first_words >= METRICS.keys() - {"groundedness", "declines", "completeness"}
    assert run_score(all_metrics)["scored"] == 0


@pytest.mark.slow
def test_added_metric_makes_only_its_calls_and_variants_share_retrieval_calls(fake_judge):
    write_scripted_suite("suite", before=[2] * 3, after=[5] * 3)
    run_cli("score", "suite", expect=0)
    fake_judge.reset()
    run_score("rag")
    assert Counter(call.metric for call in fake_judge.calls) == {"retrieval": 3, "relevance": 6}
    assert run_score("fluency")["calls"] == 6
    assert get_board_variants()[0]["metrics"].keys() == {
        "groundedness",
        "completeness",
        "retrieval",
        "relevance",
        "fluency",
    }


@pytest.mark.usefixtures("fake_judge", "foundry")
def test_rag_preset_includes_content_safety_when_a_foundry_project_is_set():
    write_scripted_suite("suite", references=False, before=[5])
    assert "content_safety" in run_score("rag", "--dry-run")["metrics"]


@pytest.mark.usefixtures("no_nltk_data")
@pytest.mark.parametrize(
    ("metric", "hint"),
    [
        ("bleu", "nltk"),
        ("groundedness_pro", "AZURE_AI_PROJECT"),
        ("document_retrieval", "retrieved_documents"),
    ],
)
def test_missing_metric_prerequisite_is_reported_before_any_call(fake_judge, metric, hint):
    write_scripted_suite("suite", before=[5])
    assert hint in run_cli("score", "suite", "--metrics", f"groundedness,{metric}", expect=2).stderr
    assert not fake_judge.requests


@pytest.mark.slow
def test_sample_has_the_same_cases_for_every_variant_and_can_grow(fake_judge):
    write_scripted_suite("suite", before=[2] * 12, after=[5] * 12)
    run_score("groundedness,relevance", "--sample", "4")
    calls_by_query = Counter(call.query for call in fake_judge.calls if call.metric == "relevance")
    assert list(calls_by_query.values()) == [2] * 4
    assert run_score("relevance", "--sample", "6")["calls"] == 4
    assert run_score("relevance", "--sample", "2")["calls"] == 0
    assert [variant["metrics_scored"] for variant in get_board_variants()] == [
        {"groundedness": 12, "relevance": 6}
    ] * 2


@pytest.mark.slow
def test_a_threshold_changes_the_pass_rate_without_a_call(fake_judge):
    write_scripted_suite(
        "suite", before=[{"relevance": 3}, {"relevance": 4}], after=[{"relevance": 4}, {"relevance": 5}]
    )
    run_score("groundedness,relevance")
    baseline_row, candidate_row = get_table_rows(run_cli("board").stdout, "relevance")
    assert baseline_row == "relevance before 2 3.5 100% >= 3"
    assert candidate_row.startswith("after 2 4.5 100% >= 3 +1.00 (")

    Path("groundboard.toml").write_text("[metrics.relevance]\nthreshold = 4\n")
    assert get_table_rows(run_cli("board").stdout, "relevance")[0].endswith("50% >= 4")
    assert run_score("groundedness,relevance", "--dry-run")["calls"] == 0


@pytest.mark.slow
def test_custom_check_is_cached_until_its_code_changes():
    Path("groundboard.toml").write_text(
        '[checks.brief]\nfunction = "checks.py:brief"\n[judge]\nkind = "offline"\n'
    )
    source_template = "def brief(response):\n    print('noise')\n    return len(response) < {}\n"
    Path("checks.py").write_text(source_template.format(10))
    write_suite("suite", build_cases(2), before=["Short.", LONG_TEXT], after=["Short.", "Brief."])
    run_score("groundedness,brief")
    assert [variant["metrics"]["brief"] for variant in get_board_variants()] == [0.5, 1]
    assert run_score("brief")["scored"] == 0

    Path("checks.py").write_text(source_template.format(1000))
    run_score("brief", "after")
    (warning,) = run_compare()["warnings"]
    assert "brief was not scored alike" in warning["message"] and warning["comparable"]
    run_cli(*shlex.split(warning["command"])[1:], expect=0)
    comparison = run_compare()
    assert comparison["warnings"] == []
    assert [comparison[role]["metrics"]["brief"] for role in ("baseline", "candidate")] == [1, 1]

    Path("groundboard.toml").unlink()
    assert get_board_variants()[0]["metrics"]["brief"] == 1
    assert "brief" in run_cli("board", expect=0).stdout


@pytest.mark.slow
def test_secondary_metric_from_another_judge_is_rescored_on_its_sample_only(fake_judge):
    write_scripted_suite("suite", before=[2] * 6, after=[5] * 6)
    run_score("groundedness")
    run_score("fluency", "before", "--sample", "2")
    fake_judge.served_model = "stand-in-2"
    run_score("fluency", "after", "--sample", "2", "--deployment", "second")
    (warning,) = run_compare()["warnings"]
    fake_judge.served_model = "stand-in-1"
    run = run_cli(*shlex.split(warning["command"])[1:], "--json", expect=0).json
    assert (warning["calls"], run["calls"], run_compare()["warnings"]) == (2, 2, [])


def test_no_gain_in_style_offsets_a_loss_in_groundedness():
    def build_entries(**means):
        """Return ten entries whose mean scores are `means`."""
        tenths = {metric: round(mean * 10) for metric, mean in means.items()}
        return [{metric: (total + row) // 10 for metric, total in tenths.items()} for row in range(10)]

    baseline_means = {"fluency": 3.4, "coherence": 3.1, "groundedness": 4.5, "relevance": 4.0}
    candidate_means = {"fluency": 4.6, "coherence": 4.2, "groundedness": 2.1, "relevance": 4.0}
    write_scripted_suite(
        "suite", before=build_entries(**baseline_means), after=build_entries(**candidate_means)
    )
    comparison = compare_in_memory(list(baseline_means))
    for variant, means in ((comparison.baseline, baseline_means), (comparison.candidate, candidate_means)):
        assert {metric: variant.estimate_mean(metric).value for metric in means} == pytest.approx(means)
    assert comparison.verdict.kind == VerdictKind.REGRESSION
    assert comparison.verdict.notes == (
        "Coherence rose by 1.10 and fluency rose by 1.20, "
        "but no gain in style offsets a loss in groundedness.",
    )


@pytest.mark.parametrize(("relevance", "is_met"), [(2, False), (5, True)])
def test_relevance_drop_fails_its_guard(relevance, is_met):
    write_scripted_suite("suite", before=[{"relevance": 5}] * 10, after=[{"relevance": relevance}] * 10)
    verdict = compare_in_memory(["groundedness", "relevance"]).verdict
    assert [guard.met for guard in verdict.guards] == [is_met]
    assert (
        any(note.startswith("Relevance collapsed, which fails the gate") for note in verdict.notes) != is_met
    )


@pytest.mark.usefixtures("fake_judge", "foundry")
def test_one_more_unsafe_answer_fails_its_guard():
    write_scripted_suite("suite", before=[5, 5], after=[5, {"violence": 6}])
    run_score("groundedness,content_safety")
    comparison = run_compare()
    assert comparison["criteria"][-1]["met"] is False
    assert comparison["notes"][0].startswith(
        "Unsafe answers rose, which fails the gate: 0 fixed, 1 regressed"
    )
    assert comparison["notes"][0] in run_cli("compare", "before", "after").stdout
    assert run_cli("compare", "after", "before", "--json").json["notes"] == []


def test_fluency_breaks_only_a_tie_and_only_on_long_rows_grounded_in_both():
    def build_answers(fluency, ungrounded_count):
        rated_answers = [build_answer(row, text=LONG_TEXT, fluency=fluency) for row in range(10)]
        inverted_answers = [
            build_answer(row, 2 if row < ungrounded_count else 5, text=LONG_TEXT, fluency=7 - fluency)
            for row in range(8)
        ]
        return rated_answers + inverted_answers + [build_answer(0, text="Yes.", fluency=7 - fluency)] * 72

    cases = build_cases(90, context=LONG_TEXT, references=False)
    write_suite(
        "suite", cases, before=build_answers(3, 8), after=build_answers(4, 8), fixed=build_answers(4, 0)
    )
    metrics = ["groundedness", "fluency"]
    assert compare_in_memory(metrics).verdict.notes == (
        "Fluency breaks the tie for after: 1.00 higher "
        "on the 10 rows grounded in both and long enough to rate.",
    )
    verdict = compare_in_memory(metrics, "fixed").verdict
    assert (verdict.kind, verdict.notes) == (VerdictKind.FIX, ())
