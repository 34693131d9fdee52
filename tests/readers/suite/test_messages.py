"""Reasoning blocks, agent messages and conversations."""

import json
import random

import pytest

from groundboard.readers.suite import Variant
from groundboard.store.database import Store
from groundboard.store.staging import StagingArea
from tests.readers.files.helpers import write_rows
from tests.readers.suite.helpers import read_variant_answers


@pytest.fixture
def read_flat_rows(tmp_path):
    return lambda rows, suffix="jsonl": read_variant_answers(write_rows(tmp_path / f"v.{suffix}", rows))


def build_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def build_tool_exchange(result, preamble=None):
    return [build_message("assistant", preamble, tool_calls=[{"id": "1"}]), build_message("tool", result)]


def build_chat(*questions, answer="A."):
    return [
        message
        for text in questions
        for message in (build_message("user", text), build_message("assistant", answer))
    ]


def format_transcript(messages):
    lines = [f"{message['role'].title()}: {message['content']}" for message in messages]
    return messages[0]["content"] if len(messages) == 1 else "\n".join(lines)


@pytest.mark.parametrize(
    ("raw_response", "expected_response"),
    [
        ("<think>\nHmm.\n</think>\n\nTwo years.", "Two years."),
        (" <Thinking>Hmm.</Thinking>Two years.", "Two years."),
        ("<think>Hmm.</think>", ""),
        ("<think>Hmm.</think>Ten years.</think> Yes.", "Ten years.</think> Yes."),
        ("<think>Hmm.</think><think>Ten years.</think>", "<think>Ten years.</think>"),
    ],
)
def test_only_the_first_leading_reasoning_block_is_removed(read_flat_rows, raw_response, expected_response):
    (row,) = read_flat_rows([{"query": "q", "response": raw_response}])
    assert (row.response, json.loads(row.details)) == (expected_response, {"reasoning": "Hmm."})
    assert (
        read_flat_rows([{"messages": build_chat("q", answer=raw_response)}])[0].response == expected_response
    )


@pytest.mark.parametrize(
    "raw_response",
    [
        "<think>Ten years, and theft is covered.",
        "Yes. <think>Ten years.</think>",
        "Ten years.</think> Yes.",
        "<think>Ten years.</reasoning> Yes.",
        '[{"role": "admin", "content": "Ann"}]',
    ],
)
def test_text_that_is_not_a_leading_reasoning_block_is_kept(read_flat_rows, raw_response):
    assert read_flat_rows([{"query": "q", "response": raw_response}])[0].response == raw_response


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    "steps",
    [
        build_tool_exchange("Two years.", "Let me look."),
        [
            build_message("assistant", [{"type": "tool_call", "name": "search"}]),
            build_message("tool", [{"type": "tool_result", "tool_result": "Two years."}]),
        ],
        [
            build_message("assistant", [{"type": "text", "text": "Let me look."}, {"type": "tool_use"}]),
            build_message(
                "user", [{"type": "tool_result", "content": [{"type": "text", "text": "Two years."}]}]
            ),
        ],
        [{"type": "function_call"}, {"type": "function_call_output", "output": "Two years."}],
        [{"type": "ai", "content": "", "tool_calls": [{}]}, {"type": "tool", "content": "Two years."}],
    ],
)
def test_agent_tool_results_are_the_context(read_flat_rows, suffix, steps):
    query_messages, steps = (
        [build_message("system", "Be brief."), build_message("user", "q")],
        [*steps, build_message("assistant", "24 months.")],
    )
    for row in ({"query": query_messages, "response": steps}, {"messages": query_messages + steps}):
        assert [answer[1:4] for answer in read_flat_rows([row], suffix)] == [
            ("q", "Two years.", "24 months.")
        ]


@pytest.mark.parametrize(
    ("steps", "expected_response"),
    [
        (build_tool_exchange("x", "Ten years."), "Ten years."),
        (build_tool_exchange("x"), ""),
        (
            [*build_tool_exchange("x", "Ten years. " * 30), build_message("assistant", "More?")],
            "Ten years. " * 30 + "\n\nMore?",
        ),
    ],
)
def test_text_beside_a_tool_call_is_kept(read_flat_rows, steps, expected_response):
    assert read_flat_rows([{"query": "q", "response": steps}])[0].response == expected_response
    assert (
        read_flat_rows([{"messages": [build_message("user", "q"), *steps]}])[0].response == expected_response
    )


