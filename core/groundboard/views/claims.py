"""Views of an answer's claims and its context's chunks. All quoted text is sliced from those two."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from groundboard.decision.claims import Claim, ClaimSpan, ClaimSupport, Explanation
from groundboard.model.chunks import Chunk
from groundboard.model.formatting import format_count
from groundboard.views.document import Block, Heading, Paragraph, Style, TableBlock, Text
from groundboard.views.records import JsonRecord

OVERLAP_NOTICE = "By word overlap, and not by a judge: the closest passage need not support its sentence."


class ClaimStyle(NamedTuple):
    label: str
    symbol: str
    tone: Style


CLAIM_STYLES = {
    ClaimSupport.CONTRADICTED: ClaimStyle("contradicted", "✕", "bad"),
    ClaimSupport.UNSUPPORTED: ClaimStyle("unsupported", "?", "caution"),
    ClaimSupport.UNVERIFIED: ClaimStyle("quote not found", "!", "plain"),
    ClaimSupport.SUPPORTED: ClaimStyle("supported", "✓", "good"),
    ClaimSupport.NO_OVERLAP: ClaimStyle("no word overlap", "∅", "caution"),
    ClaimSupport.OVERLAP: ClaimStyle("word overlap", "≈", "plain"),
}
_NO_QUOTE_REASONS = {
    ClaimSupport.UNSUPPORTED: "The judge found no chunk that supports or contradicts this claim.",
    ClaimSupport.UNVERIFIED: "The judge's quote is not in the chunk that it named, so its verdict is hidden.",
    ClaimSupport.NO_OVERLAP: "No passage shares a content word with this sentence.",
}


class ClaimSegment(NamedTuple):
    """A substring of an answer or chunk, with the number of the claim that covers it."""

    text: str
    number: int | None = None
    ending_claims: tuple[int, ...] = ()
    """The numbers of the claims that end here. Their symbols follow this segment."""


class ChunkView(NamedTuple):
    number: int
    chunk: Chunk
    segments: list[ClaimSegment]
    is_exclusive: bool
    """Whether the other variant did not retrieve this chunk."""


def build_chunk_views(
    chunks: Sequence[Chunk],
    other_chunks: Sequence[Chunk] | None,
    claims: Sequence[Claim] = (),
    selected_claim: int | None = None,
) -> list[ChunkView]:
    """Split each of `chunks` at the quotes of `claims`. `other_chunks` are the other variant's, if any."""
    shared_texts = {chunk.text for chunk in (chunks if other_chunks is None else other_chunks)}
    views = []
    for number, chunk in enumerate(chunks, 1):
        quotes = {
            claim_number: claim.quote_span
            for claim_number, claim in enumerate(claims, 1)
            if claim.chunk == number and claim.quote_span
        }
        # The title is rendered on its own line, so omit it from the text unless it is quoted.
        first_line, _, rest = chunk.text.partition("\n")
        start = len(chunk.text) - len(rest.lstrip()) if first_line.rstrip() == chunk.title != "" else 0
        start = 0 if any(quote_start < start for quote_start, _ in quotes.values()) else start
        segments = list(
            _split_segments(chunk.text, quotes, lambda claim_number: (claim_number != selected_claim,), start)
        )
        views.append(ChunkView(number, chunk, segments, chunk.text not in shared_texts))
    return views


def _split_segments(
    text: str, spans: Mapping[int, ClaimSpan], get_rank: Callable[[int], tuple[int, ...]], start: int = 0
) -> Iterator[ClaimSegment]:
    """Split `text` from `start` at the edges of `spans`. Where spans overlap, the lowest rank wins."""
    edges = sorted({start, len(text), *(edge for span in spans.values() for edge in span)})
    for segment_start, segment_end in pairwise(edges):
        covering = [
            number for number, span in spans.items() if span[0] <= segment_start and segment_end <= span[1]
        ]
        ending_claims = tuple(number for number in covering if spans[number][1] == segment_end)
        yield ClaimSegment(
            text[segment_start:segment_end].replace("\r\n", "\n"),
            min(covering, key=get_rank, default=None),
            ending_claims,
        )


