import json

import pytest
from openpyxl import Workbook

from groundboard.model.errors import InputError
from groundboard.model.metrics import METRICS
from groundboard.readers.suite import Answer, read_suite, validate_metric_inputs
from tests.readers.files.helpers import FORMATS, write_rows
from tests.readers.suite.helpers import get_error_message, read_variant_answers

CASES = [
    {"id": "007", "query": "Price?", "context": "€5", "ground_truth": "€5", "category": "Billing", "tier": 2},
    {"id": "8", "query": "Peru?", "context": "EU only", "category": "Unanswerable"},
]
ANSWERS = [{"id": "8", "response": ""}, {"id": "007", "response": " Five."}]
EXPECTED_ANSWERS = [
    Answer("007", "Price?", "€5", " Five.", "€5", "Billing", extra='{"tier":"2"}'),
    Answer("8", "Peru?", "EU only", "", category="Unanswerable", answerable=False),
]


@pytest.fixture
def write_suite_files(tmp_path):
    def write_files(cases=CASES, answers=ANSWERS, suffix="jsonl"):
        write_rows(tmp_path / f"cases.{suffix}", cases)
        write_rows(tmp_path / f"baseline_responses.{suffix}", answers)
        return tmp_path

    return write_files


@pytest.fixture
def read_flat_rows(tmp_path):
    return lambda rows, suffix="jsonl", **options: read_variant_answers(
        write_rows(tmp_path / f"v.{suffix}", rows), **options
    )


@pytest.mark.parametrize("suffix", FORMATS)
def test_suite_is_read_in_every_format(write_suite_files, suffix):
    directory = write_suite_files(suffix=suffix)
    assert read_variant_answers(directory) == EXPECTED_ANSWERS
    assert read_variant_answers(directory / f"baseline_responses.{suffix}") == EXPECTED_ANSWERS


def test_variants_are_sorted_annotated_and_unrelated_files_are_ignored(write_suite_files):
    directory = write_suite_files()
    for name in ("v10", "v2", "строгий", "gpt-4.1"):
        write_rows(directory / f"{name}_responses.csv", [{**row, "model": "m"} for row in ANSWERS])
    for name in ("human_labels.csv", "README.txt", "~$v2_responses.xlsx", "._cases.jsonl"):
        (directory / name).write_text("x")
    assert [variant.name for variant in read_suite(directory)] == [
        "baseline",
        "gpt-4.1",
        "v2",
        "v10",
        "строгий",
    ]

    (directory / "variants.toml").write_text('[v2]\nchange = "Cites"\n["gpt-4.1"]\nmodel = "gpt-4.1"\n')
    first, second = read_suite(directory, variants=["gpt-4.1", "v2"])
    assert (first.name, first.change, first.model, second.model) == ("v2", "Cites", "m", "gpt-4.1")
    assert first.answers[0].context is second.answers[0].context

    (directory / "variants.toml").write_text('[gpt-4.1]\nmodel = "x"\n')
    assert '["gpt-4.1"]' in get_error_message(directory)


def test_unknown_variant_and_ambiguous_files_are_rejected(write_suite_files):
    directory = write_suite_files()
    assert "Choose from: 'baseline'" in get_error_message(directory, variants=["v2"])
    assert "revision" in get_error_message(write_rows(directory / "a@1_responses.csv", ANSWERS))
    write_rows(directory / "cases.csv", CASES)
    assert "'cases.csv', 'cases.jsonl'" in get_error_message(directory, variants=["baseline"])


@pytest.mark.parametrize(
    ("answers", "expected_message"),
    [
        ([*ANSWERS, ANSWERS[0]], "line 3, field 'id': the id '8' is also on line 1"),
        ([{"id": 7, "response": "x"}], "no case has the id '7', but one has '007'"),
        (ANSWERS[:1], "no response for 1 of 2 cases: '007'"),
        ([{"id": "8", "reply": "x"}], "--map response=COLUMN"),
        ([{"response": "x"}], "--map id=COLUMN"),
        ([{"id": "8", "query": "Price?", "response": "x"}], "the case '8' asks 'Peru?'"),
        ([{"id": "8", "response": {"text": "x"}}], "field 'response': this is an object"),
        ([{"id": "8", "response": "#NAME?"}], "spreadsheet error"),
    ],
)
def test_invalid_answers_are_rejected(write_suite_files, answers, expected_message):
    assert expected_message in get_error_message(write_suite_files(answers=answers))


