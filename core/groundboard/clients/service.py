"""The interface between the runner and any service that turns calls into outcomes."""

from collections.abc import Callable, Iterable
from threading import Event
from typing import Protocol

from groundboard.model.outcomes import Failure, Usage


class ServiceCall(Protocol):
    """The attributes that the runner needs from every kind of call."""

    @property
    def task_name(self) -> str:
        """The name of the task that it belongs to."""

    @property
    def input_hash(self) -> int:
        """The hash of its inputs, which is its key within the task."""

    @property
    def character_count(self) -> int:
        """The size of its inputs, from which its cost is estimated."""


class ServiceResult(Protocol):
    """The attributes that the runner needs from a score or an answer."""

    @property
    def usage(self) -> Usage: ...


type StatusCallback = Callable[[str], None]
"""A callback that receives the cause of a delay, or an empty string when the delay ends."""


def ignore_status(_: str) -> None:
    """Discard a status. This is the default `StatusCallback`."""


class Service[CallT: ServiceCall, ResultT: ServiceResult](Protocol):
    """A service that turns calls into outcomes. It never accesses the store."""

    def run(
        self,
        calls: Iterable[CallT],
        deliver: Callable[[CallT, ResultT | Failure], None],
        stop: Event,
        report_status: StatusCallback = ignore_status,
    ) -> None:
        """Consume `calls` lazily, make each call, and deliver its outcome as it arrives.

        This blocks, and runs on a worker thread, which alone may iterate `calls` and call `deliver`.
        Once `stop` is set no call starts, and calls in flight, which are billed, get a grace period. An
        error of one row is delivered as a `Failure`. An error that would affect every row raises
        `SettingsError` or `JudgeUnavailableError`.
        """
