"""Select, order and load the rows and cases that a user browses."""

from groundboard.decision.row_selection import (
    filter_by_transition,
    find_row_index,
    list_comparison_filters,
    list_variant_filters,
    sort_worst_first,
)
from groundboard.workflows.case_history import (
    FILTER_ALWAYS_FAILS,
    FILTER_MIXED_RESULTS,
    SORT_BY_FAILURES,
    SORT_BY_ID,
    SORT_BY_VARIANT,
    CaseAnswer,
    load_case_grid,
    load_case_history,
    load_grid_rows,
    select_grid_cases,
)
from groundboard.workflows.rows import build_adjudication_queue, find_doubtful_rows, find_labeled_rows
from groundboard.workflows.tables import build_score_table

__all__ = [
    "FILTER_ALWAYS_FAILS",
    "FILTER_MIXED_RESULTS",
    "SORT_BY_FAILURES",
    "SORT_BY_ID",
    "SORT_BY_VARIANT",
    "CaseAnswer",
    "build_adjudication_queue",
    "build_score_table",
    "filter_by_transition",
    "find_doubtful_rows",
    "find_labeled_rows",
    "find_row_index",
    "list_comparison_filters",
    "list_variant_filters",
    "load_case_grid",
    "load_case_history",
    "load_grid_rows",
    "select_grid_cases",
    "sort_worst_first",
]
