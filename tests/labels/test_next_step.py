import pytest

from groundboard.labels.patterns import PatternRegistry
from groundboard.labels.triage import PatternCounts
from groundboard.model.settings import Settings


def get_next_step(cases=200, failures=60, **counts):
    cells = {
        ("billing", PatternRegistry(Settings()).get_pattern(name)): count for name, count in counts.items()
    }
    return PatternCounts(case_count=cases, failure_count=failures, by_category_and_pattern=cells).next_step


def test_next_step_is_the_largest_generation_pattern():
    next_step = get_next_step(conflicting_context=12, derived_claim=9, gap_filling=4)
    assert next_step.headline == (
        "The largest generation pattern is Derived claim (9 of 25 labelled rows). "
        "First fix: compute it in code and pass it in."
    )
    assert next_step.warnings == ("Send 12 rows to whoever owns the index.",)


@pytest.mark.parametrize(
    ("counts", "expected_text"),
    [
        ({"passage_missing": 11, "gap_filling": 10}, "Most failures are retrieval"),
        ({"passage_missing": 10, "gap_filling": 10}, "The largest generation pattern"),
        ({"derived_claim": 10, "gap_filling": 10}, "tied with Gap filling"),
        ({"judge_error": 20}, "No labelled failure is a generation problem"),
        ({"failures": 0}, "nothing to label"),
        ({}, "Label the failing rows"),
    ],
)
def test_headline_reflects_the_label_counts(counts, expected_text):
    assert expected_text in get_next_step(**counts).headline


@pytest.mark.parametrize(
    ("counts", "expected_text"),
    [
        ({"gap_filling": 19}, "Too few labels to trust: 19, where 20 are needed. Label 1 more."),
        ({"gap_filling": 5, "failures": 5}, "Add cases to find more failures."),
        ({"gap_filling": 20, "cases": 49}, "Too few cases"),
        ({"gap_filling": 20, "judge_error": 5}, "Judge errors are frequent"),
    ],
)
def test_caution_reflects_the_label_counts(counts, expected_text):
    (caution,) = get_next_step(**counts).warnings
    assert expected_text in caution
