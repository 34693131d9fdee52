"""The `explain` command."""

from typing import Annotated

import typer
from typer import Argument

from groundboard.cli.options import (
    EXIT_INCOMPLETE,
    BudgetOption,
    CommonOptions,
    DryRunOption,
    JudgeFlags,
    RetryFailedOption,
    SetupOption,
)


def explain_answers(
    judge: JudgeFlags,
    common: CommonOptions,
    variant: Annotated[str, Argument(help="The variant whose answers to explain.")],
    ids: Annotated[list[str], Argument(help="The cases. ID#2 is a case's second sample.")],
    retry_failed: RetryFailedOption = False,
    dry_run: DryRunOption = False,
    budget: BudgetOption = None,
    setup: SetupOption = None,
) -> None:
    """Split answers into claims, each with its verdict, chunk and quote.

    It takes one cached judge call an answer, and alters no score. With no judge, each sentence gets its
    closest passage by word overlap.

    Example: groundboard explain baseline case-001 case-002
    """
    from groundboard.api import load_explanations, load_rows_by_id, plan_explain
    from groundboard.cli.jobs import (
        build_run_record,
        print_estimate,
        print_run_summary,
        run_with_progress_bar,
    )
    from groundboard.cli.output import print_blocks, print_json, print_message
    from groundboard.views.claims import build_explanation_record, build_explanation_view

    project = common.open_project()
    suite = project.select_suite([variant], setup=setup)
    rows = load_rows_by_id(suite, suite.variants[0], ids)
    job = plan_explain(suite, rows, retry_failed=retry_failed, **judge.choice)
    if dry_run:
        if job:
            print_estimate(project, job, as_json=common.json)
        elif common.json:
            print_json({"suite": suite.name, "dry_run": True, "calls": 0})
        else:
            print_message("Would make no call: no judge is set up.")
        return
    progress = job and run_with_progress_bar(project, job, budget)
    explanations = load_explanations(suite, rows, job)
    if common.json:
        record = build_run_record(job, progress) if job and progress else {"suite": suite.name, "calls": 0}
        print_json(record | {"answers": list(map(build_explanation_record, explanations))})
    else:
        if job and progress:
            print_run_summary(project, job, progress)
        print_blocks(
            (block for explanation in explanations for block in build_explanation_view(explanation)),
            leading_blank_line=bool(job),
        )
    if progress and not progress.complete:
        raise typer.Exit(EXIT_INCOMPLETE)