@pytest.mark.parametrize(
    ("case", "expected_message"),
    [
        ({"id": 8.0, "query": "x"}, "the id '8' is also on line 2"),
        ({"query": "x"}, "the id is empty"),
        ({"id": "Total"}, "no query, context or response"),
        ({"id": 9, "query": "x", "answerable": "maybe"}, "neither true nor false"),
    ],
)
def test_invalid_cases_are_rejected(write_suite_files, case, expected_message):
    message = get_error_message(write_suite_files([*CASES, case]))
    assert "cases.jsonl, line 3" in message
    assert expected_message in message


def test_missing_answer_differs_from_an_empty_answer(write_suite_files):
    assert [
        answer.response
        for answer in read_variant_answers(write_suite_files(answers=ANSWERS[:1]), allow_missing=True)
    ] == [None, ""]


@pytest.mark.parametrize(
    ("answer_context", "expected_context"), [(["a", "b"], "a\n\nb"), ([], ""), ("", ""), (None, "EU only")]
)
def test_answer_context_overrides_the_case_context(write_suite_files, answer_context, expected_context):
    assert (
        read_variant_answers(
            write_suite_files(answers=[{**ANSWERS[0], "context": answer_context}, ANSWERS[1]])
        )[1].context
        == expected_context
    )


def test_ambiguous_empty_context_cell_is_rejected(write_suite_files):
    assert "write []" in get_error_message(
        write_suite_files(answers=[{**ANSWERS[0], "context": "a"}, ANSWERS[1]], suffix="csv")
    )


def test_without_ids_repeated_queries_match_in_order(write_suite_files, read_flat_rows):
    cases = [
        {"question": question, "context": context}
        for question, context in (("Why?", "1"), ("How?", "2"), ("Why?", "3"))
    ]
    answers = [
        {"question": question, "answer": answer}
        for question, answer in (("How? ", "2"), ("Why?", "1"), ("Why?", "3"))
    ]
    matched = read_variant_answers(write_suite_files(cases, answers))
    assert [(answer.context, answer.response) for answer in matched] == [("1", "1"), ("2", "2"), ("3", "3")]
    assert {answer.response: answer.id for answer in read_flat_rows(answers)} == {
        answer.response: answer.id for answer in matched
    }
    assert matched[2].id == f"{matched[0].id}-2"


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"user_input": "q", "retrieved_contexts": ["it's", "b"], "response": "r", "reference": "t"},
        {"question": "q", "contexts": "[\"it's\"\n 'b']", "answer": "r", "ground_truths": ["t"]},
        {
            "input": "q",
            "retrieval_context": ["it's", "b"],
            "context": "x",
            "actual_output": "r",
            "truth": "t",
        },
        {
            "input": "q",
            "retrievalContext": None,
            "context": "it's\n\nb",
            "output": "r",
            "expectedOutput": "t",
        },
        {"query": "q", "context": [{"content": "it's"}, {"content": "b"}], "response": "r", "truth": "t"},
    ],
)
def test_column_aliases_of_other_tools_are_recognized(read_flat_rows, row, suffix):
    assert read_flat_rows([row], suffix)[0][1:5] == ("q", "it's\n\nb", "r", "t")


def test_context_starting_with_a_bracket_stays_text(read_flat_rows):
    assert read_flat_rows([{"context": '["Forecasting"] is a term', "response": "r"}])[0].context.endswith(
        "a term"
    )


def test_explicit_mapping_is_applied_and_validated(read_flat_rows):
    rows = [{"Frage": "q", "answer": "t", "Bot Reply": "r"}]
    mapping = {"query": "Frage", "ground_truth": "answer", "response": "Bot Reply"}
    assert read_flat_rows(rows, "csv", mapping=mapping)[0][1:5] == ("q", "", "r", "t")
    with pytest.raises(InputError, match="no file has a column 'ctx'"):
        read_flat_rows(rows, mapping={**mapping, "context": "ctx"})
    with pytest.raises(InputError, match="no field 'qery'"):
        read_flat_rows(rows, mapping={"qery": "Frage"})


