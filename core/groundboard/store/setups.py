"""The table of judge setups."""

from collections.abc import Iterable

from duckdb import DuckDBPyConnection

from groundboard.model.buckets import Bucket
from groundboard.model.judge_setup import JudgeSetup
from groundboard.store.queries import insert_rows, select_records


def add_setups(connection: DuckDBPyConnection, setups: Iterable[JudgeSetup]) -> None:
    rows = [
        {
            "id": setup.id,
            "judge": setup.judge,
            "sdk_version": setup.sdk_version,
            "rubric": setup.rubric,
            "levels": list(map(str, setup.levels)),
            "endpoint": setup.endpoint,
            "deployment": setup.deployment,
            "reasoning": setup.reasoning,
        }
        for setup in set(setups)
    ]
    insert_rows(connection, "setups", rows)


def read_setups(connection: DuckDBPyConnection) -> dict[int, JudgeSetup]:
    """Return every setup by its id."""
    return {
        row["id"]: JudgeSetup(
            judge=row["judge"],
            sdk_version=row["sdk_version"],
            rubric=row["rubric"],
            levels=tuple(map(Bucket, row["levels"])),
            endpoint=row["endpoint"],
            deployment=row["deployment"],
            reasoning=row["reasoning"],
        )
        for row in select_records(connection, "FROM setups ORDER BY id")
    }
