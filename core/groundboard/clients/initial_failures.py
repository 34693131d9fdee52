"""Stop a run whose first calls all fail, before the remaining calls are billed."""

from collections import Counter
from collections.abc import Callable, Hashable

from groundboard.model.errors import GroundboardError
from groundboard.model.outcomes import Failure


class InitialFailureCounter:
    """Failure counts by group. `raise_if_limit_reached` raises once a group has reached its limit.

    The caller stops using it at the first success.
    """

    def __init__(
        self,
        build_error: Callable[[Failure, int], GroundboardError],
        *,
        get_limit: Callable[[Failure], int],
        get_group: Callable[[Failure], Hashable] = lambda _: None,
    ) -> None:
        """`build_error` takes the failure that reached the limit, and the limit."""
        self._build_error, self._get_limit, self._get_group = build_error, get_limit, get_group
        self._counts: Counter[Hashable] = Counter()
        self._error: GroundboardError | None = None

    def record_failure(self, failure: Failure, *, has_failed_before: bool) -> None:
        """Count `failure` unless `has_failed_before`, since its cause may then be specific to the row."""
        if has_failed_before:
            return
        group, limit = self._get_group(failure), self._get_limit(failure)
        self._counts[group] += 1
        if self._counts[group] == limit:
            self._error = self._build_error(failure, limit)

    def raise_if_limit_reached(self) -> None:
        if self._error:
            raise self._error
