"""A test-only `work` command that scores and labels with a sync remote, for use in a forked process."""

import itertools
import os
import signal

import typer

from groundboard import Groundboard
from groundboard.cli import app
from groundboard.cli.options import wrap_command
from groundboard.labels.patterns import BUILT_IN_PATTERNS
from groundboard.store import union
from groundboard.sync.remotes import Remote
from groundboard.workflows.sync import keep_store_synced


def score_and_label(db: str, variant: str, row: int):
    project = Groundboard(db)
    with keep_store_synced(project, typer.echo):
        project.score("suite", ["baseline", variant])
    with keep_store_synced(project, typer.echo):
        if not project.triage("baseline").get_label(row):
            project.triage("baseline").set_pattern(
                row, BUILT_IN_PATTERNS[0].name, author=variant, note=f"by {variant}"
            )


def register_work_command(killed_at_step=None):
    """Register the `work` command, with minimal sync segments.

    A step occurs just before and just after each segment is written. SIGKILL is sent at
    `killed_at_step`.
    """
    app.command("work")(wrap_command(score_and_label))
    union.BATCH_BYTES = 1
    step_numbers, original_write = itertools.count(1), Remote.write_file

    def advance_step():
        if next(step_numbers) == killed_at_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def write_between_steps(*arguments):
        advance_step()
        original_write(*arguments)
        advance_step()

    Remote.write_file = write_between_steps
