"""The native files of other evaluation tools."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from groundboard.importers.results import read_results
from groundboard.model.errors import InputError
from groundboard.model.outcomes import Failure
from tests.readers.suite.helpers import get_error_message, read_variant_answers

DEEPEVAL = {
    "name": "test_case_0",
    "input": "q",
    "actualOutput": "r",
    "expectedOutput": "t",
    "context": ["ideal"],
    "retrievalContext": ["c"],
    "metricsData": [{"name": "Faithfulness", "score": 0.5}, {"name": "Bias", "score": 0, "error": "429"}],
}
PROMPTFOO = {
    "id": "new in every run",
    "provider": {"id": "small", "config": {"apiKey": "secret"}},
    "vars": {"question": "q", "context": "c", "reference": "t", "answer": "gold"},
    "response": {"output": "r"},
    "success": False,
    "score": 0.5,
    "namedScores": {"groundedness": 1},
    "gradingResult": {
        "componentResults": [
            {"assertion": {"type": "contains"}, "score": 1},
            {"assertion": {"type": "contains"}, "score": 0},
            {
                "assertion": {"type": "llm-rubric"},
                "score": 0,
                "reason": "429",
                "metadata": {"graderError": True},
            },
        ]
    },
}
PROMPTFOO_SCORES = {"score": 0.5, "success": 0, "contains": 1, "contains (2)": 0, "llm-rubric": None}
PROMPTFOO_SCORES["promptfoo.groundedness"] = 1
BEDROCK = {
    "inputRecord": {
        "prompt": {"content": [{"text": "q"}]},
        "referenceResponses": [{"content": [{"text": "t"}]}],
    },
    "output": {"text": "r", "retrievedPassages": {"retrievalResults": [{"content": {"text": "c"}}]}},
    "results": [{"metricName": "Builtin.Completeness", "result": 0.75}],
}
MLFLOW = {
    "inputs": {"question": "q"},
    "outputs": {"response": "r", "context": ["c"]},
    "expectations": {"expected_facts": ["t"]},
    "retrieval_groundedness/value": "yes",
    "groundedness": 1,
}
MLFLOW_TABLE = {
    "columns": [
        "inputs",
        "context",
        "targets",
        "outputs",
        "relevance/v1/score",
        "relevance/v1/justification",
    ],
    "data": [["q", "c", "t", "r", 4, "why"]],
}


@pytest.fixture
def write_documents(tmp_path):
    def write_file(*documents, indent=None):
        path = tmp_path / "v.json"
        path.write_text("\n".join(json.dumps(document, indent=indent) for document in documents))
        return path

    return write_file


def get_first_scores(results):
    return {
        name: None if isinstance(outcome, Failure) else outcome.value
        for name, (outcome, *_) in results.outcomes.items()
    }


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"testRunData": {"testCases": [DEEPEVAL]}}, {"Faithfulness": 0.5, "Bias": None}),
        ({"testCases": [DEEPEVAL], "metricsScores": [{"a": 1}]}, {"Faithfulness": 0.5, "Bias": None}),
        ({"evalId": "e", "results": {"results": [PROMPTFOO]}}, PROMPTFOO_SCORES),
        (PROMPTFOO, PROMPTFOO_SCORES),
        ({"conversationTurns": [BEDROCK]}, {"Builtin.Completeness": 0.75}),
        (MLFLOW, {"retrieval_groundedness/value": 1}),
        (MLFLOW_TABLE, {"relevance/v1/score": 4}),
    ],
)
def test_tools_file_is_scored_or_imported(write_documents, document, expected, indent):
    path = write_documents(document, indent=indent)
    results = read_results(path, variant="v")
    for (answer,) in (read_variant_answers(path), results.variant.answers):
        assert answer[1:5] == ("q", "c", "r", "t")
        assert answer.id.startswith("q") and "secret" not in str(answer)
    assert get_first_scores(results) == expected


def test_promptfoo_run_of_two_providers_is_imported_one_at_a_time(write_documents):
    large = PROMPTFOO | {"provider": {"id": "large"}, "response": {"output": "other"}}
    path = write_documents({"results": {"results": [PROMPTFOO, large]}})
    assert "mixes the variants 'small', 'large'" in get_error_message(path)
    assert [answer.response for answer in read_results(path, variant="large").variant.answers] == ["other"]


def test_failed_provider_gives_a_missing_answer_and_no_score(write_documents):
    failed = {"vars": {"question": "q2"}, "success": False, "score": 0, "failureReason": 2, "error": "500"}
    results = read_results(write_documents(PROMPTFOO, failed), variant="v")
    assert (results.variant.answers[1].response, results.outcomes["score"][1].detail) == (None, "500")


def test_bedrock_turns_without_results_are_history(write_documents):
    previous_turn = {"inputRecord": BEDROCK["inputRecord"]}
    path = write_documents(
        {"conversationTurns": [previous_turn, BEDROCK]}, {"conversationTurns": [BEDROCK, BEDROCK]}
    )
    assert [answer.query for answer in read_variant_answers(path)] == [
        "User: q\nAssistant: t\nUser: q",
        "q",
        "q",
    ]


def test_bedrock_model_evaluation_is_imported(write_documents):
    row = {
        "automatedEvaluationResult": {"scores": [{"metricName": "Builtin.Accuracy", "result": 1}]},
        "inputRecord": {"prompt": "q", "referenceResponse": "t"},
        "modelResponses": [{"response": "r"}],
    }
    results = read_results(write_documents(row), variant="v")
    assert (results.variant.answers[0][1:5], get_first_scores(results)) == (
        ("q", "", "r", "t"),
        {"Builtin.Accuracy": 1},
    )


def test_deepeval_conversation_is_imported_per_turn(write_documents):
    turns = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "r", "retrievalContext": ["c"]},
    ]
    case = {"turns": turns * 2, "metricsData": [{"name": "Retention", "score": 1}]}
    results = read_results(write_documents({"testCases": [], "conversationalTestCases": [case]}), variant="v")
    assert [answer[2:4] for answer in results.variant.answers] == [("c", "r")] * 2
    assert {outcome.cause for outcome in results.outcomes["Retention"]} == {"averaged over turns"}


def test_tools_score_is_groundedness_only_when_mapped(write_documents):
    results = read_results(
        write_documents(MLFLOW_TABLE | {"columns": [*MLFLOW_TABLE["columns"][:4], "mine", "x"]}),
        variant="v",
        mapping={"groundedness": "mine"},
    )
    assert get_first_scores(results) == {"groundedness": 4}


def test_unknown_keys_are_listed_as_paths(write_documents):
    path = write_documents({"inputs": {"question": "q"}, "outputs": {"text": "r"}})
    assert "'outputs.text'" in get_error_message(path)
    assert read_variant_answers(path, mapping={"response": "outputs.text"})[0].response == "r"


def corrupt_value(value, draw):
    """Return a copy of `value` with one nested element replaced by a value of any type."""
    if isinstance(value, dict | list) and value and draw(st.integers(0, 5)):
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = corrupt_value(value[key], draw)
        return copy
    return draw(
        st.sampled_from([None, "", "x", 2**70, 0.5, True, [], {}, [None], [[1]], {"text": {}}, [{"a": 1}]])
    )


AGENT_MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "q"}]},
    {"role": "assistant", "content": "Wait.", "tool_calls": [{}]},
    {"role": "tool", "content": [{"type": "tool_result", "tool_result": {"text": "c", "title": "t"}}]},
    {"role": "assistant", "content": "r", "context": {"citations": [{"content": "c", "metadata": {}}]}},
]


@settings(max_examples=200, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_corrupt_file_is_read_or_raises_input_error(write_documents, data):
    documents = [
        {"testCases": [DEEPEVAL]},
        {"results": {"results": [PROMPTFOO]}},
        {"conversationTurns": [BEDROCK, {"prompt": BEDROCK["inputRecord"]["prompt"]}]},
        *(
            MLFLOW,
            MLFLOW_TABLE,
            {"messages": AGENT_MESSAGES, "faith": 1},
            {"query": AGENT_MESSAGES[:1], "response": AGENT_MESSAGES[1:]},
        ),
    ]
    path = write_documents(corrupt_value(data.draw(st.sampled_from(documents)), data.draw))
    for read_answers in (read_variant_answers, lambda path: read_results(path, variant="v").variant.answers):
        with suppress(InputError):
            assert all(isinstance(text, str) for answer in read_answers(path) for text in answer[:3])