def test_flat_files_share_their_categories(tmp_path):
    for name, spellings in (("a", ["billing ", "Billing", "Billing"]), ("b", ["BILLING"])):
        write_rows(
            tmp_path / f"{name}.csv",
            [{"query": "q", "response": "r", "category": category} for category in spellings],
        )
    write_rows(tmp_path / "a_triage.csv", [{"id": 1}])
    assert [[answer.category for answer in variant.answers] for variant in read_suite(tmp_path)] == [
        ["Billing"] * 3,
        ["Billing"],
    ]


def build_conversation(first_answer):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Price?"},
        {"role": "assistant", "content": first_answer, "context": {"citations": [{"content": "€5"}]}},
        {"role": "user", "content": [{"type": "text", "text": "Peru?"}]},
        {"role": "assistant", "content": "No.", "context": "EU only"},
    ]
    return {"conversation": {"messages": messages, "context": "Shop"}}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_conversation_is_a_case_for_each_turn(read_flat_rows, suffix):
    assert [
        answer[:4] for answer in read_flat_rows([{"id": "c", **build_conversation("Five.")}], suffix)
    ] == [
        ("c-t1", "Price?", "Shop\n\n€5", "Five."),
        ("c-t2", "User: Price?\nAssistant: Five.\nUser: Peru?", "Shop\n\nEU only", "No."),
    ]
    assert [answer.id for answer in read_flat_rows([build_conversation("Five.")])] == [
        answer.id for answer in read_flat_rows([build_conversation("Six.")])
    ]


def test_documents_come_from_the_case_and_the_answer(write_suite_files):
    judged = [{"document_id": "a", "query_relevance_label": 3}]
    retrieved = [{"document_id": "a", "relevance_score": 0.5}]
    cases = [{**CASES[0], "retrieval_ground_truth": judged}, CASES[1]]
    first, second = read_variant_answers(
        write_suite_files(cases, [{**answer, "retrieved_documents": retrieved} for answer in ANSWERS], "csv")
    )
    assert json.loads(first.documents) == {"retrieval_ground_truth": judged, "retrieved_documents": retrieved}
    assert second.documents == ""


def test_missing_input_error_lists_the_scorable_metrics(tmp_path):
    (variant,) = read_suite(write_rows(tmp_path / "v.csv", [{"query": "q", "docs": "c", "response": ""}]))
    validate_metric_inputs(variant, [METRICS["relevance"]])
    with pytest.raises(InputError) as error:
        validate_metric_inputs(variant, [METRICS["groundedness"]])
    for part in ("no row has context", "'docs'", "--map context=", "--metrics relevance,coherence,fluency"):
        assert part in str(error.value)


def test_public_suites_and_inputs_are_read(shared_data):
    assert [len(variant.answers) for variant in read_suite(shared_data / "mtrag")] == [159] * 3
    assert [
        sum(not answer.answerable for answer in variant.answers)
        for variant in read_suite(shared_data / "clapnq")
    ] == [20] * 4
    for name in ("conversation_data.jsonl", "evaluate_test_data.jsonl", "qr_data.csv"):
        assert len(read_variant_answers(shared_data / "inputs" / name)) == 3
    assert "it has no answers" in get_error_message(shared_data / "inputs" / "qa_dontknows.jsonl")


def test_answer_reference_is_used_when_the_case_has_none(write_suite_files):
    (variant,) = read_suite(write_suite_files(answers=[row | {"ground_truth": "Given"} for row in ANSWERS]))
    assert [answer.ground_truth for answer in variant.answers] == ["€5", "Given"]


def test_variants_in_one_file_are_not_pooled(tmp_path):
    rows = [{"variant": name, "query": "q", "context": "c", "response": "r"} for name in ("old", "new")]
    with pytest.raises(InputError, match="mixes the variants"):
        list(read_suite(write_rows(tmp_path / "all.csv", rows)))


def test_unread_data_file_logs_a_warning(write_suite_files, tmp_path, caplog):
    write_rows(tmp_path / "responses_v7.jsonl", ANSWERS)
    assert [variant.name for variant in read_suite(write_suite_files())] == ["baseline"]
    assert "responses_v7.jsonl was not read" in caplog.text


def test_percentage_cell_is_read_as_displayed(tmp_path):
    workbook = Workbook()
    workbook.active.append(["query", "context", "response"])
    workbook.active.append(["Discount?", "It is 15%.", 0.15])
    workbook.active["C2"].number_format = "0%"
    workbook.save(tmp_path / "flat.xlsx")
    (variant,) = read_suite(tmp_path / "flat.xlsx")
    assert variant.answers[0].response == "15%"