def test_later_turns_include_previous_tool_results(read_flat_rows):
    user_message, assistant_message = build_chat("q")
    messages = [
        user_message,
        *build_tool_exchange("one"),
        assistant_message,
        user_message,
        assistant_message,
        user_message,
        *build_tool_exchange("two"),
        assistant_message,
    ]
    assert [turn.context for turn in read_flat_rows([{"messages": messages}])] == ["one", "one", "one\n\ntwo"]


def test_turn_text_grows_linearly_with_conversation_length(read_flat_rows):
    def count_characters(turn_count):
        messages = [
            message
            for index in range(turn_count)
            for message in (
                build_message("user", f"q{index:03}"),
                *build_tool_exchange(f"r{index:03}"),
                build_message("assistant", "A."),
            )
        ]
        return sum(len(turn.query) + len(turn.context) for turn in read_flat_rows([{"messages": messages}]))

    assert count_characters(200) < 2.1 * count_characters(100)


def test_turns_are_paired_by_user_messages_in_every_layout(read_flat_rows):
    def read_in_every_layout(answer):
        messages = build_chat("Price?", "And in Peru?", "Why?", answer=answer)
        queries = [messages[:end] for end in (1, 3, 5)]
        yield read_flat_rows([{"messages": messages}])
        yield read_flat_rows([{"query": query, "response": answer} for query in queries])
        yield read_flat_rows([{"query": format_transcript(query), "response": answer} for query in queries])

    baseline_layouts, candidate_layouts = (
        list(read_in_every_layout("Five.")),
        list(read_in_every_layout("Six.\nOr seven.")),
    )
    ((first, *later),) = {
        tuple(turn.asked for turn in turns) for turns in baseline_layouts + candidate_layouts
    }
    assert first == 0 and len({0, *later}) == 3
    assert len({tuple(turn.id for turn in turns) for turns in baseline_layouts + candidate_layouts}) == 1
    for baseline_turns, candidate_turns in zip(baseline_layouts, candidate_layouts, strict=True):
        (key,) = {turn.conversation for turn in baseline_turns + candidate_turns}
        assert key != 0


@pytest.mark.parametrize("seed", range(3))
def test_conversations_with_the_same_opening_stay_distinct_in_any_order(read_flat_rows, seed):
    rows = [
        {
            "id": f"c{index}-t{end}",
            "query": format_transcript(build_chat("Hi", "Help", f"Topic {index}")[:end]),
            "response": "A.",
        }
        for index in range(12)
        for end in (1, 3, 5)
    ]
    rows.append({"id": "alone", "query": "Price?", "response": "A."})
    random.Random(seed).shuffle(rows)
    keys = {(answer.id.split("-")[0], answer.conversation) for answer in read_flat_rows(rows)}
    assert len(keys) == len(dict(keys)) == len(set(dict(keys).values())) == 13
    assert dict(keys)["alone"] == 0


def test_conversation_id_column_groups_turns(read_flat_rows):
    rows = [{"query": "Yes", "response": "A.", "conversation_id": name} for name in ("a", "a", "b", "")]
    first, second, other, ungrouped = (answer.conversation for answer in read_flat_rows(rows, "csv"))
    assert first == second != other and ungrouped == 0


def test_public_suite_is_grouped_into_conversations(shared_data):
    answers = read_variant_answers(shared_data / "mtrag", variants=["reference"])
    assert (
        len({(answer.id[:8], answer.conversation) for answer in answers})
        == len({answer.conversation for answer in answers})
        == 20
    )


def test_optional_fields_affect_the_content_hash_only_when_set(read_flat_rows, tmp_path):
    (base_answer,) = read_flat_rows([{"id": "1", "query": "q", "context": "c", "response": "r"}])
    changes = ({}, {"asked": 1}, {"conversation": 1}, {"chunks": "[]"}, {"details": "{}"})
    staging = StagingArea(Store(tmp_path / "store.duckdb"))
    content_hashes = [
        staging.add_variant(Variant(name="v", answers=[base_answer._replace(**change)])).content_hash
        for change in changes
    ]
    assert content_hashes[0] == -4867623328851465537  # The hash in store format 1.
    assert len(set(content_hashes)) == len(changes)
