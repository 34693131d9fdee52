"""Views of a run: its estimate, progress and outcome as HTML, and text that commands share."""

from collections import Counter
from functools import partial

from markupsafe import Markup

from groundboard.model.errors import GroundboardError
from groundboard.model.formatting import format_money
from groundboard.model.settings import Settings
from groundboard.runner.job import Job
from groundboard.runner.progress import Progress
from groundboard.runner.run import Run
from groundboard.views.html import templates

_UNEXPECTED_ERROR_MESSAGE = (
    "The run failed unexpectedly. The server's log has the cause. Completed scores are saved."
)
_STOP_LABELS = {"interrupted": "Interrupted", "cancelled": "Cancelled", "budget": "Stopped at the budget"}
_render_macro = partial(templates.render_macro, "runs.html")


def format_stop_status(progress: Progress) -> str:
    label = _STOP_LABELS[progress.stop_reason] if progress.stop_reason else "Stopped"
    return f"{label}, with {progress.remaining_count:,} to go"


def format_failure_counts(counts_by_cause: Counter[str]) -> str:
    return ", ".join(f"{cause}: {count:,}" for cause, count in counts_by_cause.most_common())


def render_estimate(job: Job, settings: Settings) -> Markup:
    return _render_macro("render_estimate", job, settings, partial(format_money, currency=settings.currency))


def render_progress(run: Run) -> Markup:
    return _render_macro("render_progress", run)


def render_outcome(run: Run, settings: Settings, scoreboard_url: str) -> Markup:
    """Render how `run` ended. An unexpected error is not shown, because it may contain paths or values."""
    if run.error:
        message = str(run.error) if isinstance(run.error, GroundboardError) else _UNEXPECTED_ERROR_MESSAGE
        return _render_macro("render_failure", run, message)
    return _render_macro(
        "render_outcome", run, partial(format_money, currency=settings.currency), scoreboard_url
    )
