"""Comments on cases, and decisions on comparisons. A withdrawal is stored as another row."""

from collections import defaultdict
from datetime import datetime
from typing import Literal, NamedTuple

from groundboard.model.comment import Comment
from groundboard.model.hashing import generate_random_id
from groundboard.store.database import Store
from groundboard.store.notes import get_timestamp_after
from groundboard.store.queries import count_rows, insert_rows, select_records, select_scalar

type CommentKind = Literal["comment", "decision"]


def read_comments(store: Store, kind: CommentKind, thread: int) -> list[Comment]:
    """Return the comments in `thread` that were not withdrawn, oldest first."""
    return list(store.read_cached(_read_threads).comments.get((kind, thread), ()))


def count_comment_changes(store: Store) -> int:
    """Return a number that increases whenever a comment is added or withdrawn."""
    return store.read_cached(_read_threads).row_count


def add_comment(
    store: Store,
    kind: CommentKind,
    thread: int,
    *,
    text: str,
    author: str,
    about: str,
    suite: str,
    variant: str,
    case_id: str,
) -> Comment:
    """Add a comment in the open transaction. `suite`, `variant` and `case_id` say where it was written."""
    comment = Comment(generate_random_id(), text, author, _get_next_timestamp(store), about)
    location = {"kind": kind, "thread": thread, "suite": suite, "variant": variant, "case_id": case_id}
    row = {
        "id": comment.id,
        "text": text,
        "author": author,
        "created_at": comment.created_at,
        "about": about,
    }
    insert_rows(store.connection, "comments", [row | location])
    return comment


def withdraw_comment(store: Store, comment_id: int) -> None:
    """Add, in the open transaction, a copy of the comment that marks it as withdrawn."""
    (row,) = select_records(store.connection, "FROM comments WHERE id = ?", comment_id)
    row |= {"id": generate_random_id(), "created_at": _get_next_timestamp(store), "withdraws": comment_id}
    insert_rows(store.connection, "comments", [row])


def _get_next_timestamp(store: Store) -> datetime:
    return get_timestamp_after(select_scalar(store.connection, "SELECT max(created_at) FROM comments"))


class _CommentThreads(NamedTuple):
    comments: dict[tuple[CommentKind, int], list[Comment]]
    row_count: int


def _read_threads(store: Store) -> _CommentThreads:
    query = """SELECT kind, thread, id, text, author, created_at, about FROM comments
               WHERE withdraws IS NULL
               AND id NOT IN (SELECT withdraws FROM comments WHERE withdraws IS NOT NULL)
               ORDER BY created_at, id"""
    comments = defaultdict(list)
    for kind, thread, *fields in store.connection.execute(query).fetchall():
        comments[kind, thread].append(Comment(*fields))
    return _CommentThreads(comments, count_rows(store.connection, "comments"))
