"""Determine which of a file's labels are new, so that a repeated or stale import reverts no label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from groundboard.labels.label_file import LabelFileEntry
from groundboard.labels.labeling import get_label_at_version
from groundboard.model.formatting import format_count, format_list
from groundboard.readers.files.spreadsheet import escape_cell
from groundboard.store.labels import Label, LabelRepository

_UNENCODABLE_RUN = re.compile(r"(?:\?|[^\x00-\x7f])+")


@dataclass(frozen=True, kw_only=True)
class LabelImport:
    added: list[Label] = field(default_factory=list)
    store_rows: list[Label] = field(default_factory=list)
    """The rows to insert into the store for `added`."""
    unchanged: list[Label] = field(default_factory=list)
    superseded: list[Label] = field(default_factory=list)
    """Labels that were stored before, and that someone has changed since."""
    outdated: list[Label] = field(default_factory=list)
    """The labels in `added` whose answer the variant no longer gives."""
    contested: list[Label] = field(default_factory=list)
    """Labels that override an earlier row of the file for the same answer."""

    @property
    def summary(self) -> str:
        existing_count = len(self.unchanged) + len(self.superseded)
        if not self.added and not existing_count:
            return "The file holds no labels, so nothing was imported."
        suffix = f"; {existing_count:,} already on record" if existing_count else ""
        return f"Imported {format_count(len(self.added), 'label')}{suffix}."

    @property
    def warnings(self) -> list[str]:
        return self.format_warnings(replace_hint=" (--replace puts the file's label back)")

    def format_warnings(self, *, replace_hint: str = "") -> list[str]:
        """`replace_hint` tells how to restore superseded labels, where the front end has an option for it."""
        groups = (
            (self.superseded, f"Relabelled since, and not overwritten{replace_hint}"),
            (self.outdated, "The answer has changed since, so the label went to the earlier answer"),
            (
                self.contested,
                "An earlier row has a different label for the same answer, and the last row wins",
            ),
        )
        return [
            f"{cause}: {format_list(label.case_id for label in labels)}."
            for labels, cause in groups
            if labels
        ]


def plan_label_import(
    entries: Sequence[LabelFileEntry], repository: LabelRepository, *, replace: bool = False
) -> LabelImport:
    label_import, entries_by_label_key = LabelImport(), dict[object, LabelFileEntry]()
    for entry in entries:
        label = entry.label
        if previous_entry := entries_by_label_key.get(label.key):
            previous = previous_entry.label
            is_conflict = label.value and previous.value not in ("", label.value)
            (label_import.contested if is_conflict else label_import.unchanged).append(label)
            entry = entry._replace(
                label=label._replace(value=label.value or previous.value, note=label.note or previous.note)
            )
        entries_by_label_key[label.key] = entry
    for label, _, exported_label_id, is_outdated in entries_by_label_key.values():
        current = repository.get_current_labels(label.key[0]).get(label.answer) or label._replace(
            value="", note=""
        )
        merge_base = (
            current
            if replace
            else _get_merge_base(label, repository.get_history(*label.key), exported_label_id)
        )
        differences = _compare_labels(label, current)
        has_new_value, has_new_note = (
            is_edited and is_different
            for is_edited, is_different in zip(_compare_labels(label, merge_base), differences, strict=True)
        )
        if not (has_new_value or has_new_note):
            (label_import.superseded if any(differences) else label_import.unchanged).append(label)
            continue
        label = label._replace(
            value=label.value if has_new_value else current.value,
            note=label.note if has_new_note else current.note,
        )
        label_import.added.append(label)
        label_import.store_rows.extend(
            repository.build_rows(label, set_value=has_new_value, set_note=has_new_note)
        )
        if is_outdated:
            label_import.outdated.append(label)
    return label_import


def _get_merge_base(label: Label, history: Sequence[Label], exported_label_id: int | None) -> Label:
    """Return the row's label at export or, if later, at this author's last import of it."""
    base = get_label_at_version(history, exported_label_id) or label._replace(value="", note="")
    start = next((index + 1 for index, entry in enumerate(history) if entry.id == exported_label_id), 0)
    for entry in history[start:]:
        if entry.imported and entry.author == label.author:
            sets_note = entry.kind != "pattern" or (entry.note and not base.note)
            base = base._replace(value=entry.value or base.value, note=entry.note if sets_note else base.note)
    return base


def _compare_labels(label: Label, other: Label) -> tuple[bool, bool]:
    """Return whether the value, and whether the note, differ. An empty cell is not a difference."""
    return label.value not in ("", other.value), bool(label.note) and not _is_same_note(
        label.note, other.note
    )


def _is_same_note(cell: str, note: str) -> bool:
    """Compare notes, allowing for characters that the file's code page replaced with question marks."""
    note_forms = [note, escape_cell(note)]
    if cell.count("?") > note.count("?"):
        cell, *note_forms = (_UNENCODABLE_RUN.sub("?", text) for text in (cell, *note_forms))
    return cell.casefold().split() in [text.casefold().split() for text in note_forms]
