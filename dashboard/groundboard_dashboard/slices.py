"""Slices of the cases: the banner for the view's `where`, and verdicts grouped by its `by` field."""

from collections.abc import Sequence

import streamlit as st

from groundboard.api import MAX_SLICES, Comparison, Scoreboard, ScoredVariant, Suite
from groundboard.views.slices import CORRECTION_NOTICE
from groundboard_dashboard import ui, view, workspace


def render_filter_banner() -> None:
    """Render the active filter from the URL alone, so that a nonexistent slice can be cleared too."""
    if not (where := view.get_param("where")):
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        field, _, value = where.partition("=")
        ui.render_html(
            ui.load_macros("slices").render_filter_banner(field, value, workspace.is_sliced_page()),
            classes="gb-wide",
        )
        st.button("Clear the slice", on_click=lambda: view.update_params(where=None))


def _build_moved_rows_url(comparison: Comparison, field: str, value: str) -> str:
    names = {"baseline": comparison.baseline.name, "candidate": comparison.candidate.name}
    return view.build_page_url("moved", where=f"{field}={value}", **names)


def render_standouts(suite: Suite, comparisons: Sequence[Comparison]) -> None:
    """Render the slices that stand out. Skipped within a slice, because a URL holds only one filter."""
    if suite.where:
        return
    standouts = [
        (
            comparison.candidate.name,
            standout,
            _build_moved_rows_url(comparison, standout.field, standout.value),
        )
        for comparison in comparisons
        if (standout := suite.load_outlier_slice(comparison))
    ]
    if standouts:
        ui.render_html(ui.load_macros("slices").render_standouts(standouts))


def render_slices(suite: Suite, board: Scoreboard) -> None:
    baseline, comparisons = board.baseline, board.comparisons
    filtered_fields = set(map(baseline.find_field, suite.where))
    fields = {
        name: name
        for name, values in suite.list_slice_fields().items()
        if len(values) <= MAX_SLICES and name not in filtered_fields
    }
    group_field = view.get_param("by")
    if not fields and not group_field:
        return
    with ui.create_control_row():
        st.subheader("Slices", anchor=False, width="stretch")
        view.render_selector(
            "Group by",
            "by",
            fields,
            view.get_choice("by", fields),
            optional=True,
            placeholder="Choose a field",
        )
    render_standouts(suite, comparisons)
    if group_field:
        _render_verdict_table(
            suite, baseline, comparisons, suite.resolve_group_field(group_field, baseline, *suite.variants)
        )


def _render_verdict_table(
    suite: Suite, baseline: ScoredVariant, comparisons: Sequence[Comparison], field: str
) -> None:
    variants = [baseline, *(comparison.candidate for comparison in comparisons)]
    with st.spinner("Comparing the slices…"):
        totals = [suite.compute_slice_totals(variant, field) for variant in variants]
        verdicts = [
            {case_slice.value: case_slice.verdict for case_slice in suite.compare_slices(comparison, field)}
            for comparison in comparisons
        ]

    def build_cells(value: str) -> list[tuple[object, object, str | None]]:
        """Return each variant's totals, verdict and URL for the slice `value`."""
        rows_url = view.build_page_url("rows", variant=baseline.name, where=f"{field}={value}")
        urls = [rows_url, *(_build_moved_rows_url(comparison, field, value) for comparison in comparisons)]
        return [
            (totals_by_value.get(value), verdicts_by_value.get(value), None if suite.where else url)
            for totals_by_value, verdicts_by_value, url in zip(totals, [{}, *verdicts], urls, strict=True)
        ]

    rows = [
        (value, build_cells(value))
        for value in sorted({value for totals_by_value in totals for value in totals_by_value})
    ]
    ui.render_html(
        ui.load_macros("slices").render_verdicts(field, [variant.name for variant in variants], rows)
    )
    ui.render_caption(CORRECTION_NOTICE)
