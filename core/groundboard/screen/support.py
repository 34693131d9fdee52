"""Find which of a text's content words and numbers a source contains."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from groundboard.screen.markup import mask_markup
from groundboard.screen.numbers import collect_number_values, find_numbers
from groundboard.screen.refusal import is_refusal
from groundboard.screen.words import WORD, extract_stems, get_content_stem

_SENTENCE_END = re.compile(r"[.!?](?=\s)|\n")


class CheckedTerm(NamedTuple):
    """A content word or a number, and whether the source contains it."""

    start: int
    end: int
    sentence_index: int
    is_number: bool
    is_supported: bool


def check_terms(text: str, source: str, query: str = "") -> list[CheckedTerm]:
    """Return the terms of `text` in order, omitting unsupported ones that only repeat `query`."""
    source_vocabulary, query_vocabulary = _build_vocabulary(source), _build_vocabulary(query)
    text = mask_markup(text)
    sentence_ends = _find_sentence_ends(text)
    terms = []
    for start, end, is_number, values in sorted(
        _iter_candidate_terms(text), key=lambda candidate: candidate[0]
    ):
        is_supported = not source_vocabulary.isdisjoint(values)
        if is_supported or query_vocabulary.isdisjoint(values):
            terms.append(CheckedTerm(start, end, bisect_right(sentence_ends, start), is_number, is_supported))
    return terms


def check_claims(response: str, context: str, query: str = "") -> list[CheckedTerm]:
    """Return the terms of `response`, omitting sentences that are refusals."""
    if is_refusal(response):
        return []
    boundaries = [0, *_find_sentence_ends(response), len(response)]
    sentences = (response[start:end] for start, end in pairwise(boundaries))
    return check_terms(
        "".join(" " * len(text) if is_refusal(text) else text for text in sentences), context, query
    )


def unsupported_spans(response: str, context: str, query: str = "") -> list[tuple[int, int]]:
    """Return the sorted, disjoint spans of the content words and numbers that `context` lacks."""
    return [
        (term.start, term.end) for term in check_claims(response, context, query) if not term.is_supported
    ]


def unsupported_figures(response: str, context: str) -> list[str]:
    """Return each number, price, percentage and date of `response` that `context` lacks, once, as written."""
    unsupported_terms = (
        term for term in check_terms(response, context) if term.is_number and not term.is_supported
    )
    return list(dict.fromkeys(response[term.start : term.end] for term in unsupported_terms))


# Variants share their contexts, and parsing one costs far more than checking an answer against it.
@lru_cache(maxsize=256)
def _build_vocabulary(source: str) -> frozenset[Hashable]:
    return frozenset(collect_number_values(source) | extract_stems(source))


def _find_sentence_ends(text: str) -> list[int]:
    return [match.end() for match in _SENTENCE_END.finditer(text)]


def _iter_candidate_terms(text: str) -> Iterator[tuple[int, int, bool, tuple[Hashable, ...]]]:
    number_mask = bytearray(len(text))
    for start, end, values, _ in find_numbers(text):
        if values:
            number_mask[start:end] = b"\1" * (end - start)
            yield start, end, True, values
    for match in WORD.finditer(text):
        if (stem := get_content_stem(match[0])) and number_mask.find(1, *match.span()) < 0:
            yield *match.span(), False, (stem,)
