"""The run history: who started each run, and the totals of the judgements that it wrote."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from groundboard.model.clock import get_utc_now
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.outcomes import Usage
from groundboard.readers.checkout import GitCheckout, detect_checkout
from groundboard.store.database import Store
from groundboard.store.notes import qualify_name
from groundboard.store.queries import insert_rows, select_records, select_scalar
from groundboard.store.setups import add_setups


@dataclass(frozen=True, kw_only=True)
class MetricTotals:
    """The totals of a run's judgements of one metric."""

    metric: str
    judgement_count: int
    failure_count: int
    usage: Usage


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    created_at: datetime
    author: str
    command: str
    is_batch: bool
    variants: list[str]
    setup_id: int
    cached_count: int
    assistant_calls: int | None
    """None unless the run only generated answers, and so wrote no judgement."""
    metric_totals: list[MetricTotals]
    commit: str
    branch: str


_FILE_COMMANDS = ("score", "import", "ask", "settle")
"""These commands name variants by file. Others use the catalog's names, with any `~pr` suffix."""
_TOKEN_SUMS = ", ".join(f"sum({column})" for column in Usage._fields)
_TOTALS_QUERY = f"""
    WITH sources AS (
        SELECT source, metric FROM scorings UNION SELECT second_source, metric FROM rechecks
        UNION SELECT source, metric FROM explainers UNION SELECT source, metric FROM trial_judges
    ), totals AS (
        SELECT run, source, count(*), count(failure),
               {_TOKEN_SUMS}
        FROM judgements GROUP BY run, source
    )
    SELECT metric, totals.* EXCLUDE (source) FROM totals JOIN sources USING (source)"""


def read_runs(store: Store, suite: str) -> list[StoredRun]:
    """Return the runs of `suite`, latest first."""
    with store.read_transaction() as connection:
        totals = connection.execute(_TOTALS_QUERY).fetchall()
        query = "SELECT * EXCLUDE (suite, planned) FROM runs WHERE suite = ? ORDER BY created_at DESC, id"
        rows = select_records(connection, query, suite)
    totals_by_run = defaultdict(list)
    for metric, run_id, judgement_count, failure_count, *tokens in totals:
        totals_by_run[run_id].append(
            MetricTotals(
                metric=metric,
                judgement_count=judgement_count,
                failure_count=failure_count,
                usage=Usage(*tokens),
            )
        )
    return [
        StoredRun(
            created_at=row["created_at"],
            author=row["author"],
            command=row["command"],
            is_batch=row["is_batch"],
            variants=row["variants"],
            setup_id=row["setup"],
            cached_count=row["saved"],
            assistant_calls=row["assistant_calls"],
            metric_totals=totals_by_run[row["id"]],
            commit=row["commit"],
            branch=row["branch"],
        )
        for row in rows
    ]


def add_run(
    store: Store,
    run_id: int,
    *,
    suite: str,
    author: str,
    command: str,
    variants: Sequence[str],
    setup: JudgeSetup,
    planned_count: int,
    cached_count: int,
    is_batch: bool = False,
    assistant_calls: int | None = None,
    checkout: GitCheckout | None = None,
) -> None:
    """Record the run in the open transaction, unless `run_id` is already stored.

    `planned_count` is the number of scorer calls, and `cached_count` that of rows that needed none. A
    run that only generated answers passes `assistant_calls`. `checkout` defaults to the one in CI's
    variables.
    """
    row = {
        "id": run_id,
        "created_at": get_utc_now(),
        "suite": suite,
        "author": author,
        "command": command,
        "is_batch": is_batch,
        "variants": list(map(qualify_name, variants) if command in _FILE_COMMANDS else variants),
        "setup": setup.id,
        "planned": planned_count,
        "saved": cached_count,
        "assistant_calls": assistant_calls,
        **(checkout or detect_checkout())._asdict(),
    }
    add_setups(store.connection, [setup])
    insert_rows(store.connection, "runs", [row])


class RunScope(NamedTuple):
    """The suite, variants and judge of a run."""

    suite: str
    variants: list[str]
    endpoint: str | None
    deployment: str | None


def read_run_scopes(store: Store, run_ids: Sequence[int]) -> dict[int, RunScope]:
    with store.read_transaction() as connection:
        rows = connection.execute(
            """SELECT runs.id, suite, variants, endpoint, deployment
               FROM runs JOIN setups ON setups.id = setup WHERE list_contains(?::BIGINT[], runs.id)""",
            [list(run_ids)],
        ).fetchall()
    return {run_id: RunScope(*fields) for run_id, *fields in rows}


def read_latest_served_model(store: Store, setup: JudgeSetup) -> str | None:
    """Return the model that served the deployment's latest score, for any metric and SDK version."""
    with store.read_transaction() as connection:
        model: str | None = select_scalar(
            connection,
            """SELECT arg_max(served_model, created_at) FROM judgements
               WHERE score IS NOT NULL AND source IN (
                   SELECT source FROM scorings JOIN setups ON setups.id = setup
                   WHERE endpoint = ? AND deployment = ?
               )""",
            setup.endpoint,
            setup.deployment,
        )
    return model


def read_mean_reply_tokens(store: Store, scorer_hash: int) -> float | None:
    with store.read_transaction() as connection:
        query = "SELECT avg(completion_tokens) FROM judgements WHERE source = ? AND completion_tokens > 0"
        mean: float | None = select_scalar(connection, query, scorer_hash)
    return mean
