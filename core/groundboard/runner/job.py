"""A job: the calls to make and what to record, as data that can be priced or run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self, override

from groundboard.model.judge_setup import NO_JUDGE, JudgeSetup
from groundboard.runner.manifest import RunManifest
from groundboard.runner.plan import Plan
from groundboard.store.database import Store


@dataclass(frozen=True, kw_only=True)
class Job:
    """The calls to make and what to record. Planning a job makes no call and writes nothing."""

    store: Store
    plan: Plan
    manifest: RunManifest
    refresh: bool = False
    """Whether it repeats calls whose results are stored."""
    probe: Plan | None = None
    """If set, only these calls of `plan` are made, and the next job's plan replaces the rest."""
    column_summaries: tuple[str, ...] = ()
    """A line for each file that was read, saying which column became which field."""
    column_map: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The same information by file name and field."""

    @property
    def command(self) -> str:
        return self.manifest.command

    @property
    def suite(self) -> str:
        return self.manifest.suite

    @property
    def variants(self) -> tuple[str, ...]:
        return self.manifest.variants

    @property
    def setup(self) -> JudgeSetup:
        return next((task.setup for task in self.plan.tasks if task.setup != NO_JUDGE), NO_JUDGE)

    def generate_jobs(self) -> Iterator[Job]:
        """Yield the jobs to execute. Each is requested after the previous one's outcomes are saved."""
        yield self


@dataclass(frozen=True, kw_only=True)
class JobSequence(Job):
    """A job followed by others that depend on its outcomes.

    Together they are one run, with one budget, one progress and one history entry.
    """

    generate_next_jobs: Callable[[], Iterator[Job]]

    @classmethod
    def from_first_job(cls, job: Job, generate_next_jobs: Callable[[], Iterator[Job]]) -> Self:
        return cls(**vars(job), generate_next_jobs=generate_next_jobs)

    @override
    def generate_jobs(self) -> Iterator[Job]:
        yield self
        yield from self.generate_next_jobs()
