"""The numbers in the sample data's README match the offline screen's output."""

import json
import tomllib
from pathlib import Path
from statistics import mean

import pytest

from groundboard.screen import grading

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "data"


def read_rows(name):
    return [
        json.loads(line)
        for line in (DATA_DIRECTORY / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    ]


@pytest.mark.parametrize(
    "variant", tomllib.loads((DATA_DIRECTORY / "variants.toml").read_text(encoding="utf-8"))
)
def test_readme_table_matches_the_screen_results(variant):
    ungrounded, non_answers, completeness = 0, 0, []
    for case, answer in zip(read_rows("cases"), read_rows(f"{variant}_responses"), strict=True):
        context = "\n\n".join(case["context"])
        score = grading.score_groundedness(answer["response"], context, case["query"], "standard").value
        ungrounded += score <= 2
        if case["answerable"]:
            non_answers += score == 3
            completeness.append(grading.score_completeness(answer["response"], case["ground_truth"]).value)
    table_row = f"| `{variant}` | {ungrounded} | {non_answers} | {mean(completeness):.2f} |"
    assert table_row in (DATA_DIRECTORY / "README.md").read_text(encoding="utf-8")
