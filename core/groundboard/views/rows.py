"""The view of one case, with one variant's answer or two side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

from markupsafe import Markup

from groundboard.decision.claims import get_chunks
from groundboard.decision.row_details import AttemptDetail, MetricDetail, MovedRow, RowDetail
from groundboard.model.estimates import format_score
from groundboard.model.formatting import format_count
from groundboard.model.metrics import DECLINES, GROUNDEDNESS, HEADLINE_METRICS
from groundboard.model.turns import parse_turns
from groundboard.screen import unsupported_spans
from groundboard.views.claims import ChunkView, ExplainedAnswer, build_chunk_views
from groundboard.views.diff import DiffSegment, find_changed_spans, split_diff_segments
from groundboard.views.document import BasicBlock, Heading, Panel, Paragraph, TableBlock, Text
from groundboard.views.html import templates


class ScoreView(NamedTuple):
    """The formatted result of one metric, or one recheck attempt, for an answer."""

    label: str
    value: str
    reason: str
    parts: str = ""
    is_too_short: bool = False
    raw_reply: str | None = None

    @property
    def is_boolean(self) -> bool:
        return self.value in ("yes", "no")


class Passage(NamedTuple):
    variant: str
    """Empty if both variants have the same text."""
    text: str


def extract_question(query: str) -> str:
    return parse_turns(query)[-1].text.strip()


def _normalize_newlines(text: str) -> str:
    """Replace CRLF with LF. If markup split the pair, the CR would render as an extra line."""
    return text.replace("\r\n", "\n")


@dataclass(frozen=True)
class RowPanel(Panel):
    answers: Sequence[RowDetail]
    move: MovedRow | None = None
    blind: bool = False
    """Whether to hide everything that reveals the judge's or the screen's result."""
    explained: Sequence[ExplainedAnswer] = ()
    """One for each answer, to render claims instead of the word diff."""

    @property
    def case(self) -> RowDetail:
        return self.answers[-1]

    @property
    def flags(self) -> list[Text]:
        flags = [Text(self.case.category)] if self.case.category else []
        if not self.case.answerable:
            flags.append(Text("unanswerable"))
        if len(self.get_passages("context")) > 1:
            flags.append(Text("context changed", "caution"))
        if self.move and self.move.recheck == "unstable":
            before, after = self.move.final_buckets
            flags.append(Text(f"after a recheck, counted as {before.label} to {after.label}", "caution"))
        elif self.move and self.move.recheck:
            flags.append(Text("confirmed by a recheck"))
        return flags

    def get_passages(self, field: str) -> list[Passage]:
        """Return `field` ("query" or "context") once, or for each answer if the values differ."""
        passages = [
            Passage(answer.variant, _normalize_newlines(getattr(answer, field))) for answer in self.answers
        ]
        return passages if passages[0].text != passages[-1].text else [Passage("", passages[-1].text)]

    def build_contexts(self) -> list[tuple[Passage, list[ChunkView]]]:
        """Return each context with its chunks, which are empty unless either answer has chunks."""
        passages = self.get_passages("context")
        if not any(answer.chunks for answer in self.answers):
            return [(passage, []) for passage in passages]
        if len(passages) == 1:
            return [(passages[0], build_chunk_views(self.case.chunks or self.answers[0].chunks, None))]
        before, after = map(get_chunks, self.answers)
        return [
            (passages[0], build_chunk_views(before, after)),
            (passages[1], build_chunk_views(after, before)),
        ]

    def split_responses(self) -> list[list[DiffSegment]]:
        texts = [_normalize_newlines(answer.response or "") for answer in self.answers]
        changes = find_changed_spans(*texts) if len(texts) == 2 else [[]]
        return [
            split_diff_segments(
                text,
                changed,
                unsupported_spans(text, answer.context, answer.query)
                if answer.context and not self.blind
                else [],
            )
            for answer, text, changed in zip(self.answers, texts, changes, strict=True)
        ]

    @override
    def render_html(self) -> Markup:
        return templates.render(
            "row.html",
            row=self,
            parse_turns=parse_turns,
            normalize_newlines=_normalize_newlines,
            format_fields=_format_fields,
            build_headline_scores=_build_headline_scores,
            secondary_scores=[_build_secondary_scores(answer) for answer in self.answers],
        )

    @override
    def to_basic_blocks(self) -> Iterator[BasicBlock]:
        summary = format_move(self.move) if self.move else self.case.bucket.label
        yield Heading(f"{self.case.id}: {summary}", 3)
        yield Paragraph.from_lines(" · ".join(flag.text for flag in self.flags))
        yield Paragraph(
            [Text(turn.text, prefix=turn.speaker or "Query") for turn in parse_turns(self.case.query)]
        )
        columns = [
            {"answer": answer.response or ""}
            | {score.label: f"{score.value}: {score.reason}" for score in _build_headline_scores(answer)}
            for answer in self.answers
        ]
        labels = dict.fromkeys(label for column in columns for label in column)
        rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
        yield TableBlock("Answers", ["", *map(_format_answer_title, self.answers)], rows)


def render_row(answers: Sequence[RowDetail], *, move: MovedRow | None = None, blind: bool = False) -> Markup:
    return RowPanel(answers, move, blind).render_html()


def format_move(move: MovedRow) -> str:
    return move.sample_change or " to ".join(answer.bucket.label for answer in move.rows)


def build_other_samples_table(move: MovedRow) -> TableBlock | None:
    """Return a table of the answers of `move` other than the two that illustrate it, or None."""
    visible = {(answer.variant, answer.row) for answer in move.rows}
    rows = [
        [
            _format_answer_title(answer),
            answer.bucket.label,
            answer.response or "",
            answer.metric_details[GROUNDEDNESS].reason,
        ]
        for samples in move.samples
        for answer in samples
        if (answer.variant, answer.row) not in visible
    ]
    headers = ["Sample", "Bucket", "Answer", "Reason"]
    return (
        TableBlock(format_count(len(rows), "other sample"), headers, rows, is_collapsed=True)
        if rows
        else None
    )


def _format_answer_title(answer: RowDetail) -> str:
    return f"{answer.variant}, sample {answer.sample}" if answer.sample else answer.variant


def _format_fields(fields: Mapping[str, object]) -> str:
    return _normalize_newlines("\n".join(f"{key}: {value}" for key, value in fields.items()))


def _build_headline_scores(answer: RowDetail) -> list[ScoreView]:
    # Omit a negative refusal result, unless there is a recheck attempt to compare it with.
    is_rechecked = any(attempt.metric == DECLINES for attempt in answer.attempts)
    scores = [
        _build_score(result, " (screen)" if answer.by_screen else "")
        for result in answer.metric_details.values()
        if result.metric in HEADLINE_METRICS
        and (result.metric != DECLINES or result.score != 0 or is_rechecked)
    ]
    return [*scores, *map(_build_attempt_score, answer.attempts)]


def _build_secondary_scores(answer: RowDetail) -> list[ScoreView]:
    return [
        _build_score(result)
        for result in answer.metric_details.values()
        if result.metric not in HEADLINE_METRICS
    ]


def _format_metric_name(metric: str) -> str:
    return "refusal" if metric == DECLINES else metric.replace("_", " ")


def _format_score_value(metric: str, score: float | None) -> str:
    return ("yes" if score else "no") if metric == DECLINES and score is not None else format_score(score)


def _build_score(result: MetricDetail, label_suffix: str = "") -> ScoreView:
    parts = ", ".join(f"{part} {format_score(value)}" for part, value in result.parts.items())
    return ScoreView(
        label=_format_metric_name(result.metric) + label_suffix,
        value=_format_score_value(result.metric, result.score),
        reason=_normalize_newlines(result.reason) or parts,
        parts=parts if result.reason else "",
        is_too_short=result.is_too_short,
        raw_reply=result.raw_reply and _normalize_newlines(result.raw_reply),
    )


def _build_attempt_score(attempt: AttemptDetail) -> ScoreView:
    origin = (
        f"second opinion of {attempt.other_judge}" if attempt.other_judge else f"attempt {attempt.number}"
    )
    label = f"{_format_metric_name(attempt.metric)}, {origin}"
    return ScoreView(
        label, _format_score_value(attempt.metric, attempt.score), _normalize_newlines(attempt.reason)
    )
