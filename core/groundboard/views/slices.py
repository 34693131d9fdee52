"""Verdicts and totals grouped by the values of a field, as blocks and as records."""

from collections.abc import Iterable, Iterator, Mapping

from groundboard.decision.filtering import format_filter
from groundboard.decision.slices import SliceVerdict
from groundboard.model import estimates
from groundboard.views.colors import VERDICT_TONES
from groundboard.views.document import Block, Heading, Paragraph, TableBlock, Text
from groundboard.views.records import JsonRecord, get_point_estimate
from groundboard.workflows.board import VariantSlice

CORRECTION_NOTICE = (
    "Each slice's verdict is corrected for the number of slices, so it takes a clearer change."
)


def build_filter_notice(where: Mapping[str, str]) -> Paragraph:
    return Paragraph.from_lines(f"Only the cases where {format_filter(where)}." if where else "")


def build_slice_records(slices: Iterable[SliceVerdict]) -> list[JsonRecord]:
    return [
        {"value": value, "verdict": verdict.kind.value, "summary": verdict.summary, "cases": case_count}
        for value, case_count, verdict in slices
    ]


def build_slices_view(field: str, slices: Iterable[SliceVerdict]) -> Iterator[Block]:
    rows: list[list[str | Text]] = [
        [value, f"{case_count:,}", Text(verdict.label, VERDICT_TONES[verdict.kind]), verdict.summary]
        for value, case_count, verdict in slices
    ]
    return _build_section(TableBlock(f"By {field}", [field, "Cases", "Verdict", ""], rows, right_aligned=[1]))


def build_variant_slice_records(slices: Iterable[VariantSlice]) -> list[JsonRecord]:
    return [
        {
            "value": value,
            "variant": variant.name,
            "cases": totals.case_count,
            "ungrounded_rate": get_point_estimate(totals.ungrounded_rate),
            "non_answer_rate": get_point_estimate(totals.non_answer_rate),
            "mean_completeness": get_point_estimate(totals.completeness),
            "verdict": verdict and verdict.kind.value,
            "summary": verdict and verdict.summary,
        }
        for value, variant, totals, verdict in slices
    ]


def build_variant_slices_view(field: str, slices: Iterable[VariantSlice]) -> Iterator[Block]:
    headers = [field, "Variant", "Cases", "Ungrounded", "Non-answers", "Completeness", "Verdict"]
    rows = [
        [
            value,
            variant.name,
            f"{totals.case_count:,}",
            *(
                estimates.format_percent(rate.value) if rate else estimates.MISSING_VALUE_TEXT
                for rate in (totals.ungrounded_rate, totals.non_answer_rate)
            ),
            estimates.format_score(get_point_estimate(totals.completeness)),
            verdict.label if verdict else "",
        ]
        for value, variant, totals, verdict in slices
    ]
    return _build_section(TableBlock(f"By {field}", headers, rows, right_aligned=range(2, 6)))


def _build_section(table: TableBlock) -> Iterator[Block]:
    yield Heading(table.label)
    yield table
    yield Paragraph.from_lines(CORRECTION_NOTICE, style="muted")
