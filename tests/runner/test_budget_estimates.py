"""How a budget scales its estimates by the cost of earlier replies."""

import pytest

from groundboard.model.settings import Price
from groundboard.runner.budget import Budget
from groundboard.runner.progress import Progress
from tests.support.judging import build_call, build_chat_judge
from tests.support.metric_tasks import build_task


def test_a_batch_call_is_admitted_at_the_cost_of_earlier_replies(fake_judge):
    task = build_task(100, service=build_chat_judge(fake_judge), price=Price(input=1, output=4))
    progress, next_call = Progress(), build_call()
    budget = Budget(1, progress)
    assert budget.estimate_cost(task, next_call) < 0.01 and budget.admit_batch_call(
        task, next_call, committed_cost=0.8
    )

    budget.record_cost(task, 0, next_call.character_count, cost=0.25)
    assert budget.estimate_cost(task, next_call) == pytest.approx(0.25)
    assert budget.admit_batch_call(task, next_call, committed_cost=0.7) and progress.stop_reason is None
    assert (
        not budget.admit_batch_call(task, next_call, committed_cost=0.8) and progress.stop_reason == "budget"
    )