@dataclass(frozen=True)
class ExplainedAnswer:
    """One variant's answer with its claims, for the templates. Claims are numbered from 1."""

    explanation: Explanation
    other_chunks: Sequence[Chunk] | None
    selected_claim: int | None
    build_url: Callable[[int], str | None]
    """A function from a claim's number to the URL that selects it."""

    def get_style(self, number: int) -> ClaimStyle:
        return CLAIM_STYLES[self.explanation.claims[number - 1].verdict]

    @property
    def segments(self) -> list[ClaimSegment]:
        claims, worst_first = self.explanation.claims, list(ClaimSupport)
        spans = {number: claim.span for number, claim in enumerate(claims, 1)}

        def get_rank(number: int) -> tuple[int, int]:
            return number != self.selected_claim, worst_first.index(claims[number - 1].verdict)

        return list(_split_segments(self.explanation.row.response or "", spans, get_rank))

    @property
    def chunks(self) -> list[ChunkView]:
        return build_chunk_views(
            self.explanation.chunks, self.other_chunks, self.explanation.claims, self.selected_claim
        )

    @property
    def counts(self) -> list[tuple[ClaimStyle, int]]:
        verdicts = [claim.verdict for claim in self.explanation.claims]
        return [
            (style, verdicts.count(verdict)) for verdict, style in CLAIM_STYLES.items() if verdict in verdicts
        ]

    @property
    def notes(self) -> list[str]:
        """The explanation's notes, and the reason why the selected claim has no quote."""
        verdict = self.explanation.claims[self.selected_claim - 1].verdict if self.selected_claim else None
        return [
            *_build_notes(self.explanation),
            *([_NO_QUOTE_REASONS[verdict]] if verdict in _NO_QUOTE_REASONS else []),
        ]


def build_explained_answers(
    explanations: Sequence[Explanation], selected_claim: str | None, build_url: Callable[[str], str | None]
) -> list[ExplainedAnswer]:
    """Build a view of each explanation. `selected_claim` is ANSWER.CLAIM: "2.1" is answer 2, claim 1."""

    def build_answer(answer_number: int, explanation: Explanation) -> ExplainedAnswer:
        numbers = {f"{answer_number}.{number}": number for number in range(1, len(explanation.claims) + 1)}
        other_chunks = explanations[2 - answer_number].chunks if len(explanations) == 2 else None
        return ExplainedAnswer(
            explanation,
            other_chunks,
            numbers.get(selected_claim or ""),
            lambda number: build_url(f"{answer_number}.{number}"),
        )

    return [build_answer(number, explanation) for number, explanation in enumerate(explanations, 1)]


def _build_notes(explanation: Explanation) -> list[str]:
    if not (explanation.row.response or "").strip():
        return ["There is no answer, and so no claim."]
    if explanation.judge is None:
        failure = [f"The judge gave no claims: {explanation.failure}"] if explanation.failure else []
        return [*failure, OVERLAP_NOTICE]
    notes = [f"Claims by {explanation.judge}. They alter no score."]
    if explanation.invented_claim_count:
        notes.append(
            f"Left out: {format_count(explanation.invented_claim_count, 'claim')} not found in the answer."
        )
    elif not explanation.claims:
        notes.append("It found no claim in this answer.")
    return notes


def build_explanation_view(explanation: Explanation) -> Iterator[Block]:
    row = explanation.row
    yield Heading(f"{row.id}#{row.sample}" if row.sample else row.id, 3, note=row.bucket.label)
    headers = ["Claim", "Verdict", "Chunk", "Quote"]
    if explanation.judge is None:
        headers = ["Sentence", "Match", "Chunk", "Closest passage"]
    rows: list[list[str | Text]] = [
        [
            claim.text,
            Text(CLAIM_STYLES[claim.verdict].label, CLAIM_STYLES[claim.verdict].tone),
            f"{claim.chunk or ''} {_get_chunk_title(explanation, claim) or ''}".strip(),
            claim.quote or "",
        ]
        for claim in explanation.claims
    ]
    if rows:
        yield TableBlock("Claims", headers, rows)
    yield Paragraph.from_lines(*_build_notes(explanation), style="muted")


def _get_chunk_title(explanation: Explanation, claim: Claim) -> str | None:
    return (explanation.chunks[claim.chunk - 1].title or None) if claim.chunk else None


def build_explanation_record(explanation: Explanation) -> JsonRecord:
    row = explanation.row
    return {
        "variant": row.variant,
        "id": row.id,
        "sample": row.sample or None,
        "method": "word_overlap" if explanation.judge is None else "judge",
        "judge": explanation.judge,
        "failure": explanation.failure or None,
        "invented_claims": explanation.invented_claim_count,
        "invented_quotes": explanation.invented_quote_count,
        "claims": [
            {
                "claim": claim.text,
                "start": claim.span[0],
                "end": claim.span[1],
                "verdict": claim.verdict.value,
                "chunk": claim.chunk,
                "title": _get_chunk_title(explanation, claim),
                "quote": claim.quote,
            }
            for claim in explanation.claims
        ],
    }
