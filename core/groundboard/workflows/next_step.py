"""Suggest how to reduce the uncertainty of a comparison, with the cost."""

from functools import partial

from groundboard.decision.comparison import Comparison
from groundboard.decision.next_step import describe_next_step
from groundboard.workflows import rescoring_hints
from groundboard.workflows.recheck import load_recheck_summary
from groundboard.workflows.selection import Selection


def suggest_next_step(selection: Selection, comparison: Comparison) -> str:
    """Return the source of the uncertainty and the cheapest way to reduce it, or an empty string."""
    noise = load_recheck_summary(selection, comparison).noise if comparison.baseline.rechecks else ()
    disagreement_rate = next((estimate.rate.value for estimate in noise if estimate.same_judge), None)
    return describe_next_step(
        comparison, disagreement_rate, partial(rescoring_hints.format_judging_cost, comparison.candidate)
    )
