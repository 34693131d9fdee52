"""The `board`, `compare` and `report` commands."""

from pathlib import Path
from typing import Annotated

from typer import Option

from groundboard.cli.options import (
    BaselineArgument,
    ByOption,
    CandidateArgument,
    CommonOptions,
    ForceOption,
    SetupOption,
    WhereOption,
    parse_where_filter,
)


def show_board(
    common: CommonOptions,
    baseline: Annotated[str | None, Option(help="Compare with this variant. Default: the team's.")] = None,
    setup: SetupOption = None,
    where: WhereOption = None,
    by: ByOption = None,
) -> None:
    """Show every variant's three numbers, verdict and warnings.

    Example: groundboard board --baseline strict-prompt
    """
    from groundboard.api import compute_secondary_results
    from groundboard.cli.output import print_blocks, print_json
    from groundboard.views.records import build_board_record
    from groundboard.views.scoreboard import build_board_view
    from groundboard.views.slices import build_variant_slice_records, build_variant_slices_view

    suite = common.open_project().select_suite(setup=setup, where=parse_where_filter(where))
    scoreboard = suite.load_scoreboard(baseline)
    warnings = suite.attach_call_counts(suite.list_warnings(baseline))
    slices = suite.load_variant_slices(baseline, by) if by else []
    if common.json:
        record = build_board_record(scoreboard, warnings)
        print_json(record | ({"slices": build_variant_slice_records(slices)} if by else {}))
    else:
        secondary_results = compute_secondary_results(scoreboard.baseline, scoreboard.comparisons)
        blocks = build_board_view(scoreboard, warnings, secondary_results)
        print_blocks([*blocks, *(build_variant_slices_view(by, slices) if by else ())])


def show_comparison(
    common: CommonOptions,
    baseline: BaselineArgument,
    candidate: CandidateArgument,
    setup: SetupOption = None,
    where: WhereOption = None,
    by: ByOption = None,
) -> None:
    """Report whether a change is a fix, a trade or a regression, and which rows moved.

    Example: groundboard compare baseline cite-sources
    """
    from groundboard.cli.output import print_blocks, print_json
    from groundboard.views.comparison import build_comparison_view
    from groundboard.views.records import build_comparison_record
    from groundboard.views.slices import build_slice_records, build_slices_view

    suite = common.open_project().select_suite(
        [baseline, candidate], setup=setup, where=parse_where_filter(where)
    )
    comparison = suite.load_comparison(baseline, candidate)
    slices = suite.compare_slices(comparison, by) if by else []
    if common.json:
        record = build_comparison_record(
            suite.load_verdict_details(comparison), suite.build_moved_table(comparison)
        )
        print_json(record | ({"slices": build_slice_records(slices)} if by else {}))
    else:
        blocks = build_comparison_view(suite.load_comparison_report(comparison))
        print_blocks([*blocks, *(build_slices_view(by, slices) if by else ())])


def write_report(
    common: CommonOptions,
    baseline: BaselineArgument,
    candidate: CandidateArgument,
    out: Annotated[Path, Option(help="A file ending in .html or .md.")],
    setup: SetupOption = None,
    force: ForceOption = False,
) -> None:
    """Write a comparison as one file that opens offline.

    Example: groundboard report baseline cite-sources --out cite-sources.html
    """
    from groundboard.cli.output import print_json, print_message

    comparison = common.open_project().report(baseline, candidate, out, setup=setup, overwrite=force)
    suite_name, verdict = comparison.baseline.revision.suite, comparison.verdict
    if common.json:
        print_json(
            {"file": str(out), "suite": suite_name, "verdict": verdict.kind.value, "summary": verdict.summary}
        )
    else:
        print_message(f"Wrote {out}, for suite {suite_name}. {verdict.label.capitalize()}: {verdict.summary}")
