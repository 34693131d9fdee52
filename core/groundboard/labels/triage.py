"""Triage: the queue of a variant's failing rows, and the counts of their patterns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from groundboard.decision.classification import NON_ANSWER, UNGROUNDED, decode_buckets
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.labels.labeling import LabelQueue, validate_note
from groundboard.labels.patterns import (
    CALIBRATION,
    CASES_FILE,
    GENERATION,
    INDEX_OWNER,
    RETRIEVAL,
    WRONG_REFERENCE,
    FailurePattern,
    PatternRegistry,
    normalize_name,
)
from groundboard.model.arrays import Ids
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_count, format_list
from groundboard.model.hashing import hash_text
from groundboard.model.input_hashes import compute_row_keys
from groundboard.model.metrics import GROUNDEDNESS
from groundboard.readers.files.errors import quote_value
from groundboard.store.labels import Label, LabelRepository

MIN_CASE_COUNT = 50
MIN_LABEL_COUNT = 20
JUDGE_ERROR_WARNING_RATE = 0.2


@dataclass(frozen=True, kw_only=True)
class TriageNextStep:
    headline: str
    pattern: FailurePattern | None = None
    """The largest generation pattern, if any row has one."""
    warnings: tuple[str, ...] = ()
    """The reasons not to trust the headline yet, and other findings from the labels."""


@dataclass(frozen=True, kw_only=True)
class PatternCounts:
    case_count: int
    failure_count: int
    by_category_and_pattern: Mapping[tuple[str, FailurePattern], int]

    @property
    def labeled_count(self) -> int:
        return sum(self.by_category_and_pattern.values())

    @property
    def progress_text(self) -> str:
        return f"{self.labeled_count:,} of {format_count(self.failure_count, 'failing row')} labelled"

    @cached_property
    def by_pattern(self) -> dict[FailurePattern, int]:
        """The row count by pattern, largest first."""
        counts: Counter[FailurePattern] = Counter()
        for (_, pattern), count in self.by_category_and_pattern.items():
            counts[pattern] += count
        return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0].name)))

    @cached_property
    def by_destination(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for pattern, count in self.by_pattern.items():
            counts[pattern.goes_to] += count
        return counts

    def to_frame(self) -> pd.DataFrame:
        """Return one row per category and pattern, for charts."""
        rows = [
            (pattern.name, pattern.goes_to, category, count)
            for (category, pattern), count in self.by_category_and_pattern.items()
        ]
        return pd.DataFrame(sorted(rows), columns=["pattern", "goes_to", "category", "rows"])

    @cached_property
    def next_step(self) -> TriageNextStep:
        if not self.failure_count:
            return TriageNextStep(
                headline="No row is ungrounded or a non-answer, so there is nothing to label."
            )
        if not self.labeled_count:
            return TriageNextStep(headline="Label the failing rows to find out what to fix first.")
        generation_patterns = [pattern for pattern in self.by_pattern if pattern.goes_to == GENERATION]
        largest = generation_patterns[0] if generation_patterns else None
        steps = [self._format_largest_pattern(largest, generation_patterns)] if largest else []
        true_failure_count = (
            self.labeled_count - self.by_destination[CALIBRATION] - self.by_destination[CASES_FILE]
        )
        if 2 * self.by_destination[RETRIEVAL] > true_failure_count:
            retrieval_text = format_count(self.by_destination[RETRIEVAL], "labelled row")
            steps = [
                f"Most failures are retrieval ({retrieval_text}). Fix retrieval first: no prompt can.",
                *steps,
            ]
        headline, *other_steps = steps or [
            "No labelled failure is a generation problem, so leave the prompt."
        ]
        return TriageNextStep(
            headline=headline, pattern=largest, warnings=(*self._build_warnings(), *other_steps)
        )

    def _format_largest_pattern(
        self, largest: FailurePattern, generation_patterns: list[FailurePattern]
    ) -> str:
        count = self.by_pattern[largest]
        tied_names = [
            pattern.name for pattern in generation_patterns[1:] if self.by_pattern[pattern] == count
        ]
        count_text = f"{count:,} of {format_count(self.labeled_count, 'labelled row')}"
        count_text += f", tied with {format_list(tied_names)}" if tied_names else ""
        fix_text = f" First fix: {largest.first_fix.rstrip('.')}." if largest.first_fix else ""
        return f"The largest generation pattern is {largest.name} ({count_text}).{fix_text}"

    def _build_warnings(self) -> list[str]:
        warnings = []
        if self.labeled_count < MIN_LABEL_COUNT:
            missing_count = min(MIN_LABEL_COUNT, self.failure_count) - self.labeled_count
            hint = f"Label {missing_count:,} more." if missing_count else "Add cases to find more failures."
            warnings.append(
                f"Too few labels to trust: {self.labeled_count}, where {MIN_LABEL_COUNT} are needed. {hint}"
            )
        if self.case_count < MIN_CASE_COUNT:
            warnings.append(f"Too few cases to trust: {self.case_count}, where {MIN_CASE_COUNT} are needed.")
        if (judge_error_count := self.by_destination[CALIBRATION]) >= max(
            3, JUDGE_ERROR_WARNING_RATE * self.labeled_count
        ):
            warnings.append(
                f"Judge errors are frequent ({judge_error_count:,} of {self.labeled_count:,}). "
                "Check the judge."
            )
        if index_row_count := self.by_destination[INDEX_OWNER]:
            warnings.append(f"Send {format_count(index_row_count, 'row')} to whoever owns the index.")
        return warnings


class Triage(LabelQueue):
    kind = "pattern"

    def __init__(self, variant: ScoredVariant, repository: LabelRepository) -> None:
        super().__init__(variant, repository)
        self.patterns = PatternRegistry(variant.settings)
        failing_rows = np.flatnonzero(np.isin(variant.buckets, (UNGROUNDED, NON_ANSWER)))
        # Shuffled, so that the labels are a random sample of the failures whenever a person stops.
        self.queue: Ids = failing_rows[
            np.argsort(compute_row_keys(variant.answers)[failing_rows], kind="stable")
        ]
        """The ungrounded and non-answer rows, in a deterministic order."""
        self._queue_keys: list[int] = self.answer_keys[self.queue].tolist()
        self._categories: list[str] = variant.answers["category"].to_numpy()[self.queue].tolist()
        self._cached_counts: tuple[Mapping[int, Label], PatternCounts] | None = None

    def set_pattern(
        self,
        row: int,
        pattern: str,
        *,
        author: str,
        note: str | None = None,
        seen_label_id: int | None = None,
    ) -> Label:
        """Label `row` with `pattern`. A `note` of None keeps the existing note.

        With `seen_label_id`, it may raise `UnseenLabelError`.
        """
        return self._save_label(row, author, self.patterns.get_pattern(pattern).name, note, seen_label_id)

    def set_note(self, row: int, note: str, *, author: str, seen_label_id: int | None = None) -> Label:
        """Set the row's note, leaving its pattern and the pattern's author unchanged."""
        return self._save_label(row, author, None, note, seen_label_id)

    def correct_reference(
        self, row: int, text: str, *, author: str, seen_label_id: int | None = None
    ) -> None:
        """Label `row` "Wrong reference", with `text` as its reference while that label holds."""
        if not (text := validate_note(text)):
            raise InputError("The corrected reference is empty. Write what a complete answer says.")
        if hash_text(text) == (reference_id := int(self.variant.reference[row])):
            raise InputError("This is the reference that the case has. Change it, or choose another pattern.")
        label = self.set_pattern(row, WRONG_REFERENCE, author=author, seen_label_id=seen_label_id)
        correction = label._replace(kind="reference", value=str(reference_id), note=text, author=author)
        self._repository.add_labels(lambda: [correction])

    def get_corrected_reference(self, row: int) -> Label | None:
        """Return the row's reference correction, whose `note` is the corrected text."""
        self._repository.refresh()
        return self._repository.get_current_labels("reference").get(int(self.answer_keys[row]))

    def reserve_next_row(self, author: str, *, after: int | None = None) -> int | None:
        """Reserve the next row without a pattern, wrapping around from row `after`. Return None if none."""
        labels, queue_length = self.labels, len(self.queue)
        start = (
            0 if after is None or (after_index := self.get_queue_index(after)) is None else after_index + 1
        )
        indexes = (index % queue_length for index in range(start, start + queue_length))
        unlabeled_indexes = (
            index for index in indexes if not ((label := labels.get(self._queue_keys[index])) and label.value)
        )
        return self._reserve_row((int(self.queue[index]) for index in unlabeled_indexes), author)

    def get_queue_index(self, row: int) -> int | None:
        """Return the zero-based index of `row` in the queue, or None if it is not queued."""
        return next(iter(np.flatnonzero(self.queue == row).tolist()), None)

    @property
    def pattern_counts(self) -> PatternCounts:
        """The counts for the current labels, cached until they change."""
        labels, cached = self.labels, self._cached_counts
        if cached is None or cached[0] is not labels:
            categorized_labels = zip(self._categories, map(labels.get, self._queue_keys), strict=True)
            counts_by_name = Counter(
                (category, label.value) for category, label in categorized_labels if label and label.value
            )
            counts_by_pattern: Counter[tuple[str, FailurePattern]] = Counter()
            for (category, name), count in counts_by_name.items():
                counts_by_pattern[category, self.patterns.resolve_label_pattern(name)] += count
            pattern_counts = PatternCounts(
                case_count=self.variant.totals.case_count,
                failure_count=len(self.queue),
                by_category_and_pattern=counts_by_pattern,
            )
            cached = self._cached_counts = labels, pattern_counts
        return cached[1]

    def resolve_destination(self, name: str) -> str:
        """Return the normalized spelling of `name`. Raise InputError if no pattern goes there."""
        destinations = dict.fromkeys(
            [*(pattern.goes_to for pattern in self.patterns), *self.pattern_counts.by_destination]
        )
        if normalize_name(name) not in destinations:
            raise InputError(
                f"No pattern goes to {quote_value(name)}. Choose from {', '.join(destinations)}."
            )
        return normalize_name(name)

    def to_frame(self) -> pd.DataFrame:
        """Return the queue with its labels, indexed by row. `pattern` is "" for an unlabeled row."""
        labels = list(map(self.labels.get, self._queue_keys))
        patterns = {
            name: self.patterns.resolve_label_pattern(name)
            for name in {label.value for label in labels if label}
        }
        row_patterns = [patterns[label.value] if label and label.value else None for label in labels]
        return pd.DataFrame(
            {
                "id": self.variant.answers["case_id"].array.take(self.queue),
                "category": self._categories,
                "score": self.variant.get_values(GROUNDEDNESS)[self.queue],
                "bucket": decode_buckets(self.variant.buckets[self.queue]),
                "pattern": [pattern.name if pattern else "" for pattern in row_patterns],
                "goes_to": [pattern.goes_to if pattern else "" for pattern in row_patterns],
                "note": [label.note if label else "" for label in labels],
                "author": [label.author if label else "" for label in labels],
                "note_author": [label.note_author if label else "" for label in labels],
                "labelled_at": pd.Series(
                    [label and label.created_at for label in labels], dtype="M8[us]"
                ).array,
            },
            index=pd.Index(self.queue, name="row"),
        )
