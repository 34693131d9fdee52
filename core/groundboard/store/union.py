"""The union of two stores, for both `merge` and `sync`: read one's rows in batches, add them to the other.

Rows are only appended, and equal keys mean equal rows, so a union can be repeated and applied in any order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from groundboard.model.arrays import Ids
from groundboard.store.database import Store
from groundboard.store.migrations import LOCAL_TABLES
from groundboard.store.queries import insert_arrow, list_tables, register_ids, select_arrow

type RowBatch = Mapping[str, pa.Table]
"""Rows by table. It has all of a revision's `answers` and `numbers`, or none of them."""

BATCH_BYTES = 32_000_000
"""The uncompressed size above which a batch is complete."""
_LARGE_TABLES = ("texts", "judgements")
_FIRST_PAGE_ROWS, _MAX_PAGE_ROWS = 2048, 65_536


def list_shared_tables(connection: DuckDBPyConnection) -> list[str]:
    return [table for table in list_tables(connection) if table not in LOCAL_TABLES]


def list_keyed_tables(connection: DuckDBPyConnection) -> list[str]:
    """Return the shared tables except `numbers`, whose rows are only ever copied with their `answers`."""
    return [table for table in list_shared_tables(connection) if table != "numbers"]


def get_key_column(table: str) -> str:
    return "content" if table == "answers" else "id"


def find_rows(connection: DuckDBPyConnection, table: str, keys: Ids) -> pa.Table:
    """Return the columns `key` and `rowid` for the rows of `table` that have one of `keys`."""
    register_ids(connection, keys)
    query = f"SELECT {get_key_column(table)} AS key, rowid FROM {table} WHERE key IN (FROM requested_ids)"
    return select_arrow(connection, query)


def select_new_rows(connection: DuckDBPyConnection, table: str, rows: pa.Table) -> pa.Table:
    keys = rows[get_key_column(table)]
    existing_keys = find_rows(connection, table, keys.to_numpy())["key"]
    return rows.filter(pc.invert(pc.is_in(keys, existing_keys))) if len(existing_keys) else rows


def read_batches(store: Store, row_ids: Mapping[str, Ids]) -> Iterator[RowBatch]:
    """Yield the rows that have `row_ids`, which are ascending and by table. No lock is held at a yield.

    The last batch has all small tables, whose rows make a variant visible. So a union that is interrupted
    shows no incomplete variant.
    """
    pending_pages: list[RowBatch] = []
    byte_count = 0
    for page in _read_large_tables(store, row_ids):
        pending_pages.append(page)
        byte_count += count_bytes(page)
        if byte_count > BATCH_BYTES:
            yield concat_batches(pending_pages)
            pending_pages, byte_count = [], 0
    with store.read_transaction() as connection:
        for table, table_row_ids in row_ids.items():
            if table not in (*_LARGE_TABLES, "answers"):
                pending_pages.append({table: _read_rows(connection, table, table_row_ids)})
    if pending_pages:
        yield concat_batches(pending_pages)


def insert_batches(connection: DuckDBPyConnection, batches: Sequence[RowBatch]) -> Counter[str]:
    """Insert the rows whose keys the store lacks, and return their count by table."""
    added_counts: Counter[str] = Counter()
    for table, rows in concat_batches(batches).items():
        if table not in ("answers", "numbers"):
            new_rows = select_new_rows(connection, table, rows)
            _, first_indexes = np.unique(new_rows["id"].to_numpy(), return_index=True)
            if len(first_indexes) < len(new_rows):
                new_rows = new_rows.take(np.sort(first_indexes))
            insert_arrow(connection, table, new_rows)
            added_counts[table] = len(new_rows)
    # `numbers` refers to answers by position, and two batches may order one revision's answers differently.
    for batch in batches:
        if "answers" in batch:
            answers = select_new_rows(connection, "answers", batch["answers"])
            insert_arrow(connection, "answers", answers)
            added_counts["answers"] += len(answers)
            if numbers := batch.get("numbers"):
                insert_arrow(
                    connection, "numbers", numbers.filter(pc.is_in(numbers["content"], answers["content"]))
                )
    return added_counts


def concat_batches(batches: Iterable[RowBatch]) -> RowBatch:
    parts = defaultdict(list)
    for batch in batches:
        for table, rows in batch.items():
            parts[table].append(rows)
    return {table: pa.concat_tables(table_parts) for table, table_parts in parts.items()}


def count_bytes(batch: RowBatch) -> int:
    return sum(rows.nbytes for rows in batch.values())


def _read_large_tables(store: Store, row_ids: Mapping[str, Ids]) -> Iterator[RowBatch]:
    for table in _LARGE_TABLES:
        if table in row_ids:
            yield from _read_pages(store, table, row_ids[table])
    if "answers" in row_ids:
        yield from _read_revision_answers(store, row_ids["answers"])


def _read_pages(store: Store, table: str, row_ids: Ids) -> Iterator[RowBatch]:
    """Yield pages of about BATCH_BYTES at most, each sized by the row width of the previous page."""
    page_size = _FIRST_PAGE_ROWS
    while len(row_ids):
        with store.read_transaction() as connection:
            rows = _read_rows(connection, table, row_ids[:page_size])
        yield {table: rows}
        row_ids = row_ids[page_size:]
        page_size = min(BATCH_BYTES * len(rows) // rows.nbytes + 1, 4 * page_size, _MAX_PAGE_ROWS)


def _read_revision_answers(store: Store, row_ids: Ids) -> Iterator[RowBatch]:
    """Yield all `answers` and `numbers` of each revision that has an answer among `row_ids`."""
    with store.read_transaction() as connection:
        content_hashes = pc.unique(_read_rows(connection, "answers", row_ids, "content")["content"])
    for content_hash in content_hashes.to_pylist():
        with store.read_transaction() as connection:
            batch = {
                table: select_arrow(connection, f"FROM {table} WHERE content = ?", content_hash)
                for table in ("answers", "numbers")
            }
        yield batch


def _read_rows(connection: DuckDBPyConnection, table: str, row_ids: Ids, columns: str = "*") -> pa.Table:
    register_ids(connection, row_ids)
    # The range lets DuckDB skip row groups.
    query = f"SELECT {columns} FROM {table} WHERE rowid BETWEEN ? AND ? AND rowid IN (FROM requested_ids)"
    return select_arrow(connection, query, int(row_ids[0]), int(row_ids[-1]))
