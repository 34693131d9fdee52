"""Terminal output for a job: its estimate, progress bar and summary."""

import time
from collections import Counter
from datetime import timedelta

import typer
from rich import progress as rich_progress

from groundboard.api import (
    ComparisonWarning,
    Groundboard,
    Job,
    JobSequence,
    Progress,
    Run,
    Suite,
    build_judge_flags,
)
from groundboard.cli.options import EXIT_INCOMPLETE
from groundboard.cli.output import create_console, print_blocks, print_json, print_message, print_table
from groundboard.model.estimates import SCREEN_WARNING
from groundboard.model.formatting import format_command, format_count, format_list, format_money
from groundboard.model.judge_setup import NO_JUDGE
from groundboard.views.records import JsonRecord, build_warning_record
from groundboard.views.runs import format_failure_counts, format_stop_status
from groundboard.views.terminal import sanitize_text
from groundboard.views.verdicts import build_warning_panels

_LOG_INTERVAL_SECONDS = 10
_FAILURE_TEXT = "could not be scored"
_PREVIOUS_FAILURE_TEXT = "failed in an earlier run"
_RETRY_HINT = "Add --retry-failed to `score` or `rescore` to try them again."


def execute_job(
    project: Groundboard, job: Job, *, dry_run: bool, budget: float | None, as_json: bool
) -> None:
    if not as_json:
        for description in job.column_summaries:
            print_message(f"Read {description}", "dim")
    if dry_run:
        print_estimate(project, job, as_json=as_json)
        return
    progress = run_with_progress_bar(project, job, budget)
    project.reader.refresh()
    suite = (
        project.copy_for_suite(job.suite).select_suite()
        if job.suite in project.reader.catalog.suites
        else None
    )
    warnings = suite.attach_call_counts(_find_version_warnings(project, suite, job)) if suite else []
    if as_json:
        print_json(build_run_record(job, progress) | {"warnings": list(map(build_warning_record, warnings))})
    else:
        print_run_summary(project, job, progress)
        print_blocks(build_warning_panels(warnings), leading_blank_line=True)
    if not progress.complete:
        raise typer.Exit(EXIT_INCOMPLETE)


def run_with_progress_bar(project: Groundboard, job: Job, budget: float | None = None) -> Progress:
    """Run `job` with a progress bar on a terminal, or with periodic progress lines in a log."""
    stderr = create_console(stderr=True)
    start_time = last_log_time = time.monotonic()
    last_line, logged_reasons = "", {""}
    columns = (
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
    )
    with rich_progress.Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal
    ) as display:
        task = display.add_task("starting", total=None)
        run = project.start_job(job, budget=budget)

        def update_display(progress: Progress) -> None:
            nonlocal last_log_time, last_line
            now, delay_reason = time.monotonic(), progress.delay_reason
            rate = display.tasks[task].speed or progress.done_count / (now - start_time)
            status = sanitize_text(_format_status(run, delay_reason, rate))
            completed_count = progress.done_count + progress.batch_answered_count
            display.update(task, total=progress.total_count, completed=completed_count, description=status)
            line = f"{completed_count:,}/{progress.total_count:,} {status}"
            # Log a new delay reason immediately. Ignore its numbers, such as the Retry-After value.
            reason_key = "".join(filter(str.isalpha, delay_reason))
            is_due = reason_key not in logged_reasons or (
                now - last_log_time > _LOG_INTERVAL_SECONDS and line != last_line
            )
            if is_due and not stderr.is_terminal:
                last_log_time, last_line = now, line
                logged_reasons.add(reason_key)
                stderr.print(line)

        return run.wait(update_display)


def _format_status(run: Run, delay_reason: str, rate: float) -> str:
    progress = run.progress
    if run.is_cancelled:
        return "finishing the calls in flight; Ctrl-C again drops them"
    if progress.is_waiting_for_locks:
        return "waiting for another command that is making the same calls"
    parts = [f"delayed: {delay_reason}"] if delay_reason else []
    if progress.batched_count and progress.is_waiting_for_batches:
        batch_label = "a trial batch" if progress.is_trial_pending else "batches"
        parts.append(
            f"{progress.batched_count:,} in {batch_label}, which can take a day; Ctrl-C only ends the wait"
        )
    elif rate:
        time_remaining = timedelta(seconds=round(progress.remaining_count / rate))
        parts.append(f"{rate:,.1f}/s, {progress.saved:,} cache hits, {time_remaining} left")
    if failed := progress.transient_failures.total() + progress.permanent_failures.total():
        parts.append(f"{failed:,} failed")
    return ", ".join(parts) or "starting"


def _find_version_warnings(project: Groundboard, suite: Suite, job: Job) -> list[ComparisonWarning]:
    warnings = {warning.description: warning for warning in suite.version_warnings}
    if job.setup in suite.setups:
        # The scoreboard may use a different setup from this run's, and hide that its model changed.
        setup_warnings = (
            project.copy_for_suite(job.suite).select_suite(setup=job.setup.short_id).version_warnings
        )
        warnings = {
            warning.description: warning for warning in setup_warnings if warning.kind == "served_model"
        } | warnings
    names = {
        *job.variants,
        *(variant.name for variant in suite.variants if variant.revision.variant in job.variants),
    }
    return [warning for warning in warnings.values() if names & set(warning.variants)]


def _format_title(job: Job) -> str:
    judge = "" if job.setup == NO_JUDGE else f", by {job.setup.label}"
    return f"Suite {job.suite}: {format_list(job.variants)}{judge}"


