"""The report as a single file: Markdown, or HTML that needs no script, font or image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

from markupsafe import Markup

from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.model.buckets import Bucket
from groundboard.views.comparison import build_report_view, format_title
from groundboard.views.document import BasicBlock, Heading, Panel, TableBlock
from groundboard.views.html import read_stylesheet, render_html, templates
from groundboard.views.markdown import render_markdown
from groundboard.views.matrix import render_matrix
from groundboard.workflows.report import FileReport

if TYPE_CHECKING:
    from groundboard.views.charts import ChartSpec

_BAR_WIDTH = 20


@dataclass(frozen=True)
class _ChartsPanel(Panel):
    comparison: Comparison
    charts: Sequence[ChartSpec]

    @override
    def render_html(self) -> Markup:
        matrix = render_matrix(self.comparison.count_transitions(self.comparison.rows), lambda cell: None)
        return templates.render_macro("report.html", "render_charts", self.charts, matrix)

    @override
    def to_basic_blocks(self) -> list[BasicBlock]:
        return []


def render_html_report(report: FileReport, charts: Sequence[ChartSpec]) -> str:
    comparison = report.details.comparison
    body = render_html(build_report_view(report, [_ChartsPanel(comparison, charts)]))
    return templates.render_macro(
        "report.html", "render_page", format_title(comparison), body, read_stylesheet()
    )


def render_markdown_report(report: FileReport) -> str:
    """Render `report` as Markdown, with a table of text bars instead of charts."""
    comparison = report.details.comparison
    variants = comparison.baseline, comparison.candidate
    rows = [
        [bucket.label, *(_format_bar(variant, bucket) for variant in variants)]
        for bucket in Bucket
        if any(variant.totals.buckets[bucket] for variant in variants)
    ]
    bars = TableBlock("Buckets", ["Bucket", *(variant.name for variant in variants)], rows)
    return render_markdown(build_report_view(report, [Heading("Buckets"), bars]))


def _format_bar(variant: ScoredVariant, bucket: Bucket) -> str:
    count = variant.totals.buckets[bucket]
    return f"{'█' * round(_BAR_WIDTH * count / len(variant.answers))} {count:,}"
