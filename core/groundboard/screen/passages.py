"""Match each sentence of an answer to the context sentence that shares most of its words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from groundboard.screen.words import extract_stems

type TextSpan = tuple[int, int]

# A period after a single digit or letter marks a list number or an initial, not a sentence end.
_SENTENCE = re.compile(r"\S.*?(?:(?<!\b\w)[.!?](?=\s)|[。！？]|$)", re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_UNSPACED_SCRIPT_BIGRAM = re.compile(r"(?=([\u0e00-\u0eff\u3040-\u9fff]{2}))")
_MAX_SENTENCES_PER_TERM = 500
"""A more common term does not distinguish sentences, and counting it would take quadratic time."""


class PassageMatch(NamedTuple):
    sentence: TextSpan
    chunk_index: int | None
    """None if no chunk has any of the sentence's words."""
    passage: TextSpan | None


def find_closest_passages(response: str, chunks: Sequence[str]) -> list[PassageMatch]:
    """Return the best passage for each sentence of `response`. Rarer words have more weight."""
    passages = [
        (chunk_index, span) for chunk_index, text in enumerate(chunks) for span in _iter_sentence_spans(text)
    ]
    passages_by_term = defaultdict(list)
    for index, (chunk_index, (start, end)) in enumerate(passages):
        for term in _extract_terms(chunks[chunk_index][start:end]):
            passages_by_term[term].append(index)
    matches = []
    for start, end in _iter_sentence_spans(response):
        if not (terms := _extract_terms(response[start:end])):
            continue
        overlap_scores: Counter[int] = Counter()
        for indexes in (passages_by_term.get(term, []) for term in terms):
            if 0 < len(indexes) <= _MAX_SENTENCES_PER_TERM:
                overlap_scores.update(dict.fromkeys(indexes, 1000 + 1000 // len(indexes)))
        best_index = min(overlap_scores, key=lambda index: (-overlap_scores[index], index), default=None)
        matches.append(
            PassageMatch((start, end), *((None, None) if best_index is None else passages[best_index]))
        )
    return matches


def _iter_sentence_spans(text: str) -> Iterator[TextSpan]:
    return (match.span() for match in _SENTENCE.finditer(text))


def _extract_terms(text: str) -> set[str]:
    return {*extract_stems(text), *_NUMBER.findall(text), *_UNSPACED_SCRIPT_BIGRAM.findall(text)} - {""}