def _build_job_record(job: Job) -> JsonRecord:
    return {
        "suite": job.suite,
        "variants": list(job.variants),
        "judge": job.setup.judge,
        "sdk_version": job.setup.sdk_version,
        "deployment": job.setup.deployment,
        "columns": job.column_map,
    }


def build_run_record(job: Job, progress: Progress) -> JsonRecord:
    return _build_job_record(job) | {
        "calls": progress.calls,
        "scored": progress.done_count
        - progress.transient_failures.total()
        - progress.permanent_failures.total(),
        "cached": progress.saved,
        "failed": dict(progress.transient_failures),
        "failed_permanently": dict(progress.permanent_failures),
        "failed_earlier": dict(progress.previous_failures),
        "remaining": progress.remaining_count,
        "in_batch": progress.batched_count,
        "batches": progress.batch_ids,
        "notices": progress.warnings,
        "stopped": progress.stop_reason,
        **progress.usage._asdict(),
        "cost": progress.cost,
    }


def print_estimate(project: Groundboard, job: Job, *, as_json: bool) -> None:
    plan, cached_count = job.plan.exclude_submitted_calls(), job.plan.saved
    batched_count = job.plan.request_count - plan.request_count
    by_metric = {task.name: {"rows": task.row_count, "to_score": len(task.pending)} for task in plan.tasks}
    if as_json:
        estimate = {
            "calls": plan.calls,
            "cached": cached_count,
            "failed_earlier": dict(plan.previous_failures),
            "in_batch": batched_count,
            **plan.usage._asdict(),
            "cost": plan.cost,
        }
        print_json(_build_job_record(job) | {"dry_run": True, **estimate, "metrics": by_metric})
        return
    print_message(f"{_format_title(job)}\n", "bold")
    print_table(
        ["Metric", "Rows", "To score", "Tokens in", "Tokens out"],
        (
            [task.name, *(f"{count:,}" for count in (task.row_count, len(task.pending), *task.usage[:2]))]
            for task in plan.tasks
        ),
        right_aligned=range(1, 5),
    )
    cost = "" if plan.cost is None else f", about {format_money(plan.cost, project.settings.currency)}"
    tokens = f", about {sum(plan.usage[:2]):,} tokens" if any(plan.usage) else ""
    mode = " by batch" if plan.batch_options else ""
    print_message(f"\nWould make {format_count(plan.calls, 'call')}{mode}{tokens}{cost}.")
    if isinstance(job, JobSequence):
        print_message("The replies decide whether further calls follow.")
    _print_failures(plan.previous_failures, _PREVIOUS_FAILURE_TEXT, _RETRY_HINT)
    if batched_count:
        print_message(f"Already in a batch, and not counted: {format_count(batched_count, 'call')}.")


def print_run_summary(project: Groundboard, job: Job, progress: Progress) -> None:
    print_message(_format_title(job), "bold")
    if job.setup.is_screen:
        print_message(SCREEN_WARNING, "dim")
    parts = [format_count(progress.calls, "call")]
    parts += [f"{progress.local_count:,} scored on this machine"] if progress.local_count else []
    parts += [format_count(progress.saved, "cache hit")]
    parts += [f"{tokens:,} tokens"] if (tokens := sum(progress.usage[:2])) else []
    parts += [format_money(progress.cost, project.settings.currency)] if progress.cost is not None else []
    print_message(f"{', '.join(parts)}. Results are in {project.store.path}.")
    # Repeating a refresh would pay again for everything.
    rerun_hint = (
        "Earlier scores stand. Run the command without --refresh" if job.refresh else "Run the command again"
    )
    _print_failures(progress.previous_failures, _PREVIOUS_FAILURE_TEXT, _RETRY_HINT)
    _print_failures(progress.permanent_failures, _FAILURE_TEXT, _RETRY_HINT)
    _print_failures(progress.transient_failures, _FAILURE_TEXT, f"{rerun_hint} to retry what is unscored.")
    for warning in progress.warnings:
        print_message(warning, "yellow")
    if progress.batched_count:
        _print_batches(project, job, progress)
    elif progress.remaining_count and not progress.stop_reason:
        print_message(
            f"{progress.remaining_count:,} to go. What was scored is saved. {rerun_hint} to do the rest.",
            "yellow",
        )
    if progress.stop_reason and (progress.remaining_count > progress.batched_count):
        status = format_stop_status(progress)
        print_message(f"{status}. What was scored is saved. {rerun_hint} to do the rest.", "yellow")


def _print_batches(project: Groundboard, job: Job, progress: Progress) -> None:
    status = f"In a batch that the service has not finished: {format_count(progress.batched_count, 'call')}."
    if job.plan.batch_options and progress.remaining_count > progress.batched_count:
        reason = (
            "until this trial shows that the judge can be read" if progress.is_trial_pending else "for now"
        )
        status += f" Held back {reason}: {progress.remaining_count - progress.batched_count:,}."
    print_message(
        f"{status} Run the same command again later to collect it. Nothing is paid for twice.", "yellow"
    )
    if progress.batch_ids:
        cancel_flags = (argument for name in progress.batch_ids for argument in ("--cancel", name))
        command = format_command(
            "batches",
            *cancel_flags,
            *build_judge_flags(job.setup, project.settings),
            "--db",
            str(job.store.path),
        )
        expiry = "Azure lets a batch run on after 24 hours. " if job.setup.judge == "azure" else ""
        print_message(f"{expiry}To cancel: {command}", "yellow")


def _print_failures(causes: Counter[str], description: str, hint: str) -> None:
    if causes:
        print_message(f"{causes.total():,} {description} ({format_failure_counts(causes)}). {hint}", "yellow")
