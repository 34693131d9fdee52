"""Judgements: append-only outcomes, looked up by scorer hash and input hash."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa

from groundboard.model.arrays import Ids
from groundboard.model.hashing import generate_random_id
from groundboard.model.outcomes import NO_JUDGEMENT_ID, Failure, Outcome, Score, Usage
from groundboard.store.database import Store
from groundboard.store.engine import ROW_GROUP_SIZE
from groundboard.store.queries import count_rows, insert_arrow, register_ids, select_arrow

type JudgementPurpose = Literal["score", "recheck", "tiebreak"]
"""The purposes of the first, second and third judge attempt."""
PURPOSE_BY_ATTEMPT: dict[int, JudgementPurpose] = {2: "recheck", 3: "tiebreak"}


class NewJudgement(NamedTuple):
    """An outcome to store."""

    scorer_hash: int
    input_hash: int
    outcome: Outcome
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class JudgementRecord:
    """A stored outcome with its texts."""

    score: float | None
    failure: str | None
    reason: str
    parts: dict[str, float]
    claims: list[dict[str, Any]]
    """For `CLAIM_CHECK_METRIC`, each `claim`, `verdict`, `chunk` and `quote` that the judge returned."""
    raw_reply: str | None
    served_model: str | None


def add_judgements(
    store: Store,
    judgements: Sequence[NewJudgement],
    *,
    run_id: int,
    purpose: JudgementPurpose,
    ids: Ids | None = None,
) -> None:
    """Insert `judgements` in the open transaction. With `ids`, skip those that are already stored."""
    if not judgements:
        return
    scorer_hashes, input_hashes, outcomes, timestamps = zip(*judgements, strict=True)
    columns = {
        "id": [generate_random_id() for _ in judgements] if ids is None else ids,
        "created_at": timestamps,
        "run": [run_id] * len(judgements),
        "source": scorer_hashes,
        "subject": input_hashes,
        "purpose": [purpose] * len(judgements),
        "score": pa.array(
            [outcome.value if isinstance(outcome, Score) else None for outcome in outcomes], pa.float64()
        ),
        "failure": _build_string_array(
            outcome.cause if isinstance(outcome, Failure) else None for outcome in outcomes
        ),
        "permanent": [isinstance(outcome, Failure) and outcome.permanent for outcome in outcomes],
        "served_model": _build_string_array(outcome.served_model or None for outcome in outcomes),
        "reason": _build_string_array(
            outcome.reason if isinstance(outcome, Score) else outcome.detail for outcome in outcomes
        ),
        "parts": _build_string_array(map(_encode_parts, outcomes)),
        "claims": _build_string_array(
            outcome.claims if isinstance(outcome, Score) else None for outcome in outcomes
        ),
        "raw_reply": _build_string_array(outcome.raw_reply for outcome in outcomes),
        **dict(zip(Usage._fields, zip(*(outcome.usage for outcome in outcomes), strict=True), strict=True)),
    }
    insert_arrow(store.connection, "judgements", pa.table(columns), skip_existing=ids is not None)


def _encode_parts(outcome: Outcome) -> str | None:
    return (
        orjson.dumps(dict(outcome.parts)).decode() if isinstance(outcome, Score) and outcome.parts else None
    )


def _build_string_array(values: Iterable[str | None]) -> pa.Array:
    # A judge may return a lone surrogate, which must not make the whole insert fail.
    return pa.array([text if text is None else text.encode(errors="replace") for text in values], pa.string())


def find_judgements(
    store: Store, scorer_hash: int, input_hashes: Ids, purpose: JudgementPurpose = "score"
) -> pd.DataFrame:
    """Return one row per input hash, in order: its latest score, or else its latest failure.

    The columns are `judgement` (`NO_JUDGEMENT_ID` if there is none), `position` (the rowid), `score`,
    `failure`, `permanent` and `served_model`.
    """
    with store.read_transaction() as connection:
        register_ids(connection, input_hashes)
        query = """SELECT subject, id AS judgement, rowid::INTEGER AS position, score, failure, permanent,
                          served_model, created_at
                   FROM judgements WHERE source = ? AND purpose = ? AND subject IN (FROM requested_ids)"""
        table = select_arrow(connection, query, scorer_hash, purpose)
    matches: pd.DataFrame = table.to_pandas(categories=["failure", "served_model"])
    if not matches["subject"].is_unique:
        matches = matches.assign(scored=matches["score"].notna()).sort_values(
            ["scored", "created_at", "judgement"]
        )
        matches = matches.drop_duplicates("subject", keep="last")
    indexes = pd.Index(matches["subject"]).get_indexer(pd.Index(input_hashes))
    fill_values = {
        "judgement": NO_JUDGEMENT_ID,
        "position": -1,
        "score": np.nan,
        "failure": None,
        "permanent": False,
    }
    return pd.DataFrame(
        {
            column: matches[column].array.take(indexes, allow_fill=True, fill_value=fill_values.get(column))
            for column in (*fill_values, "served_model")
        }
    )


def find_last_score(store: Store, scorer_hash: int, input_hashes: Ids) -> tuple[int, str | None]:
    """Return the position and served model of the last score inserted for `input_hashes`, or -1 and None.

    Unlike `created_at`, the order of insertion does not depend on the clocks of other machines.
    """
    with store.read_transaction() as connection:
        register_ids(connection, input_hashes)
        query = """SELECT coalesce(max(rowid), -1), arg_max_null(served_model, rowid) FROM judgements
                   WHERE source = ? AND score IS NOT NULL AND subject IN (FROM requested_ids)"""
        ((position, served_model),) = connection.execute(query, [scorer_hash]).fetchall()
    return position, served_model


def read_judgements(
    store: Store, positions: Iterable[int] | Ids, *, include_raw_reply: bool = False
) -> dict[int, JudgementRecord]:
    """Return judgements by id. Selecting by the `positions` from `find_judgements` avoids an id scan."""
    with store.read_transaction() as connection:
        register_ids(connection, positions)
        rows = connection.execute(
            f"""SELECT id, score, failure, reason, parts, claims,
                       {"raw_reply" if include_raw_reply else "NULL"},
                       served_model
                FROM judgements WHERE rowid IN (FROM requested_ids)"""
        ).fetchall()
    return {
        judgement_id: JudgementRecord(
            score=score,
            failure=failure,
            reason=reason,
            claims=orjson.loads(claims) if claims else [],
            parts=orjson.loads(parts) if parts else {},
            raw_reply=raw_reply,
            served_model=served_model,
        )
        for judgement_id, score, failure, reason, parts, claims, raw_reply, served_model in rows
    }


def search_reasons(store: Store, phrase: str, positions: Ids) -> Ids:
    """Return the rowids of reasons that contain `phrase`, ignoring case, in the pages of `positions`."""
    query = "SELECT rowid FROM judgements WHERE rowid >= ? AND rowid < ? AND regexp_matches(reason, ?, 'il')"
    matching_positions, page_size = [np.empty(0, np.int64)], 8 * ROW_GROUP_SIZE
    for page in np.flatnonzero(np.bincount(positions[positions >= 0] // page_size)).tolist():
        # One transaction per page, or DuckDB would keep every reason in memory and block writers.
        with store.read_transaction() as connection:
            result = connection.execute(query, [page * page_size, (page + 1) * page_size, phrase])
            matching_positions.append(np.asarray(result.fetchnumpy()["rowid"]))
    return np.concatenate(matching_positions)


def read_mean_parts(store: Store, ids: Ids) -> dict[str, float]:
    with store.read_transaction() as connection:
        register_ids(connection, ids)
        query = """SELECT part.key, avg(part.value) FROM (
                       SELECT unnest(map_entries(parts::JSON::MAP(VARCHAR, DOUBLE))) AS part
                       FROM judgements WHERE id IN (FROM requested_ids)
                   ) GROUP BY ALL ORDER BY ALL"""
        return dict(connection.execute(query).fetchall())


class JudgementCursor(NamedTuple):
    """A reader's position in the append-only `judgements` table."""

    row_count: int = 0
    last_id: int = NO_JUDGEMENT_ID


def read_new_judgements(store: Store, cursor: JudgementCursor) -> tuple[JudgementCursor, pd.DataFrame | None]:
    """Return the new cursor, and the `source`, `subject` and `purpose` of the rows after `cursor`.

    The rows are None if `cursor` does not match the table, so that everything must be reloaded.
    """
    with store.read_transaction() as connection:
        row_count = count_rows(connection, "judgements")
        boundary_query = "SELECT rowid + 1, id FROM judgements WHERE rowid IN (?, ?)"
        id_by_row_count = dict(
            connection.execute(boundary_query, [cursor.row_count - 1, row_count - 1]).fetchall()
        )
        new_cursor = JudgementCursor(row_count, id_by_row_count.get(row_count, NO_JUDGEMENT_ID))
        if id_by_row_count.get(cursor.row_count) != cursor.last_id:
            return new_cursor, None
        query = "SELECT source, subject, purpose FROM judgements WHERE rowid >= ?"
        return new_cursor, connection.execute(query, [cursor.row_count]).df()
