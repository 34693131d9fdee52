"""Add all rows of another store file to a store."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from groundboard.model.errors import InputError
from groundboard.store.database import Store
from groundboard.store.queries import select_arrow
from groundboard.store.union import (
    get_key_column,
    insert_batches,
    list_keyed_tables,
    read_batches,
    select_new_rows,
)


def merge_stores(store: Store, source: Store) -> dict[str, int]:
    """Add the rows of `source` to `store`, and return the count of new rows by table.

    Each batch is one short transaction, so other processes can use `store` meanwhile.
    """
    if store.exists() and source.exists() and store.path.samefile(source.path):
        raise InputError(f"{source.path} is the store itself. Name the store to merge into with --db.")
    with _create_temporary_directory(store) as directory:
        # The copy is migrated in place of `source`, and does not change between two batches.
        copy = source.copy_to(directory / "other.duckdb")
        with copy.read_transaction() as connection:
            source_keys = {
                table: select_arrow(connection, f"SELECT {get_key_column(table)}, rowid FROM {table}")
                for table in list_keyed_tables(connection)
            }
        with store.read_transaction() as connection:
            row_ids = {
                table: new_rows["rowid"].to_numpy()
                for table, keys in source_keys.items()
                if (new_rows := select_new_rows(connection, table, keys))
            }
        added_counts: Counter[str] = Counter()
        for batch in read_batches(copy, row_ids):
            with store.write_transaction() as connection:
                added_counts += insert_batches(connection, [batch])
    return {table: added_counts[table] for table in source_keys}


@contextmanager
def _create_temporary_directory(store: Store) -> Iterator[Path]:
    """Yield a directory beside `store`. Its name is fixed, so a merge removes what a killed one left."""
    directory = store.get_sidecar_path("merging")
    with store.acquire_lock():  # Raises StoreError if the store's directory is not writable.
        pass
    with FileLock(store.get_sidecar_path("merging.lock")):
        try:
            with store.acquire_lock():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir(mode=0o700)
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
