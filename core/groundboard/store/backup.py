"""Create a verified copy of a store that may be in use."""

import stat
from pathlib import Path

from groundboard.store.database import Store
from groundboard.store.queries import count_rows, list_tables

_ROWS_PER_PAGE = 32_768


def create_backup(store: Store, file: Path) -> None:
    """Copy `store` to `file`, and raise `StoreError` if it is damaged. It is locked only while copying."""
    _verify_store(store.copy_to(file))
    # Copy the permissions, so that the backup of a private store is private.
    file.chmod(stat.S_IMODE(store.path.stat().st_mode) | stat.S_IWUSR)


def _verify_store(store: Store) -> None:
    """Read every value, since DuckDB detects a damaged block only when it reads it."""
    with store.read_transaction() as connection:
        row_counts = {table: count_rows(connection, table) for table in list_tables(connection)}
    for table, row_count in row_counts.items():
        for start in range(0, row_count, _ROWS_PER_PAGE):
            # One transaction per page, or DuckDB would keep the whole file in memory.
            with store.read_transaction() as connection:
                query = f"SELECT max(hash(COLUMNS(*))) FROM {table} WHERE rowid >= ? AND rowid < ?"
                connection.execute(query, [start, start + _ROWS_PER_PAGE]).fetchall()
