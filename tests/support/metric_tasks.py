"""Builds a metric's planned calls without a store."""

from functools import partial

import pandas as pd

from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.metrics import METRICS
from groundboard.workflows.scoring.tasks import MetricTask


def build_task(call_count, metric="groundedness", *, previous_cause=None, **fields):
    """Return a task with input hashes 0 to `call_count` - 1, which last failed with `previous_cause`."""
    create_task = partial(
        MetricTask,
        name=metric,
        metric=METRICS[metric],
        scorer_hash=1,
        pending=pd.DataFrame({"input_hash": range(call_count), "size": 100, "failure": previous_cause}),
        row_count=call_count,
        has_unscored_variant=True,
        uses_tokens=True,
        setup=JudgeSetup(judge="azure", endpoint="http://127.0.0.1", deployment="judge"),
        purpose="score",
        get_mean_reply_tokens=lambda: None,
        service=None,
        store=None,
        scorer_factory=None,
        scoring=None,
    )
    return create_task(**fields)
