"""Link the judgements that belong to no scoring to their judges: rechecks, explanations and trials."""

from collections.abc import Iterable
from typing import NamedTuple

from groundboard.model.catalog import Scoring
from groundboard.model.hashing import hash_values
from groundboard.model.judge_setup import JudgeSetup
from groundboard.store.database import Store
from groundboard.store.queries import insert_rows, select_records
from groundboard.store.setups import add_setups, read_setups


class JudgeLink(NamedTuple):
    """The scorer hash under which the judgements of `metric` by `setup` are stored."""

    scorer_hash: int
    setup: JudgeSetup
    metric: str


def add_recheck_links(store: Store, scorer_hashes: Iterable[int], recheck_scoring: Scoring) -> None:
    """Record, in the open transaction, that `recheck_scoring` rechecks the scores of `scorer_hashes`."""
    connection = store.connection
    add_setups(connection, [recheck_scoring.setup])
    link = {
        "second_source": recheck_scoring.scorer_hash,
        "setup": recheck_scoring.setup.id,
        "metric": recheck_scoring.metric,
    }
    rows = [
        {"id": hash_values(scorer_hash, *link.values()), "source": scorer_hash, **link}
        for scorer_hash in set(scorer_hashes)
    ]
    insert_rows(connection, "rechecks", rows)


def add_noise_sample(store: Store, pair_hash: int, recheck_scorer_hash: int, sample_size: int) -> None:
    sample = {"pair": pair_hash, "second_source": recheck_scorer_hash, "size": sample_size}
    insert_rows(store.connection, "noise_samples", [{"id": hash_values(*sample.values()), **sample}])


def read_noise_sample_sizes(store: Store, pair_hash: int) -> dict[int, int]:
    """Return the largest sample size requested for `pair_hash`, by the recheck's scorer hash."""
    with store.read_transaction() as connection:
        query = "SELECT second_source, max(size) FROM noise_samples WHERE pair = ? GROUP BY ALL"
        return dict(connection.execute(query, [pair_hash]).fetchall())


def add_explainer(store: Store, scoring: Scoring) -> None:
    """Record, in the open transaction, that the judge of `scoring` has split answers into claims."""
    _add_link(store, "explainers", hash_values("explain"), scoring)


def read_explainers(store: Store) -> tuple[JudgeLink, ...]:
    return _read_links(store, "FROM explainers ORDER BY id")


def add_trial_judge(store: Store, suite: str, scoring: Scoring) -> None:
    """Record, in the open transaction, that the judge of `scoring` was tried on `suite`."""
    suite_hash = _hash_suite(suite)
    _add_link(store, "trial_judges", suite_hash, scoring, suite_hash=suite_hash)


def read_trial_judges(store: Store, suite: str) -> tuple[JudgeLink, ...]:
    return _read_links(store, "FROM trial_judges WHERE suite_hash = ? ORDER BY id", _hash_suite(suite))


def _hash_suite(suite: str) -> int:
    return hash_values("judges", suite)


def _add_link(store: Store, table: str, id_seed: int, scoring: Scoring, **columns: int) -> None:
    """Insert a link with the id that format 2 gave it, so that a migrated row is not duplicated."""
    add_setups(store.connection, [scoring.setup])
    link = {"source": scoring.scorer_hash, "setup": scoring.setup.id, "metric": scoring.metric}
    insert_rows(store.connection, table, [{"id": hash_values(id_seed, *link.values()), **link, **columns}])


def _read_links(store: Store, query: str, *parameters: object) -> tuple[JudgeLink, ...]:
    with store.read_transaction() as connection:
        setups, rows = read_setups(connection), select_records(connection, query, *parameters)
    # A sync can deliver a link before its setup.
    return tuple(
        JudgeLink(row["source"], setups[row["setup"]], row["metric"])
        for row in rows
        if row["setup"] in setups
    )
