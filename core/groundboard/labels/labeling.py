"""The base class for adding and undoing labels on one variant's rows."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from groundboard.decision.scored_variant import ScoredVariant, compute_answer_keys
from groundboard.model.errors import InputError
from groundboard.readers.files.errors import quote_value, replace_lone_surrogates
from groundboard.store.labels import Label, LabelKind, LabelRepository, resolve_label

MAX_NOTE_LENGTH = 10_000
RESERVATION_SECONDS = 300


def validate_note(note: str) -> str:
    if len(note) > MAX_NOTE_LENGTH:
        raise InputError(f"The note is longer than the limit of {MAX_NOTE_LENGTH:,} characters. Shorten it.")
    return replace_lone_surrogates(note.strip())


class UnseenLabelError(InputError):
    """A label or note would replace another author's, which the caller has not seen."""

    def __init__(self, message: str, current: Label) -> None:
        super().__init__(message)
        self.current = current
        """Pass its id as `seen_label_id` to replace it."""


def get_label_at_version(history: Sequence[Label], label_id: int | None) -> Label | None:
    """Return the label in effect just after the `history` entry `label_id`, or None if there is none."""
    index = next((index for index, entry in enumerate(history) if entry.id == label_id), None)
    if index is None:
        return None
    return resolve_label(history[: index + 1])


def _reject_unseen_change(
    new_label: Label, current: Label, history: Sequence[Label], seen_label_id: int
) -> None:
    seen_label = get_label_at_version(history, seen_label_id) or current._replace(value="", note="")
    if current.value not in ("", new_label.value, seen_label.value) and current.author != new_label.author:
        raise UnseenLabelError(f"{current.author} has just labelled this row {current.value}.", current)
    if current.note not in ("", new_label.note, seen_label.note) and current.note_author != new_label.author:
        raise UnseenLabelError(f"{current.note_author} has just noted on this row: {current.note}", current)


class LabelQueue:
    """The labels of one kind on a variant. A `row` is an index into the variant's answers."""

    kind: ClassVar[LabelKind]

    def __init__(self, variant: ScoredVariant, repository: LabelRepository) -> None:
        self.variant, self._repository = variant, repository
        self.answer_keys = compute_answer_keys(variant.answers)
        self._reservations: dict[str, tuple[int, float]] = {}
        self._lock = threading.Lock()

    @property
    def labels(self) -> Mapping[int, Label]:
        """The store's current labels, by answer key."""
        self._repository.refresh()
        return self._repository.get_current_labels(self.kind)

    def get_label(self, row: int) -> Label | None:
        return self.labels.get(int(self.answer_keys[row]))

    def get_history(self, row: int) -> Sequence[Label]:
        """Return the row's label entries, oldest first. An entry with `undoes` reverts an earlier one."""
        self._repository.refresh()
        return self._repository.get_history(self.kind, int(self.answer_keys[row]))

    def find_row(self, case_id: str) -> int:
        """Return the row of `case_id`. `id#sample` selects a sample, and the id alone selects the worst."""
        rows = self.variant.find_rows(case_id)
        if not len(rows):
            raise InputError(f"{self.variant.name} has no case {quote_value(case_id)}.")
        return int(rows[np.argmin(self.variant.buckets[rows])])

    def undo_last_label(self, author: str) -> int | None:
        """Revert the author's last label on this variant's answers, and return its row."""
        undone = self._repository.undo_last_label(self.kind, author, self._answer_key_index.__contains__)
        if undone is None:
            return None
        rows = np.flatnonzero(self.answer_keys == undone.answer).tolist()
        return int(next((row for row in rows if self.variant.get_case_id(row) == undone.case_id), rows[0]))

    @cached_property
    def _answer_key_index(self) -> pd.Index[int]:
        return pd.Index(self.answer_keys)

    def _save_label(
        self, row: int, author: str, value: str | None, note: str | None, seen_label_id: int | None = None
    ) -> Label:
        """Save a label. A `value` or `note` of None is left unchanged, and a repeat adds no undo step.

        `seen_label_id` is the id of the label that the author saw, or 0 for none. If it is given, raise
        UnseenLabelError instead of replacing another author's later change.
        """
        key, revision = int(self.answer_keys[row]), self.variant.revision
        empty_label = Label(
            key,
            self.kind,
            value="",
            note="",
            author=author,
            imported=False,
            suite=revision.suite,
            variant=revision.variant,
            case_id=self.variant.get_case_id(row),
        )

        def build_rows() -> list[Label]:
            current = self._repository.get_current_labels(self.kind).get(key) or empty_label
            new_label = empty_label._replace(
                value=current.value if value is None else value,
                note=current.note if note is None else validate_note(note),
            )
            if seen_label_id is not None and seen_label_id != current.id:
                _reject_unseen_change(
                    new_label, current, self._repository.get_history(self.kind, key), seen_label_id
                )
            is_repeated = (current.value, current.author, current.imported) == (value, author, False)
            return self._repository.build_rows(
                new_label,
                set_value=value is not None and not is_repeated,
                set_note=new_label.note != current.note,
            )

        self._repository.add_labels(build_rows)
        return self.labels.get(key, empty_label)

    def _get_reserved_row(self, author: str) -> int | None:
        """Return the row last reserved for `author`, or None once it has a label."""
        with self._lock:
            key, _ = self._reservations.get(author, (None, 0))
        return None if key is None or key in self.labels else int(np.argmax(self.answer_keys == key))

    def _reserve_row(self, rows: Iterable[int], author: str) -> int | None:
        """Reserve the first of `rows` that no other author has reserved or, failing that, the first."""
        with self._lock:
            now = time.monotonic()
            reserved_keys = {
                key
                for reserving_author, (key, expires_at) in self._reservations.items()
                if reserving_author != author and expires_at > now
            }
            selected_row = None
            for row in rows:
                if self.answer_keys[row] not in reserved_keys:
                    selected_row = row
                    break
                selected_row = row if selected_row is None else selected_row
            if selected_row is not None:
                self._reservations[author] = int(self.answer_keys[selected_row]), now + RESERVATION_SECONDS
            return selected_row
