"""Views of one round of `settle`: a line with its confidence intervals, and a JSON record."""

from groundboard.decision.verdict import Verdict
from groundboard.model.estimates import format_mean_change
from groundboard.model.formatting import format_count
from groundboard.stats.paired import RateChange

_BAR_HALF_WIDTH = 12
_MAX_PERCENTAGE_POINTS = 24


def _format_percentage_points(change: RateChange) -> str:
    value, low, high = (100 * rate for rate in change.estimate)
    return f"{value:+5.1f} ({low:+5.1f} to {high:+5.1f})"


def _format_interval_bar(change: RateChange) -> str:
    """Draw the interval of `change` in ASCII on a fixed scale, with zero in the center."""
    steps = (round(100 * rate * _BAR_HALF_WIDTH / _MAX_PERCENTAGE_POINTS) for rate in change.estimate)
    value, low, high = (max(-_BAR_HALF_WIDTH, min(step, _BAR_HALF_WIDTH)) for step in steps)
    marks = {0: "|", value: "o"}
    positions = range(-_BAR_HALF_WIDTH, _BAR_HALF_WIDTH + 1)
    return "".join(marks.get(position, "=" if low <= position <= high else " ") for position in positions)


def format_round(sample_count: int, verdict: Verdict) -> str:
    evidence = verdict.evidence
    bar = _format_interval_bar(evidence.ungrounded)
    parts = [f"[{bar}] ungrounded {_format_percentage_points(evidence.ungrounded)}"]
    if evidence.non_answers and evidence.has_answerable:
        parts.append(f"non-answers {_format_percentage_points(evidence.non_answers)}")
    if evidence.completeness:
        parts.append(f"completeness {format_mean_change(evidence.completeness.estimate)}")
    return f"{format_count(sample_count, 'sample'):<11}{', '.join(parts)}: {verdict.label}"


def build_round_record(sample_count: int, verdict: Verdict) -> dict[str, object]:
    evidence = verdict.evidence
    changes = {name: getattr(evidence, name) for name in ("ungrounded", "non_answers", "completeness")}
    estimates = {name: change and change.estimate._asdict() for name, change in changes.items()}
    return {"samples": sample_count, "verdict": verdict.kind.value, **estimates}
