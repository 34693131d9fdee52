"""Limit the cost of a run's live calls and batches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from groundboard.clients.service import ServiceCall
from groundboard.model.errors import SettingsError
from groundboard.runner.progress import Progress
from groundboard.runner.task import AnyTask

# Until a task's first reply, its calls in flight count at this many times their estimate.
_INITIAL_COST_RATIO = 10.0


@dataclass
class _TaskCosts:
    """The actual and estimated costs of one task."""

    estimated: float = 0
    actual: float = 0
    peak_ratio: float = 0
    """The highest ratio of actual to estimated cost in one reply."""
    in_flight: dict[int, float] = field(default_factory=dict)
    """The estimated cost of each call in flight, by input hash."""
    reserved: float = 0
    """The sum of `in_flight`."""

    @property
    def mean_ratio(self) -> float:
        return self.actual / self.estimated if self.estimated else 1.0

    @property
    def worst_ratio(self) -> float:
        return self.peak_ratio if self.estimated else _INITIAL_COST_RATIO


class Budget:
    """Admits a call only if the cost so far, the calls in flight and the call itself fit `limit`.

    Estimates are approximate, so each task's are scaled by its ratio of actual to estimated cost.
    """

    def __init__(self, limit: float | None, progress: Progress) -> None:
        self.limit = limit
        self._progress = progress
        self._costs: defaultdict[str, _TaskCosts] = defaultdict(_TaskCosts)

    def validate_prices(self, tasks: Iterable[AnyTask]) -> None:
        """Raise `SettingsError` if a limit is set and a task that uses tokens has no price."""
        for task in tasks if self.limit is not None else ():
            if task.uses_tokens and not task.price:
                raise SettingsError(f"A budget needs {task.missing_price_hint}.")
            if not task.price and not task.writes_store and len(task.pending):
                self._progress.add_warning(
                    f"The budget leaves out {task.name}, for which it needs {task.missing_price_hint}."
                )

    def estimate_cost(self, task: AnyTask, call: ServiceCall) -> float:
        return _estimate_cost(task, call.character_count) * self._costs[task.name].mean_ratio

    def record_cost(self, task: AnyTask, input_hash: int, character_count: int, cost: float) -> None:
        """Record the actual `cost` of a call, and release its reservation."""
        costs = self._costs[task.name]
        estimate = costs.in_flight.pop(input_hash, 0.0)
        costs.reserved -= estimate
        # A rejected call costs nothing, so it is excluded from the ratio.
        if cost and (estimate := estimate or _estimate_cost(task, character_count)):
            costs.estimated += estimate
            costs.actual += cost
            costs.peak_ratio = max(costs.peak_ratio, cost / estimate)

    def group_calls(
        self, calls: Iterator[ServiceCall], tasks: Mapping[str, AnyTask]
    ) -> Iterator[Iterator[ServiceCall]]:
        """Yield `calls` in groups. The caller must finish each group before it requests the next.

        Calls in flight are reserved at the worst cost ratio so far, so a group ends before the limit.
        The next group starts from the actual costs.
        """
        if self.limit is None:
            yield calls
            return
        next_call = next(calls, None)

        def generate_group(first_call: ServiceCall) -> Iterator[ServiceCall]:
            nonlocal next_call
            self._reserve_cost(tasks[first_call.task_name], first_call)
            yield first_call
            for call in calls:
                self._reserve_cost(tasks[call.task_name], call)
                if not self._is_within_limit(
                    sum(task_costs.reserved * task_costs.worst_ratio for task_costs in self._costs.values())
                ):
                    next_call = call
                    return
                yield call

        while next_call:
            if not self._is_within_limit(self.estimate_cost(tasks[next_call.task_name], next_call)):
                self._progress.stop_reason = "budget"
                return
            first_call, next_call = next_call, None
            yield generate_group(first_call)
            for costs in self._costs.values():
                costs.in_flight.clear()
                costs.reserved = 0

    def admit_batch_call(self, task: AnyTask, call: ServiceCall, committed_cost: float) -> bool:
        """Return whether `call` fits the limit on top of `committed_cost`. If not, mark the run stopped."""
        if self.limit is None or self._is_within_limit(committed_cost + self.estimate_cost(task, call)):
            return True
        self._progress.stop_reason = "budget"
        return False

    def _reserve_cost(self, task: AnyTask, call: ServiceCall) -> None:
        costs = self._costs[task.name]
        costs.in_flight[call.input_hash] = estimate = _estimate_cost(task, call.character_count)
        costs.reserved += estimate

    def _is_within_limit(self, cost: float) -> bool:
        return self.limit is None or not cost or (self._progress.cost or 0) + cost <= self.limit


def _estimate_cost(task: AnyTask, character_count: int) -> float:
    return task.price.compute_cost(task.estimate_usage(1, character_count)) if task.price else 0.0
