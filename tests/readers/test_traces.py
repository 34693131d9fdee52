"""`cases add`: append questions from traces to a cases file, and preserve its existing content."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest

from groundboard import Groundboard
from groundboard.model.errors import InputError
from groundboard.readers.suite import read_cases
from groundboard.readers.traces import read_traces
from groundboard.workflows.case_edits import add_cases, fix_cases

QUESTION = "Wie lange läuft die Garantie?"
TEMPLATED_PROMPT = f"Answer from these sources: ... {QUESTION}"


def build_messages(text):
    roles = {"system": "Be brief.", "user": text}
    return [
        {"role": role, "parts": [{"type": "text", "content": content}]} for role, content in roles.items()
    ]


def encode_otlp_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(encode_otlp_value, value))}}
    if isinstance(value, dict):
        return {
            "kvlistValue": {
                "values": [{"key": key, "value": encode_otlp_value(item)} for key, item in value.items()]
            }
        }
    return {"stringValue": value}


def build_otlp_export(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}


def build_span(start, messages, parent="root", key="gen_ai.input.messages"):
    attributes = [{"key": key, "value": encode_otlp_value(messages)}]
    return {"traceId": "t1", "parentSpanId": parent, "startTimeUnixNano": start, "attributes": attributes}


def build_observation(start, input_text, parent):
    return {
        "id": start,
        "trace_id": "t1",
        "parent_observation_id": parent,
        "start_time": start,
        "input": input_text,
    }


def build_mlflow_span(parent, text):
    return {"parent_span_id": parent, "attributes": {"mlflow.spanInputs": json.dumps({"question": text})}}


TRACE_FORMATS = {
    "otlp": [
        build_otlp_export(
            build_span("1000", json.dumps(build_messages(TEMPLATED_PROMPT))),
            build_span("1", "GET", "", "http.method"),
        ),
        build_otlp_export(build_span("999", json.dumps(build_messages(QUESTION)))),
    ],
    "otlp, structured": [build_otlp_export(build_span("1", build_messages(QUESTION)))],
    "console": [
        {
            "context": {"trace_id": "t1"},
            "attributes": {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": QUESTION},
        }
    ],
    "langfuse observations": [
        build_observation(
            "2026-01-01 10:00:01", json.dumps([{"role": "user", "content": TEMPLATED_PROMPT}]), "o1"
        ),
        build_observation("2026-01-01 10:00:01", json.dumps({"args": [QUESTION], "kwargs": {}}), ""),
    ],
    "langfuse page": [{"data": [{"id": "t1", "timestamp": "x", "input": json.dumps(QUESTION)}], "meta": {}}],
    "langfuse download": [
        {"trace": {"id": "t1", "input": {"query": QUESTION}}, "observations": [{"id": "o"}]}
    ],
    "mlflow table": [{"trace_id": "t1", "request": {"messages": [{"role": "user", "content": QUESTION}]}}],
    "mlflow trace": [
        {
            "info": {"trace_id": "t1"},
            "data": {"spans": [build_mlflow_span("s", TEMPLATED_PROMPT), build_mlflow_span(None, QUESTION)]},
        }
    ],
    "log": [{"Request ID": "t1", "Question": QUESTION, "answer": "Zwei Jahre."}],
}


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)


@pytest.mark.parametrize("trace_format", TRACE_FORMATS)
def test_every_trace_format_yields_the_user_question_once(trace_format):
    assert read_traces(write_jsonl("traces.jsonl", TRACE_FORMATS[trace_format])).questions == [
        (QUESTION, "t1", "")
    ]


def test_csv_export_and_mapped_path_are_read():
    pd.DataFrame(TRACE_FORMATS["langfuse observations"]).to_csv("export.csv", index=False)
    assert read_traces(Path("export.csv")).questions == [(QUESTION, "t1", "")]
    log = write_jsonl("log.jsonl", [{"body": {"typed": QUESTION}, "run": 7}])
    with pytest.raises(InputError, match=r"'body\.typed'.*--map query="):
        read_traces(log)
    assert read_traces(log, {"query": "body.typed", "trace_id": "run"}).questions == [(QUESTION, "7", "")]


CASE_FILES = {
    "cases.jsonl": b'{"id":"007",  "Question":"Is it free?","retired":"old"}\r\n{"id":8,"Question":"Why?"}',
    "cases.json": b'[{"query": "Is it free?", "retired": "old"}, {"query": "Why?"}]',
    "cases.csv": '\ufeffOur cases\r\nID;Question;retired\r\n007;Is it free?;old\r\n8;"Why?";'.encode(),
    "cases.tsv": "query\tretired\ttrace_id\nIs it free?\told\nWhy?\t\t\n".encode("utf-16"),
}


def write_cases_file(name, content):
    Path("suite").mkdir()
    Path("suite", name).write_bytes(content)
    return Path("suite", name)


@pytest.mark.parametrize("name", CASE_FILES)
def test_new_questions_are_appended_once_with_their_traces(name):
    file, project = write_cases_file(name, CASE_FILES[name]), Groundboard()
    questions = ["is it  FREE", "=1+1; or\nwhat?", QUESTION, QUESTION.upper(), "Why?"]
    log = write_jsonl(
        "log.jsonl", [{"query": text, "trace_id": f"t{index}"} for index, text in enumerate(questions)]
    )
    original_cases = read_cases("suite")
    assert (
        len(add_cases(project, log, "suite", dry_run=True).added) == 2
        and file.read_bytes() == CASE_FILES[name]
    )
    add_cases(project, log, "suite")
    existing_case, formula_case, new_case = read_cases("suite")
    assert [existing_case] == original_cases and (new_case.query, json.loads(new_case.extra)) == (
        QUESTION,
        {"trace_id": "t2"},
    )
    assert formula_case.query.startswith("=") == ("json" in name)
    assert name != "cases.jsonl" or file.read_bytes().startswith(CASE_FILES[name])
    updated_bytes = file.read_bytes()
    assert add_cases(project, log, "suite").added == [] and file.read_bytes() == updated_bytes
    assert list(Path("suite").iterdir()) == [file]


def test_change_is_applied_to_the_matching_csv_row():
    file = write_cases_file(
        "cases.csv", b'id,query,Reference\n1,"Two\nlines?",Old\n\n2,Why?,Old\n3,How?,Old\n'
    )
    change = {
        "id": 2,
        "field": "ground_truth",
        "text": "New, too",
        "author": "x",
        "query": "Why?",
        "replaces": "Old",
    }
    fix_cases(Groundboard(), "suite", changes=write_jsonl("changes.jsonl", [change]))
    assert file.read_bytes() == b'id,query,Reference\n1,"Two\nlines?",Old\n\n2,Why?,"New, too"\n3,How?,Old\n'


@pytest.mark.parametrize("name", ["cases.json", "cases.parquet"])
def test_file_that_cannot_be_edited_safely_is_not_modified(name):
    wrapped = json.dumps({"version": 2, "rows": [{"query": "Why?"}]}, indent=1).encode()
    content = wrapped if "json" in name else pd.DataFrame({"query": ["Why?"]}).to_parquet()
    file, log = write_cases_file(name, content), write_jsonl("log.jsonl", TRACE_FORMATS["log"])
    with pytest.raises(InputError, match="--out FILE"):
        add_cases(Groundboard(), log, "suite")
    add_cases(Groundboard(), log, "suite", output_path="new.csv")
    assert file.read_bytes() == content
    assert list(csv.reader(Path("new.csv").read_text("utf-8-sig").splitlines()))[1] == [QUESTION, "t1"]
