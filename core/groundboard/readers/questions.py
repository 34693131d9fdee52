"""Read a suite's cases as questions to ask, with each turn of a conversation linked to the previous turn."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson
import pandas as pd

from groundboard.model.errors import InputError
from groundboard.model.turns import parse_transcript
from groundboard.readers.files import ErrorCollector
from groundboard.readers.files.errors import quote_values
from groundboard.readers.files.values import build_natural_sort_key
from groundboard.readers.suite import read_cases
from groundboard.readers.suite.columns import CASE_FIELDS, ColumnResolver
from groundboard.readers.suite.directory import TableSource
from groundboard.readers.suite.model import Answer
from groundboard.readers.suite.reading import read_case_table

type PromptMessage = dict[str, str]


class CaseQuestion(NamedTuple):
    """One question. Its `messages` follow those of its `parent` and the variant's answer to the parent."""

    id: str
    query: str
    """The query as in the cases file. For a later turn it may be a transcript."""
    context: str
    messages: tuple[PromptMessage, ...]
    parent: int | None = None
    """The index of the previous turn."""
    depth: int = 0
    """The number of turns that must be answered first."""


def read_questions(directory: Path, mapping: Mapping[str, str] | None = None) -> list[CaseQuestion]:
    return _link_turns(read_cases(directory, mapping=mapping))


def read_frame_questions(frame: pd.DataFrame) -> list[CaseQuestion]:
    table = TableSource(Path("cases (DataFrame)"), frame)
    cases = read_case_table(table, ColumnResolver(None), CASE_FIELDS, {})
    if len(cases.answers) < len(frame):
        ErrorCollector(table.path).raise_error("it has empty rows. Drop them.")
    return _link_turns(cases.answers)


def _link_turns(rows: Sequence[Answer]) -> list[CaseQuestion]:
    if blank_ids := [row.id for row in rows if not row.query.strip()]:
        raise InputError(
            f"These cases have no query to ask: {quote_values(blank_ids, 5)}. Add it, or remove them."
        )
    questions = [CaseQuestion(row.id, row.query, row.context, _parse_messages(row.query)) for row in rows]
    user_texts_by_index = {
        index: _get_user_texts(questions[index].messages)
        for index, row in enumerate(rows)
        if row.conversation
    }
    index_by_user_texts: dict[tuple[int, tuple[str, ...]], int] = {}
    latest_by_conversation: dict[int, int] = {}
    for index in sorted(
        user_texts_by_index,
        key=lambda index: (len(user_texts_by_index[index]), _get_turn_sort_key(rows[index])),
    ):
        conversation, user_texts = rows[index].conversation, user_texts_by_index[index]
        parent = latest_by_conversation.get(conversation)
        if len(user_texts) > 1 and (parent is None or user_texts_by_index[parent][-1] != user_texts[-2]):
            # If no case has the previous turn, `parent` is None and the query's own transcript is kept.
            parent = index_by_user_texts.get(
                (conversation, user_texts[:-1]), index_by_user_texts.get((0, user_texts[:-1]))
            )
        if parent is not None:
            last_message = questions[index].messages[-1:]
            questions[index] = questions[index]._replace(
                messages=last_message, parent=parent, depth=questions[parent].depth + 1
            )
        latest_by_conversation[conversation] = index_by_user_texts[
            conversation, user_texts
        ] = index_by_user_texts[0, user_texts] = index
    return questions


def _get_turn_sort_key(row: Answer) -> str:
    """Return a sort key from the `turn` column. Without that column, file order applies."""
    return build_natural_sort_key(str(orjson.loads(row.extra or "{}").get("turn", "")))


def _get_user_texts(messages: Sequence[PromptMessage]) -> tuple[str, ...]:
    return tuple(" ".join(message["content"].split()) for message in messages if message["role"] == "user")


def _parse_messages(query: str) -> tuple[PromptMessage, ...]:
    turns = parse_transcript(query)
    if turns and turns[-1].role == "user":
        return tuple({"role": turn.role, "content": turn.text} for turn in turns)
    return ({"role": "user", "content": query},)
