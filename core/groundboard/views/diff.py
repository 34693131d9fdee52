"""Segmentation of an answer by the words that the other answer or the context lacks."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from groundboard.decision.claims import ClaimSpan

# Matching is quadratic in the word count, so longer answers are rendered without a diff.
MAX_WORDS = 2000
# Scripts without spaces are compared by character.
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W\u0e00-\u0eff\u2e80-\u9fff]+|[^\w\s]")


def find_changed_spans(before: str, after: str) -> tuple[list[ClaimSpan], list[ClaimSpan]]:
    """Return the spans of `before` and of `after` that the other lacks, or none above `MAX_WORDS` words."""
    words = [list(_WORD.finditer(text)) for text in (before, after)]
    if max(map(len, words)) > MAX_WORDS:
        return [], []
    old, new = ([word.group() for word in matches] for matches in words)
    spans: tuple[list[ClaimSpan], list[ClaimSpan]] = [], []
    for operation, *bounds in SequenceMatcher(None, old, new, autojunk=len(new) > 500).get_opcodes():
        for text_index, (start, end) in enumerate((bounds[:2], bounds[2:])):
            if operation != "equal" and start < end:
                spans[text_index].append((words[text_index][start].start(), words[text_index][end - 1].end()))
    return spans


class DiffSegment(NamedTuple):
    """A substring of an answer that is entirely changed, or entirely shared with the other answer."""

    is_changed: bool
    parts: list[tuple[str, bool]]
    """The segment's text as `(text, is_unsupported)` pairs."""


def split_diff_segments(
    text: str, changed: list[ClaimSpan], unsupported: list[ClaimSpan]
) -> list[DiffSegment]:
    return [
        DiffSegment(
            is_changed,
            [
                (text[part_start:part_end], is_unsupported)
                for part_start, part_end, is_unsupported in _split_range(start, end, unsupported)
            ],
        )
        for start, end, is_changed in _split_range(0, len(text), changed)
    ]


def _split_range(range_start: int, range_end: int, spans: list[ClaimSpan]) -> Iterator[tuple[int, int, bool]]:
    """Yield `(start, end, is_inside_span)` over the range. `spans` must be sorted and disjoint."""
    edges = [min(max(edge, range_start), range_end) for span in spans for edge in span]
    for index, (start, end) in enumerate(pairwise([range_start, *edges, range_end])):
        if start < end:
            yield start, end, index % 2 == 1
