"""List and cancel uncollected batches. Azure never expires a running batch."""

from contextlib import closing

import pandas as pd

from groundboard.model.errors import InputError, SettingsError
from groundboard.model.formatting import format_list
from groundboard.model.metrics import GROUNDEDNESS, METRICS
from groundboard.scorers.factory import ScorerFactory
from groundboard.store.batches import StoredBatch, add_batch_step, read_open_batches
from groundboard.store.database import Store
from groundboard.store.runs import read_run_scopes

_COLUMNS = ("id", "sent", "calls", "cancelled", "suite", "variants", "endpoint", "deployment")


def build_batch_table(store: Store) -> pd.DataFrame:
    """Return the uncollected batches, oldest first. This reads only the store, not the service."""
    batches = _read_uncollected_batches(store)
    runs = read_run_scopes(store, [batch.run_id for batch in batches.values()])
    rows = [
        (
            remote_id,
            batch.steps["submitted"][0],
            batch.call_count,
            "cancelled" in batch.steps,
            *runs[batch.run_id],
        )
        for remote_id, batch in batches.items()
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.assign(sent=pd.to_datetime(table["sent"], utc=True))


def cancel_batch(store: Store, scorer_factory: ScorerFactory, remote_id: str) -> bool:
    """Cancel the batch `remote_id`. Return False if it had already ended.

    The request goes to the configured judge, never to an endpoint that was read from the store.
    """
    from groundboard.clients.batch import BatchClient
    from groundboard.scorers.chat.batch import get_batch_config

    batches = _read_uncollected_batches(store)
    if remote_id not in batches:
        hint = f"It has {format_list(batches)}." if batches else "It has none."
        raise InputError(f"{store.path} has no uncollected batch {remote_id}. {hint}")
    batch = batches[remote_id]
    original_endpoint = read_run_scopes(store, [batch.run_id])[batch.run_id].endpoint
    with closing(BatchClient(get_batch_config(scorer_factory.get_scorer(METRICS[GROUNDEDNESS])))) as client:
        remote = client.get_batch(remote_id)
        if remote is None:
            raise SettingsError(
                f"The batch {remote_id} was not found at {scorer_factory.setup.endpoint}. It was sent to "
                f"{original_endpoint}. Pass the judge flags and the API key that submitted it."
            )
        if remote.has_ended:
            return False
        if remote.status != "cancelling":
            client.cancel_batch(remote_id)
    add_batch_step(store, batch, "cancelled")
    return True


def _read_uncollected_batches(store: Store) -> dict[str, StoredBatch]:
    return {
        batch.remote_id: batch
        for batch in read_open_batches(store)
        if batch.remote_id and "ended" not in batch.steps
    }
