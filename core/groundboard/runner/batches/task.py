"""A task whose calls can be sent through the Batch API."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import TYPE_CHECKING, Self, override

import numpy as np

from groundboard.clients.service import StatusCallback
from groundboard.model.arrays import Mask
from groundboard.model.outcomes import Score
from groundboard.model.settings import Price
from groundboard.runner.task import Task
from groundboard.scorers.base import ScoringCall
from groundboard.store.batches import StoredBatch, read_open_batches
from groundboard.store.database import Store

if TYPE_CHECKING:
    from groundboard.scorers.chat.batch import BatchJudge


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchableTask(Task[ScoringCall, Score]):
    """A task whose `pending` also has each call's `position`, previous `judgement` and `failure`."""

    store: Store

    @property
    @abstractmethod
    def can_batch(self) -> bool: ...

    @abstractmethod
    def open_batch_judge(
        self, deployment: str | None, stop_event: Event, report_delay: StatusCallback
    ) -> BatchJudge:
        """Connect to the Batch API. `deployment`, if set, replaces the task's deployment."""

    @override
    def find_submitted_calls(self) -> Mask:
        return self.find_calls_in_batches(
            read_open_batches(self.store, [self.scorer_hash]) if self.can_batch else []
        )

    def find_calls_in_batches(self, batches: Sequence[StoredBatch]) -> Mask:
        """Return a mask of the pending calls that are in one of `batches` that has not ended."""
        input_hashes = [
            batch.input_hashes[self.name]
            for batch in batches
            if batch.scorer_hashes.get(self.name) == self.scorer_hash and "ended" not in batch.steps
        ]
        if not input_hashes:
            return np.zeros(len(self.pending), bool)
        return self.pending["input_hash"].isin(np.concatenate(input_hashes)).to_numpy()

    def apply_batch_price(self) -> Self:
        return replace(self, price=self.price and compute_batch_price(self.price))


def compute_batch_price(price: Price) -> Price:
    return Price(**{name: amount / 2 for name, amount in price.model_dump(exclude_none=True).items()})
