"""The mapping of columns to fields, and the preservation of unmapped columns."""

import json
import re
import shlex

import pytest

from groundboard.importers.results import read_results
from groundboard.model.errors import InputError
from groundboard.readers.suite import read_suite
from tests.readers.files.helpers import FORMATS, write_rows
from tests.readers.suite.helpers import get_error_message, read_variant_answers

ROW = {"question": "q", "context": "c", "answer": "a"}


def parse_suggested_mappings(message):
    return [
        dict([shlex.split(pair)[0].split("=", 1)])
        for pair in re.findall(r"--map (\S+?)[,.]?(?: |$)", message)
    ]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("extra_columns", "field", "expected_values"),
    [
        ({"generated_answer": "made up"}, "response", ["a", "made up"]),
        ({"generated_answer": ""}, "response", ["a", ""]),
        ({"prediction": "made up"}, "response", ["a", "made up"]),
        ({"retrieved_contexts": "found"}, "context", ["c", "found"]),
        ({"reference": "a.pdf", "expected_answer": "t"}, "ground_truth", ["a.pdf", "t"]),
        ({"input": "other"}, "query", ["q", "other"]),
    ],
)
def test_ambiguous_columns_are_resolved_by_the_suggested_mapping(
    tmp_path, suffix, extra_columns, field, expected_values
):
    path = write_rows(tmp_path / f"v.{suffix}", [ROW | extra_columns])
    mappings = parse_suggested_mappings(get_error_message(path))
    assert [
        getattr(read_variant_answers(path, mapping=mapping)[0], field) for mapping in mappings
    ] == expected_values


@pytest.mark.parametrize(
    "extra_columns",
    [{"output": "a "}, {"contexts": ["c"]}, {"prompt": "Answer: q"}, {"id": "1", "question_id": "2"}],
)
def test_columns_with_equal_values_need_no_mapping(tmp_path, extra_columns):
    assert read_variant_answers(write_rows(tmp_path / "v.jsonl", [ROW | extra_columns]))[0][1:4] == (
        "q",
        "c",
        "a",
    )


@pytest.mark.parametrize(
    ("rows", "mapping"),
    [
        ([ROW | {"said": "x"}, ROW], {"response": "said"}),
        ([ROW, ROW | {"said": "x"}], {"response": "said"}),
        ([ROW | {"retrieval_context": "x"}, ROW | {"retrieval_context": None}], {}),
        ([ROW | {"retrieval_context": "x"}, ROW], {}),
    ],
)
def test_no_row_falls_back_on_the_gold_column(tmp_path, rows, mapping):
    assert "and others only in" in get_error_message(write_rows(tmp_path / "v.jsonl", rows), mapping=mapping)


@pytest.mark.parametrize("complete_variant", ["a", "z"])
def test_no_variant_falls_back_on_the_gold_column(tmp_path, complete_variant):
    write_rows(tmp_path / f"{complete_variant}.csv", [ROW | {"generated_answer": "x"}])
    write_rows(tmp_path / "m.csv", [ROW])
    assert "'m.csv' has no other response" in get_error_message(
        tmp_path, mapping={"response": "generated_answer"}
    )


def test_column_mapping_is_reported_for_each_file(tmp_path):
    write_rows(tmp_path / "cases.csv", [{"id": "1", "Question": "q", "contexts": "c"}])
    write_rows(tmp_path / "v_responses.jsonl", [{"id": "1", "Reply": {"Text": "r"}}])
    (variant,) = read_suite(tmp_path, mapping={"response": "Reply.Text"})
    assert variant.column_descriptions == (
        "cases.csv: id, query ← question, context ← contexts",
        "v_responses.jsonl: id, response ← Reply.Text",
    )


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "xlsx", "parquet"])
def test_jmespath_mapping_works_in_every_format(tmp_path, suffix):
    trace = {"hits": [{"body": "one", "used": True}, {"body": "two", "used": False}], "say": "r"}
    cell = json.dumps(trace) if suffix in ("csv", "xlsx") else trace
    path = write_rows(tmp_path / f"v.{suffix}", [{"query": "q", "The Trace": cell}])
    assert "'the_trace.hits[].body'" in get_error_message(path)
    mapping = {"response": '"The Trace".say', "context": "the_trace.hits[?used].body"}
    assert read_variant_answers(path, mapping=mapping)[0][1:4] == ("q", "one", "r")
    assert "or a value at that path" in get_error_message(
        path, mapping=mapping | {"context": "the_trace.docs"}
    )
    assert "does not fit this row" in get_error_message(path, mapping=mapping | {"context": "abs(the_trace)"})


def test_nested_rows_are_read_with_the_suggested_mapping(tmp_path):
    path = tmp_path / "v.json"
    path.write_text(json.dumps({"run": {"items": [ROW, ROW | {"question": "q2"}]}}))
    mapping = parse_suggested_mappings(get_error_message(path))[-1]
    assert [answer.query for answer in read_variant_answers(path, mapping=mapping)] == ["q", "q2"]


