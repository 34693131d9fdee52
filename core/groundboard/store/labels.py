"""Human labels. They are append-only: a later label supersedes, and an undo is a row too."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Final, Literal, NamedTuple, get_args

import pyarrow as pa
from duckdb import DuckDBPyConnection

from groundboard.model.clock import get_utc_now
from groundboard.model.hashing import generate_random_id
from groundboard.store.database import Store
from groundboard.store.file_copy import FileStamp
from groundboard.store.queries import insert_arrow

LabelKind = Literal["pattern", "verdict", "bucket", "reference"]
"""A failure pattern, a blind verdict, the adjudicated bucket of a row, or a corrected reference."""
NOTE_KIND: Final = "note"
"""The kind of a row that sets only a pattern's note. It is part of that pattern's history."""

_TIMESTAMP_RESOLUTION = timedelta(microseconds=1)
_CHRONOLOGICAL_KEY = attrgetter("created_at", "id")


class Label(NamedTuple):
    answer: int
    """The hash of query, context and response."""
    kind: LabelKind | Literal["note"]
    value: str
    """Empty if the label has only a note."""
    note: str
    author: str
    imported: bool
    suite: str
    variant: str
    case_id: str
    undoes: int | None = None
    id: int = 0
    created_at: datetime = datetime.min
    """UTC. This and `id` are set when the label is added."""
    note_author: str = ""
    """Not stored. `resolve_label` sets it."""

    @property
    def key(self) -> tuple[LabelKind, int]:
        return "pattern" if self.kind == NOTE_KIND else self.kind, self.answer


_STORED_COLUMNS = Label._fields[:-1]  # All except `note_author`.


def resolve_label(history: Sequence[Label]) -> Label | None:
    """Return the current label of `history`: the latest value and the latest note, with their authors.

    Its id is that of the latest active row, so it changes whenever the value or the note does.
    """
    undone_ids = {row.undoes for row in history}
    rows = [row for row in history if row.undoes is None and row.id not in undone_ids]
    if not rows:
        return None
    value_rows = [row for row in rows if row.kind != NOTE_KIND]
    note_rows = [row for row in rows if row.kind == NOTE_KIND]
    label = value_rows[-1] if value_rows else rows[-1]._replace(kind="pattern", value="")
    # A verdict stores its note in the same row, and so does a pattern in format 1.
    note_row = note_rows[-1] if note_rows else next(row for row in value_rows if row.note == label.note)
    return label._replace(
        id=rows[-1].id, note=note_row.note, note_author=note_row.author if note_row.note else ""
    )


class LabelRepository:
    """A thread-safe, incrementally refreshed in-memory copy of the store's labels."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Taken after the store's lock, never before it.
        self._lock = threading.RLock()
        self._stamp: FileStamp | None = None
        self._change_counts: Counter[LabelKind] = Counter()
        self._reset_state()

    def _reset_state(self) -> None:
        self._change_counts.update(get_args(LabelKind))
        self._rows: list[Label] = []
        self._history: dict[tuple[LabelKind, int], list[Label]] = {}
        self._undone_ids: set[int] = set()
        self._current: dict[LabelKind, dict[int, Label]] = {kind: {} for kind in get_args(LabelKind)}
        self._latest_timestamp = datetime.min

    def refresh(self) -> None:
        """Load new labels from the store. If nothing was written, this only checks the file's stamp."""
        stamp = self._store.get_stamp()
        if stamp != self._stamp:
            with self._store.read_transaction() as connection:
                self._load_new_rows(connection)
            self._stamp = stamp

    def get_current_labels(self, kind: LabelKind) -> Mapping[int, Label]:
        """Return the current label of `kind` by answer hash. Later labels do not mutate the result."""
        with self._lock:
            return self._current[kind]

    def get_change_count(self, kind: LabelKind) -> int:
        """Return a number that increases whenever a label of `kind` is added or undone."""
        return self._change_counts[kind]

    def build_rows(self, label: Label, *, set_value: bool, set_note: bool) -> list[Label]:
        """Return the rows that store the value of `label` if `set_value`, and its note if `set_note`."""
        if label.kind != "pattern":
            return [label] if set_value or set_note else []
        history = self.get_history(*label.key)
        previous = resolve_label([row for row in history if row.kind != NOTE_KIND])
        rows = [label._replace(note=previous.note if previous else "")] if set_value else []
        return [*rows, label._replace(kind=NOTE_KIND, value="")] if set_note else rows

    def get_history(self, kind: LabelKind, answer: int) -> Sequence[Label]:
        """Return the rows of `kind` for an answer, oldest first, including undos."""
        with self._lock:
            return tuple(self._history.get((kind, answer), ()))

    def add_labels(self, build_labels: Callable[[], Sequence[Label]]) -> list[Label]:
        """Add the result of `build_labels`, which runs under the write lock with all labels loaded."""
        with self._store.acquire_lock(), self._lock:
            with self._store.write_transaction() as connection:
                self._load_new_rows(connection)
                labels = self._assign_ids_and_timestamps(build_labels())
                if labels:
                    columns = {name: [getattr(label, name) for label in labels] for name in _STORED_COLUMNS}
                    insert_arrow(connection, "labels", pa.table(columns))
            # The lock is still held, so the new labels need not be read back from the store.
            self._index_labels(labels)
            self._stamp = self._store.get_stamp()
        return labels

    def _assign_ids_and_timestamps(self, labels: Sequence[Label]) -> list[Label]:
        # Merged labels may come from a clock that runs ahead, and the new label must still be the latest.
        start = max(get_utc_now(), self._latest_timestamp + _TIMESTAMP_RESOLUTION)
        # A pattern and a note that are added together share a timestamp, so they are undone together.
        timestamps = {
            action_key: start + index * _TIMESTAMP_RESOLUTION
            for index, action_key in enumerate(dict.fromkeys(map(_get_action_key, labels)))
        }
        return [
            label._replace(id=generate_random_id(), created_at=timestamps[_get_action_key(label)])
            for label in labels
        ]

    def undo_last_label(
        self, kind: LabelKind, author: str, includes_answer: Callable[[int], bool]
    ) -> Label | None:
        """Undo the latest non-imported label or note by `author` on an answer that `includes_answer`."""

        def build_undo_rows() -> list[Label]:
            author_labels = [
                label
                for label in self._rows
                if label.author == author
                and label.key[0] == kind
                and not label.imported
                and self._is_active(label)
            ]
            latest = next(
                (
                    label
                    for label in sorted(author_labels, key=_CHRONOLOGICAL_KEY, reverse=True)
                    if includes_answer(label.answer)
                ),
                None,
            )
            action_rows = (
                row
                for row in author_labels
                if latest and (row.key, row.created_at) == (latest.key, latest.created_at)
            )
            return [row._replace(undoes=row.id) for row in action_rows]

        return next(iter(self.add_labels(build_undo_rows)), None)

    def _is_active(self, label: Label) -> bool:
        return label.undoes is None and label.id not in self._undone_ids

    def _load_new_rows(self, connection: DuckDBPyConnection) -> None:
        with self._lock:
            rows = _read_labels(connection, max(len(self._rows) - 1, 0))
            if self._rows and rows[:1] != self._rows[-1:]:  # The store file was replaced.
                self._reset_state()
                rows = _read_labels(connection, 0)
            self._index_labels(rows[bool(self._rows) :])

    def _index_labels(self, labels: list[Label]) -> None:
        self._rows += labels
        self._undone_ids.update(label.undoes for label in labels if label.undoes is not None)
        self._latest_timestamp = max([self._latest_timestamp, *(label.created_at for label in labels)])
        for label in labels:
            self._history.setdefault(label.key, []).append(label)
        keys = {label.key for label in labels}
        for kind in {kind for kind, _ in keys}:
            current = dict(self._current[kind])
            for answer in (answer for key_kind, answer in keys if key_kind == kind):
                history = self._history[kind, answer]
                history.sort(key=_CHRONOLOGICAL_KEY)
                if current_label := resolve_label(history):
                    current[answer] = current_label
                else:
                    current.pop(answer, None)
            self._current[kind] = current
            self._change_counts[kind] += 1


def _get_action_key(label: Label) -> tuple[object, ...]:
    return label.key, label.author, label.case_id


def _read_labels(connection: DuckDBPyConnection, first_row_id: int) -> list[Label]:
    query = f"SELECT {', '.join(_STORED_COLUMNS)} FROM labels WHERE rowid >= {first_row_id:d} ORDER BY rowid"
    return [Label(*row) for row in connection.execute(query).fetchall()]
