"""Verify an answer's claims against the answer and its chunks. Claims never change a score.

A claim and its quote are kept only as spans of those texts, so text that the judge invented cannot
appear as either.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import accumulate
from typing import Any

from groundboard.decision.row_details import RowDetail
from groundboard.model.chunks import Chunk, split_paragraphs

type ClaimSpan = tuple[int, int]

# A token is a number, a character of a script without spaces, a word, or non-Markdown punctuation.
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u2e80-\u9fff"
_TOKEN = re.compile(
    rf"\d+(?:[.,]\d+)*|[{_UNSPACED_SCRIPTS}]|(?:[^\W\d_{_UNSPACED_SCRIPTS}]|[\u0300-\u036f\u0900-\u0dff])+|[^\s*`_\0]"
)
_ASCII_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")
_EDGE_PUNCTUATION = frozenset(".,;:\"'。") | {"..."}


class ClaimSupport(StrEnum):
    """The judge's verdicts from worst to best, followed by the two results of word overlap."""

    CONTRADICTED = "contradicted"
    UNSUPPORTED = "unsupported"
    UNVERIFIED = "unverified"
    """The judge found it supported or contradicted, but its quote is not in the chunk that it cited."""
    SUPPORTED = "supported"
    NO_OVERLAP = "no_overlap"
    OVERLAP = "overlap"


@dataclass(frozen=True, kw_only=True)
class Claim:
    text: str
    span: ClaimSpan
    """The claim's span in the answer."""
    verdict: ClaimSupport
    chunk: int | None = None
    """The chunk number, from 1. It and `quote` are None unless the quote was found in that chunk."""
    quote: str | None = None
    quote_span: ClaimSpan | None = None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    row: RowDetail
    chunks: tuple[Chunk, ...]
    claims: tuple[Claim, ...]
    """In order of appearance in the answer."""
    judge: str | None
    """None if `claims` are sentences, each matched to its closest passage by word overlap."""
    invented_claim_count: int = 0
    """The number of the judge's claims that were omitted because they are not in the answer."""
    failure: str = ""
    """The reason that the judge returned no claims."""

    @property
    def invented_quote_count(self) -> int:
        return sum(claim.verdict == ClaimSupport.UNVERIFIED for claim in self.claims)


class _SearchableText:
    """A text that can be searched for a sequence of tokens, ignoring spacing, case and emphasis."""

    def __init__(self, text: str) -> None:
        matches = list(_TOKEN.finditer(text))
        tokens = [_normalize_token(match[0]) for match in matches]
        self._spans = [match.span() for match in matches]
        self._joined_tokens = _join_tokens(tokens)
        starts = accumulate((len(token) + 1 for token in tokens), initial=0)
        self._token_index_by_offset = {start: index for index, start in enumerate(starts)}
        self._search_offset = 0

    def find(self, phrase: str) -> ClaimSpan | None:
        """Return the span of `phrase`. Prefer one after the previous match, so that repeats are distinct."""
        tokens = list(map(_normalize_token, _TOKEN.findall(phrase)))
        # Judges often add a period or quotation marks to a phrase.
        word_indexes = [index for index, token in enumerate(tokens) if token not in _EDGE_PUNCTUATION]
        if not any(character.isalnum() for character in phrase) or not word_indexes:
            return None
        for words in (tokens, tokens[word_indexes[0] : word_indexes[-1] + 1]):
            joined_phrase = _join_tokens(words)
            for start in (self._search_offset, 0):
                if (offset := self._joined_tokens.find(joined_phrase, start)) >= 0:
                    first = self._token_index_by_offset[offset]
                    self._search_offset = offset + len(joined_phrase) - 1
                    return self._spans[first][0], self._spans[first + len(words) - 1][1]
        return None


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold().translate(_ASCII_PUNCTUATION)


def _join_tokens(tokens: Iterable[str]) -> str:
    return "\0".join(["", *tokens, ""])


def get_chunks(row: RowDetail) -> tuple[Chunk, ...]:
    return row.chunks or split_paragraphs(row.context)


def verify_claims(row: RowDetail, raw_claims: Sequence[Mapping[str, Any]], judge: str) -> Explanation:
    """Verify `raw_claims`, which each have the judge's `claim`, `verdict`, `chunk` and `quote`."""
    response, chunks = row.response or "", get_chunks(row)
    answer = _SearchableText(response)
    get_chunk_text = cache(lambda number: _SearchableText(chunks[number - 1].text))
    claims, invented_count = [], 0
    for raw_claim in raw_claims:
        verdict, chunk_number = ClaimSupport(raw_claim["verdict"]), raw_claim["chunk"]
        if (span := answer.find(raw_claim["claim"])) is None:
            invented_count += 1
        elif verdict == ClaimSupport.UNSUPPORTED:
            claims.append(_build_claim(response, span, verdict))
        elif 1 <= chunk_number <= len(chunks) and (
            quote_span := get_chunk_text(chunk_number).find(raw_claim["quote"])
        ):
            claims.append(
                _build_claim(response, span, verdict, chunk_number, chunks[chunk_number - 1], quote_span)
            )
        else:
            claims.append(_build_claim(response, span, ClaimSupport.UNVERIFIED))
    sorted_claims = tuple(sorted(dict.fromkeys(claims), key=lambda claim: claim.span))
    return Explanation(
        row=row, chunks=chunks, claims=sorted_claims, judge=judge, invented_claim_count=invented_count
    )


def explain_by_overlap(row: RowDetail, failure: str = "") -> Explanation:
    from groundboard.screen.passages import find_closest_passages  # The screen is slow to load.

    response, chunks = row.response or "", get_chunks(row)
    claims = tuple(
        _build_claim(response, sentence, ClaimSupport.NO_OVERLAP)
        if chunk_index is None
        else _build_claim(
            response, sentence, ClaimSupport.OVERLAP, chunk_index + 1, chunks[chunk_index], passage
        )
        for sentence, chunk_index, passage in find_closest_passages(
            response, [chunk.text for chunk in chunks]
        )
    )
    return Explanation(row=row, chunks=chunks, claims=claims, judge=None, failure=failure)


def _build_claim(
    response: str,
    span: ClaimSpan,
    verdict: ClaimSupport,
    chunk_number: int | None = None,
    chunk: Chunk | None = None,
    quote_span: ClaimSpan | None = None,
) -> Claim:
    quote = chunk.text[slice(*quote_span)] if chunk and quote_span else None
    return Claim(
        text=response[slice(*span)],
        span=span,
        verdict=verdict,
        chunk=chunk_number,
        quote=quote,
        quote_span=quote_span,
    )
