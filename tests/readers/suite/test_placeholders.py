import pytest

from groundboard.importers.results import read_results
from groundboard.model.errors import InputError
from groundboard.model.outcomes import Score
from groundboard.readers.suite import Answer
from tests.readers.files.helpers import FORMATS, write_rows
from tests.readers.suite.helpers import read_variant_answers

PLACEHOLDERS = ["N/A", " n/a ", "N.A.", "-", "—", "--", "?", "...", "TBD", "[tbd]", "nan", "NaN", "null"]
PLACEHOLDERS += ["NULL", "#N/A", "#NV", "<NA>", "['N/A']", "[nan]", "Not applicable.", "TODO"]
NON_PLACEHOLDERS = [
    "None",
    "NA",
    "Na",
    "No",
    "0",
    "-1",
    "nil",
    "Null",
    "Todo",
    "Nan",
    "*",
    "()",
    "N/A means no fee.",
]


def build_rows(texts):
    fields = ("context", "response", "ground_truth", "category")
    return [
        {"id": str(index), "query": "q"} | dict.fromkeys(fields, text) for index, text in enumerate(texts)
    ]


@pytest.mark.parametrize("suffix", FORMATS)
def test_placeholder_is_empty_in_every_field_except_response(tmp_path, suffix):
    answers = read_variant_answers(write_rows(tmp_path / f"v.{suffix}", build_rows(PLACEHOLDERS)))
    assert [(answer.context, answer.ground_truth, answer.response) for answer in answers] == [
        ("", "", placeholder) for placeholder in PLACEHOLDERS
    ]
    assert {answer.category for answer in answers} <= {"", "['N/A']"}


@pytest.mark.parametrize("text", NON_PLACEHOLDERS)
def test_plausible_answers_are_not_placeholders(tmp_path, text):
    path = write_rows(tmp_path / "v.csv", build_rows([text]))
    assert read_variant_answers(path) == [Answer("0", "q", text, text, text, text)]


def test_answer_reference_replaces_a_placeholder_in_the_case(tmp_path):
    write_rows(tmp_path / "cases.csv", [{"id": "1", "query": "q", "context": "c", "ground_truth": "TBD"}])
    write_rows(tmp_path / "v_responses.csv", [{"id": "1", "response": "r", "ground_truth": "Five."}])
    assert read_variant_answers(tmp_path)[0].ground_truth == "Five."


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_placeholder_overriding_the_case_context_is_rejected(tmp_path, suffix):
    write_rows(tmp_path / "cases.csv", [{"id": "1", "query": "q", "context": "c"}])
    write_rows(tmp_path / f"v_responses.{suffix}", [{"id": "1", "response": "r", "context": "-"}])
    with pytest.raises(InputError, match=r"holds only .-., though the case has a context"):
        read_variant_answers(tmp_path)


def test_placeholder_context_of_a_turn_is_empty(tmp_path):
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "r", "context": "N/A"}]
    assert read_variant_answers(write_rows(tmp_path / "v.jsonl", [{"messages": messages}]))[0].context == ""


def test_imported_scores_against_a_placeholder_are_dropped(tmp_path):
    row = {f"inputs.{field}": "text" for field in ("query", "context", "response", "ground_truth")}
    row |= {"outputs.g.groundedness": 2, "outputs.c.response_completeness": 1}
    rows = [row | {"inputs.ground_truth": "N/A"}, row | {"inputs.context": "N/A"}]
    results = read_results(write_rows(tmp_path / "r.jsonl", rows), variant="v")
    assert results.outcomes["completeness"] == [None, Score(value=1)]
    grounded, without_context = results.outcomes["groundedness"]
    assert (grounded.value, without_context.cause) == (2, "empty context")
    assert results.evidence.modes == ()


def test_imported_turn_scored_against_a_placeholder_is_unscored(tmp_path):
    messages = [
        message
        for context in ("A passage.", "N/A")
        for message in (
            {"role": "user", "content": "q"},
            {"role": "assistant", "content": "r", "context": context},
        )
    ]
    row = {"inputs.conversation": {"messages": messages}, "outputs.g.groundedness": 3.0}
    row["outputs.g.evaluation_per_turn"] = {"groundedness": [5, 1]}
    scored, unscored = read_results(write_rows(tmp_path / "r.jsonl", [row]), variant="v").outcomes[
        "groundedness"
    ]
    assert (scored.value, unscored.cause) == (5, "empty context")
