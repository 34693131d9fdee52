"""Runs a scorer on rows of inputs."""

from threading import Event

from groundboard.scorers.base import ScoringCall


def collect_outcomes(scorer, metric, rows, stop=None):
    """Return the outcomes that `scorer` delivers, in the order of `rows`."""
    delivered = {}
    calls = (ScoringCall(metric, row, input_hash) for input_hash, row in enumerate(rows))
    scorer.run(calls, lambda call, outcome: delivered.update({call.input_hash: outcome}), stop or Event())
    return [delivered[input_hash] for input_hash in sorted(delivered)]
