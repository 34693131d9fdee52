import csv
import json

import pytest

from groundboard.importers.results import read_results
from groundboard.model.errors import InputError
from groundboard.model.input_hashes import compute_row_keys, select_sample_rows
from groundboard.readers.suite import read_suite
from groundboard.store.answers import read_answers
from groundboard.store.database import Store
from groundboard.store.staging import StagingArea
from tests.support.suites import build_cases, write_scripted_suite, write_suite


def write_rows(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
            writer.writeheader()
            writer.writerows(rows)
    return path


def read_variant_answers(path, **options):
    (variant,) = read_suite(path, **options)
    return variant.answers


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("layout", ["by id", "by query", "flat", "flat without ids"])
def test_samples_are_adjacent_and_in_order(tmp_path, suffix, layout):
    cases = build_cases(2)
    if layout.startswith("by"):
        write_suite(tmp_path, cases)
    keys = {"by id": ["id"], "by query": ["query"], "flat": ["id", "query"]}.get(layout, ["query"])
    rows = [
        {key: cases[case][key] for key in keys} | {"sample": sample, "response": f"{case}/{sample}"}
        for case, sample in [(0, 10), (1, 2), (0, 2), (0, 1)]
    ]
    answers = read_variant_answers(write_rows(tmp_path / f"a_responses.{suffix}", rows))
    assert [answer.response for answer in answers] == ["0/1", "0/2", "0/10", "1/2"]
    assert [answer.sample for answer in answers] == ["1", "2", "10", "2"]
    assert len({answer.id for answer in answers}) == 2


@pytest.mark.parametrize("is_flat", [True, False])
def test_duplicate_sample_is_rejected(tmp_path, is_flat):
    if not is_flat:
        write_suite(tmp_path, build_cases(1))
    rows = [{"id": "c000", "sample": sample, "response": "r"} for sample in (1, "1.0")]
    with pytest.raises(InputError, match=r"line 2.*sample '1' of the id 'c000' is also on line 1"):
        read_variant_answers(write_rows(tmp_path / "a_responses.jsonl", rows))


def test_samples_of_one_id_must_have_the_same_query(tmp_path):
    rows = [{"id": 1, "sample": index, "query": query, "response": "r"} for index, query in enumerate("ab")]
    with pytest.raises(InputError, match="'query': this differs from line 1, another sample"):
        read_variant_answers(write_rows(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize("value", ["A passage that was shown to the writer.", {"output": "x"}, True])
def test_non_numeric_sample_column_is_an_extra_column(tmp_path, value):
    rows = [{"query": "q", "response": "r", "sample": sample} for sample in (value, "short")]
    answers = read_variant_answers(write_rows(tmp_path / "a.jsonl", rows))
    assert [answer.sample for answer in answers] == ["", ""]
    assert json.loads(answers[1].extra) == {"sample": "short"}
    with pytest.raises(InputError, match="does not number a sample"):
        read_variant_answers(write_rows(tmp_path / "a.jsonl", rows[::-1]))


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_failed_call_is_a_missing_answer(tmp_path, suffix):
    write_suite(tmp_path, build_cases(1))
    rows = [
        {"id": "c000", "sample": 1, "response": "", "context": "c", "error": False},
        {"id": "c000", "sample": 2, "response": None, "context": None, "error": "HTTP 500"},
    ]
    empty, failed = read_variant_answers(write_rows(tmp_path / f"a_responses.{suffix}", rows))
    assert (empty.response, failed.response) == ("", None)
    assert json.loads(failed.details) == {"error": "HTTP 500"}
    with pytest.raises(InputError, match="only errors, such as 'HTTP 500'"):
        read_variant_answers(write_rows(tmp_path / f"a_responses.{suffix}", rows[1:]))


def test_null_sample_without_an_error_is_rejected_by_default(tmp_path):
    write_suite(tmp_path, build_cases(2), a=[["r", {"response": None}], ["r", "r"]])
    with pytest.raises(InputError, match="no response for 1 of 2 cases"):
        read_variant_answers(tmp_path)


def test_samples_of_a_conversation_share_its_turns(tmp_path):
    def build_row(sample):
        texts = ["Hi", f"Hello {sample}", "And then?", f"Then {sample}"]
        messages = [
            {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)
        ]
        return {"sample": sample, "conversation_id": f"session-{sample}", "messages": messages}

    answers = read_variant_answers(write_rows(tmp_path / "a.jsonl", [build_row(1), build_row(2)]))
    assert [answer.response for answer in answers] == ["Hello 1", "Hello 2", "Then 1", "Then 2"]
    assert len({answer.id for answer in answers}) == 2
    assert len({answer.conversation for answer in answers} - {0}) == 1


def test_imported_scores_stay_with_their_samples(tmp_path):
    rows = [
        {"query": query, "context": "c", "sample": sample, "response": str(score), "groundedness": score}
        for query, sample, score in [("a", 2, 2), ("b", 1, 3), ("a", 1, 4), ("b", 2, 5)]
    ]
    results = read_results(write_rows(tmp_path / "a.jsonl", rows), variant="a")
    assert [answer.response for answer in results.variant.answers] == ["4", "2", "3", "5"]
    assert [outcome.value for outcome in results.outcomes["groundedness"]] == [4, 2, 3, 5]
    assert list(results.outcomes) == ["groundedness"]


def test_store_keeps_samples(tmp_path):
    store = Store(tmp_path / "store.duckdb")
    staging = StagingArea(store)
    for variant in read_suite(write_scripted_suite(tmp_path / "s", a=[[5, 5], [2, None, 5], 5], b=[5, 5, 5])):
        staging.add_variant(variant)
    staged = staging.close()
    staging.commit()
    sampled, unsampled = (read_answers(store, variant.content_hash) for variant in staged)
    assert sampled["sample"].tolist() == ["1", "2", "1", "2", "3", ""]
    assert len(set(compute_row_keys(sampled))) == 6
    assert (
        compute_row_keys(unsampled).tolist()
        == unsampled["case_key"].tolist()
        == sampled["case_key"].unique().tolist()
    )
    assert set(sampled["case_id"][select_sample_rows(sampled, 2)]) == set(
        unsampled["case_id"][select_sample_rows(unsampled, 2)]
    )
