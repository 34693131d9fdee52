"""The interface of a service that scores metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from groundboard.clients.service import Service
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import Outcome, Score, Usage


class ScoringCall(NamedTuple):
    """A request to score one row on one metric."""

    metric: Metric
    inputs: Mapping[str, str]
    """Exactly the metric's inputs. No value is blank."""
    input_hash: int
    """The hash of `inputs`, under which the outcome is stored."""

    @property
    def task_name(self) -> str:
        return self.metric.name

    @property
    def character_count(self) -> int:
        return sum(map(len, self.inputs.values()))


type OutcomeCallback = Callable[[ScoringCall, Outcome], None]


@dataclass(frozen=True, kw_only=True)
class ScoringMethod:
    """How a metric is scored. A cached outcome is reused only if its method is equal."""

    rubric: str
    """A short name that changes whenever the meaning of a score may change."""
    scorer: tuple[str, ...] = ()
    """The other inputs that determine the outcome, such as SDK version and deployment. Never a secret."""


class Scorer(Service[ScoringCall, Score], Protocol):
    """A service that scores metrics.

    Construction, `get_method` and `estimate_usage` are fast: they use no SDK import, network or
    credential.
    """

    def get_method(self, metric: Metric) -> ScoringMethod: ...

    def estimate_usage(self, metric: Metric, call_count: int, character_count: int) -> Usage:
        """Return the estimated tokens of `call_count` calls whose inputs total `character_count`."""


@runtime_checkable
class Preloadable(Protocol):
    """A scorer with slow imports, which can be loaded in advance."""

    def preload_modules(self) -> None:
        """Import what `run` needs. This runs on a thread while the suite is being stored.

        The caller ignores any error, since `run` raises it again.
        """


@runtime_checkable
class HasPrerequisites(Protocol):
    """A scorer that can detect a missing dependency without making a call."""

    def check_prerequisites(self, metric: Metric) -> None:
        """Raise `SettingsError` if a prerequisite of `metric` is missing, before any call is billed."""
