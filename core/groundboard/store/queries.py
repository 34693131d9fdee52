"""Generic queries on an open connection."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from groundboard.model.arrays import Ids

type QueryRow = dict[str, Any]


def select_records(connection: DuckDBPyConnection, query: str, *parameters: object) -> list[QueryRow]:
    """Return each row of a small result as a dictionary by column name."""
    result = connection.execute(query, parameters)
    column_names = [column[0] for column in result.description]
    return [dict(zip(column_names, row, strict=True)) for row in result.fetchall()]


def select_scalar(connection: DuckDBPyConnection, query: str, *parameters: object) -> Any:
    """Return the first column of the first row of the result."""
    return connection.execute(query, parameters).fetchall()[0][0]


def select_arrow(connection: DuckDBPyConnection, query: str, *parameters: object) -> pa.Table:
    return connection.sql(query, params=parameters).to_arrow_table()


def register_ids(connection: DuckDBPyConnection, ids: Iterable[int] | Ids) -> None:
    """Register `ids` as the table `requested_ids`, for subsequent queries on `connection`."""
    connection.register(
        "requested_ids", pa.table({"id": ids if isinstance(ids, np.ndarray) else np.fromiter(ids, np.int64)})
    )


def insert_arrow(
    connection: DuckDBPyConnection, table: str, rows: pa.Table, *, skip_existing: bool = False
) -> None:
    connection.register("incoming", rows)
    condition = f" WHERE id NOT IN (SELECT id FROM {table})" if skip_existing else ""
    connection.execute(f"INSERT INTO {table} BY NAME SELECT * FROM incoming{condition}")
    connection.unregister("incoming")


def insert_rows(connection: DuckDBPyConnection, table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert a few `rows`, and skip those whose id already exists."""
    if rows:
        insert_arrow(connection, table, pa.Table.from_pylist(rows), skip_existing=True)


def list_tables(connection: DuckDBPyConnection) -> list[str]:
    """Return the names of the data tables. They come from the schema, so a new table needs no new code."""
    query = "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() ORDER BY ALL"
    return [name for (name,) in connection.execute(query).fetchall() if name != "migrations"]


def count_rows(connection: DuckDBPyConnection, table: str) -> int:
    return int(select_scalar(connection, f"SELECT count(*) FROM {table}"))
