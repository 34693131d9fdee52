"""The `recheck` command."""

from typing import Annotated, Literal

import typer
from typer import Option

from groundboard.cli.options import (
    EXIT_INCOMPLETE,
    BaselineArgument,
    BudgetOption,
    CandidateArgument,
    CommonOptions,
    DryRunOption,
    JudgeFlags,
    SetupOption,
)


def recheck_moved_rows(
    judge: JudgeFlags,
    common: CommonOptions,
    baseline: BaselineArgument,
    candidate: CandidateArgument,
    metric: Annotated[
        Literal["groundedness", "groundedness_pro"], Option("--with", help="The evaluator that rechecks.")
    ] = "groundedness",
    noise_sample: Annotated[
        int | None,
        Option(min=0, help="Also rescore this many random answers, to measure noise. Default: 50."),
    ] = None,
    dry_run: DryRunOption = False,
    budget: BudgetOption = None,
    setup: SetupOption = None,
) -> None:
    """Score the moved rows again, to tell real moves from judge noise.

    It calls the original judge again, and a third time where two attempts differ. The majority decides.
    The judge options can name another judge, whose second opinion appears on the rows and changes no verdict.

    Example: groundboard recheck baseline cite-sources --dry-run
    """
    from groundboard.api import DEFAULT_NOISE_SAMPLE_SIZE
    from groundboard.cli.jobs import (
        build_run_record,
        print_estimate,
        print_run_summary,
        run_with_progress_bar,
    )
    from groundboard.cli.output import print_blocks, print_json, print_message
    from groundboard.model.formatting import format_count, format_list
    from groundboard.views.records import build_recheck_record
    from groundboard.views.verdicts import VerdictPanel

    project = common.open_project()
    sample_size = DEFAULT_NOISE_SAMPLE_SIZE if noise_sample is None else noise_sample
    before = project.compare(baseline, candidate, setup=setup)
    job = project.plan_recheck(before, metric=metric, noise_sample=sample_size, **judge.choice)
    if not common.json:
        noise = f", and {format_count(sample_size, 'random answer')} to measure noise" if sample_size else ""
        print_message(
            f"To recheck: {format_count(len(before.moved_rows), 'moved row')} in both variants{noise}."
        )
    if dry_run:
        print_estimate(project, job, as_json=common.json)
        return
    progress = run_with_progress_bar(project, job, budget)
    project.suite_name = job.suite  # Another command may have written to another suite meanwhile.
    after = project.compare(baseline, candidate, setup=setup)
    suite = project.select_comparison_suite(after)
    result, verdict = suite.load_recheck_summary(after), after.verdict
    if common.json:
        outcome = {"noise_sample": sample_size, "verdict": verdict.kind.value, "summary": verdict.summary}
        print_json(build_run_record(job, progress) | build_recheck_record(result) | outcome)
    else:
        print_run_summary(project, job, progress)
        print_message(f"\n{result.summary}", "bold")
        if len(result.unstable_rows):
            print_message(
                f"Not confirmed by the recheck, so review: {format_list(result.unstable_rows['id'], 30)}."
            )
        for line in result.detail_lines:
            print_message(line)
        print_blocks([VerdictPanel(verdict, suite.suggest_next_step(after))], leading_blank_line=True)
    if not progress.complete:
        raise typer.Exit(EXIT_INCOMPLETE)
