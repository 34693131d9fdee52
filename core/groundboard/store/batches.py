"""The event log of Batch API jobs. A step that may be billed is recorded before it is taken."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
import orjson

from groundboard.model.arrays import Ids
from groundboard.model.clock import get_utc_now
from groundboard.model.hashing import generate_random_id
from groundboard.store.database import Store
from groundboard.store.queries import insert_rows

type BatchStep = Literal["planned", "uploaded", "submitted", "cancelled", "missing", "ended", "cleared"]
"""After `ended`, the batch has no pending call, and only its files remain to be deleted."""


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredBatch:
    """The calls of one batch, and the steps that it has reached."""

    id: int
    run_id: int
    scorer_hashes: Mapping[str, int]
    """By metric name."""
    input_hashes: Mapping[str, Ids]
    estimated_cost: float
    """The estimated cost."""
    started_at: datetime
    """The start time of the original command, which this one may be resuming."""
    max_calls: int | None
    """The number of calls that the service's queue was found to accept, or None if it is unknown."""
    steps: dict[BatchStep, tuple[datetime, Any]] = field(default_factory=dict)
    """The time and the detail of each step."""

    @property
    def file_name(self) -> str:
        return f"groundboard-{self.id:016x}.jsonl"

    @property
    def remote_id(self) -> str | None:
        """The service's id for the batch, or None before it is submitted."""
        remote_id: str | None = self.get_step_detail("submitted")
        return remote_id

    @property
    def call_count(self) -> int:
        return sum(map(len, self.input_hashes.values()))

    def get_step_detail(self, step: BatchStep) -> Any:
        return self.steps[step][1] if step in self.steps else None


def add_batch(store: Store, batch: StoredBatch) -> None:
    input_hashes = {
        metric: b64encode(hashes.astype("<i8").tobytes()).decode()
        for metric, hashes in batch.input_hashes.items()
    }
    plan = {
        "run": batch.run_id,
        "sources": batch.scorer_hashes,
        "cost": batch.estimated_cost,
        "since": batch.started_at,
        "most_calls": batch.max_calls,
        "subjects": input_hashes,
    }
    _insert_event(store, batch, "planned", plan)


def add_batch_step(store: Store, batch: StoredBatch, step: BatchStep, detail: object = None) -> None:
    with store.transaction():
        _insert_event(store, batch, step, detail)
    batch.steps[step] = get_utc_now(), detail


def _insert_event(store: Store, batch: StoredBatch, step: BatchStep, detail: object) -> None:
    row = {"id": generate_random_id(), "created_at": get_utc_now(), "batch": batch.id, "event": step}
    insert_rows(store.connection, "batch_events", [row | {"detail": orjson.dumps(detail).decode()}])


def read_open_batches(
    store: Store, scorer_hashes: Collection[int] | None = None, batch_id: int | None = None
) -> list[StoredBatch]:
    """Return the batches that are not cleared, oldest first.

    `scorer_hashes` selects those with a call of one of these scorers, and `batch_id` a single batch.
    """
    with store.read_transaction() as connection:
        rows = connection.execute(
            """SELECT batch, event, created_at, detail FROM batch_events
               WHERE batch NOT IN (SELECT batch FROM batch_events WHERE event = 'cleared')
               AND batch = coalesce(?, batch) ORDER BY created_at""",
            [batch_id],
        ).fetchall()
    steps_by_batch: dict[int, dict[BatchStep, tuple[datetime, Any]]] = defaultdict(dict)
    for row_batch_id, step, timestamp, detail in rows:
        steps_by_batch[row_batch_id][step] = timestamp, orjson.loads(detail)
    batches = (_build_batch(key, batch_steps) for key, batch_steps in steps_by_batch.items())
    return [
        batch
        for batch in batches
        if scorer_hashes is None or not set(scorer_hashes).isdisjoint(batch.scorer_hashes.values())
    ]


def _build_batch(batch_id: int, steps: dict[BatchStep, tuple[datetime, Any]]) -> StoredBatch:
    _, plan = steps.pop("planned")
    return StoredBatch(
        id=batch_id,
        run_id=plan["run"],
        scorer_hashes=plan["sources"],
        input_hashes={
            metric: np.frombuffer(b64decode(text), "<i8") for metric, text in plan["subjects"].items()
        },
        estimated_cost=plan["cost"],
        started_at=datetime.fromisoformat(plan["since"]),
        max_calls=plan["most_calls"],
        steps=steps,
    )


def read_final_judgement_ids(store: Store, scorer_hash: int, since: datetime) -> Ids:
    """Return the ids of the scores and permanent failures of `scorer_hash` written from `since` on."""
    with store.read_transaction() as connection:
        query = """SELECT id FROM judgements
                   WHERE source = ? AND created_at >= ? AND (score IS NOT NULL OR permanent)"""
        return np.asarray(connection.execute(query, [scorer_hash, since]).fetchnumpy()["id"], np.int64)


def has_scores(store: Store, scorer_hash: int) -> bool:
    with store.read_transaction() as connection:
        query = "SELECT 1 FROM judgements WHERE source = ? AND score IS NOT NULL LIMIT 1"
        return bool(connection.execute(query, [scorer_hash]).fetchall())