def test_json_cell_is_read_by_path_or_whole(tmp_path):
    rows = [
        {"input": json.dumps("Größe?"), "output": json.dumps("Fünf.\nEuro."), "context": '"Quoted"'},
        {"input": '"Red?"', "output": '{"answer": "No.", "sources": []}', "context": "c"},
    ]
    path = write_rows(tmp_path / "v.csv", rows)
    path_mapping, whole_cell_mapping = parse_suggested_mappings(get_error_message(path))
    assert [answer[1:4] for answer in read_variant_answers(path, mapping=path_mapping)] == [
        ("Größe?", '"Quoted"', "Fünf.\nEuro."),
        ("Red?", "c", "No."),
    ]
    assert read_variant_answers(path, mapping=whole_cell_mapping)[1].response == rows[1]["output"]


@pytest.mark.parametrize("cell", [' ["a\\nb", "c"] ', '["a\nb", "c"]', "['a\\nb', 'c']\n"])
def test_list_cell_accepts_json_and_python_syntax(tmp_path, cell):
    assert (
        read_variant_answers(write_rows(tmp_path / "v.csv", [ROW | {"context": cell}]))[0].context
        == "a\nb\n\nc"
    )


def test_extra_answer_columns_are_kept(tmp_path):
    write_rows(tmp_path / "cases.csv", [{"id": "1", "query": "q", "context": "c"}])
    write_rows(tmp_path / "v_responses.csv", [{"id": "1", "response": "r", "Latency": 1.5, "note": ""}])
    (answer,) = read_variant_answers(tmp_path)
    assert (answer.details, answer.extra) == ('{"latency":"1.5"}', "")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_chunks_keep_their_offsets_and_all_their_keys(tmp_path, suffix):
    context = [
        {"content": "Two years.", "title": "Warranty", "url": "a.html", "score": 0.5},
        {"content": "A kettle.", "price": "39 euros"},
    ]
    (answer,) = read_variant_answers(write_rows(tmp_path / f"v.{suffix}", [ROW | {"context": context}]))
    first, second = json.loads(answer.chunks)
    texts = [answer.context[chunk["start"] : chunk["end"]] for chunk in (first, second)]
    assert texts == ["Warranty\nTwo years.", "A kettle.\nprice: 39 euros"]
    assert answer.context == "\n\n".join(texts)
    assert (first["title"], first["source"], first["fields"]["score"]) == ("Warranty", "a.html", 0.5)


@pytest.mark.parametrize(
    "context",
    [
        """[Document(id='7', metadata={'source': 'a.pdf'}, page_content="It's\\nred.")]""",
        """[(Document(page_content="It's\\nred.", metadata={'source': 'a.pdf'}), 0.5)]""",
        ["page_content='It's\nred.' metadata={'source': 'a.pdf'}"],
        [{"lc": 1, "kwargs": {"page_content": "It's\nred.", "metadata": {"source": "a.pdf"}}}],
    ],
)
def test_langchain_documents_are_parsed_as_chunks(tmp_path, context):
    (answer,) = read_variant_answers(write_rows(tmp_path / "v.csv", [ROW | {"context": context}]))
    assert (answer.context, json.loads(answer.chunks)[0]["source"]) == ("It's\nred.", "a.pdf")


@pytest.mark.parametrize("column", ["model", "Model Name", "variant"])
@pytest.mark.parametrize("id_scheme", [None, "repeated", "sequential"])
def test_two_models_are_never_pooled(tmp_path, column, id_scheme):
    rows = [
        ROW | {"question": f"q{index % 20}", column: "ab"[index // 20], "faith": index // 20}
        for index in range(40)
    ]
    if id_scheme:
        rows = [
            row | {"id": index if id_scheme == "sequential" else index % 20} for index, row in enumerate(rows)
        ]
    path = write_rows(tmp_path / "v.csv", rows)
    assert "mixes the variants 'a', 'b'" in get_error_message(path)
    with pytest.raises(InputError, match="Name one of them with --variant"):
        read_results(path, variant="v")
    assert [score.value for score in read_results(path, variant="b").outcomes["faith"]] == [1] * 20


def test_routed_models_are_one_variant(tmp_path):
    rows = [ROW | {"question": f"q{index % 29}", "model": "ab"[index % 2]} for index in range(30)]
    (variant,) = read_suite(write_rows(tmp_path / "v.csv", rows))
    assert variant.model == "a, b"


def test_empty_mapping_disables_a_field(tmp_path):
    path = write_rows(tmp_path / "v.csv", [ROW | {"reference": "a.pdf"}])
    assert read_variant_answers(path, mapping={"ground_truth": ""})[0].ground_truth == ""
