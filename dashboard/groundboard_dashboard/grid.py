"""The grid of cases by variants. Only the visible page of cases is read and sent."""

from groundboard.api import Suite
from groundboard.api.rows import (
    FILTER_ALWAYS_FAILS,
    FILTER_MIXED_RESULTS,
    SORT_BY_FAILURES,
    SORT_BY_ID,
    SORT_BY_VARIANT,
    load_case_grid,
    load_grid_rows,
    select_grid_cases,
)
from groundboard.views.rows import extract_question
from groundboard_dashboard import browser, ui, view
from groundboard_dashboard.actions import guard_fragment
from groundboard_dashboard.notes import build_case_url

CASES_PER_PAGE = 25
_FILTER_DESCRIPTIONS = {
    FILTER_ALWAYS_FAILS: (
        "No variant answers these. Suspect the case, its reference or retrieval before the prompt."
    ),
    FILTER_MIXED_RESULTS: "Some answers to these fail and some do not, between variants or between samples.",
}


@guard_fragment
def render_grid(suite: Suite) -> None:
    grid = load_case_grid(suite)
    titles = {
        "all": f"All ({grid.case_count:,})",
        FILTER_ALWAYS_FAILS: f"Every variant fails ({grid.always_fails.sum():,})",
        FILTER_MIXED_RESULTS: f"Flips ({grid.has_mixed_results.sum():,})",
    }
    columns = {SORT_BY_ID: "Case", SORT_BY_FAILURES: "Fails in"} | {
        SORT_BY_VARIANT + variant.name: variant.name for variant in grid.variants
    }
    case_filter = view.get_choice("cases", titles) or "all"
    sort = view.get_choice("order", [*columns, *(f"-{key}" for key in columns)]) or SORT_BY_FAILURES
    with ui.create_control_row():
        view.render_pills("Cases", "cases", titles, case_filter)
        category, search_text = browser.select_filters(
            max(grid.variants, key=lambda variant: len(variant.answers))
        )
    browser.render_ignored_filters(category=category)
    cases = select_grid_cases(
        suite, case_filter=case_filter, sort=sort, category=category, phrase=search_text
    )
    if not len(cases):
        ui.render_notice("No case in this view", "Choose All, or clear the filters.")
        return
    # The `row` parameter, which a filter change clears, holds the 1-based index of the first case.
    requested = view.get_param("row") or ""
    start = (
        int(requested) - 1
        if requested.isdecimal() and len(requested) < 10 and 0 < int(requested) <= len(cases)
        else 0
    )
    rows = load_grid_rows(suite, cases[start : start + CASES_PER_PAGE])
    end = start + len(rows)

    def build_header(key: str) -> tuple[str, str, str | None]:
        order = None
        if key == sort.removeprefix("-"):
            order = "ascending" if (key == sort) == (key == SORT_BY_ID) else "descending"
        return columns[key], view.build_current_url(order=f"-{key}" if sort == key else key, row=None), order

    html = ui.load_macros("cases").render_grid(
        list(map(build_header, columns)),
        [(build_case_url(row.id), extract_question(row.query), row) for row in rows],
        _FILTER_DESCRIPTIONS.get(case_filter, "An answer fails when it is ungrounded or a non-answer."),
        f"Cases {start + 1:,} to {end:,} of {len(cases):,}",
        view.build_current_url(row=str(max(start - CASES_PER_PAGE, 0) + 1)) if start else None,
        view.build_current_url(row=str(end + 1)) if end < len(cases) else None,
    )
    with ui.create_detail_pane():
        ui.render_linked_html(html, key="grid")
