"""In-memory DuckDB engines, to which store files are attached."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from groundboard.store.migrations import apply_migrations

# Small row groups keep both an append and the lookup of one text cheap in a large store.
ROW_GROUP_SIZE = 16_384
_ENGINE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_idle_engines: defaultdict[int, list[DuckDBPyConnection]] = defaultdict(list)
"""By process id, because an engine's threads do not survive a fork."""


def connect_in_memory() -> DuckDBPyConnection:
    """Return an empty database that loads no extension."""
    return duckdb.connect(config=_ENGINE_CONFIG)


def connect_to_empty_store() -> closing[DuckDBPyConnection]:
    """Return a connection to the current schema without rows, for reading only."""
    return closing(_get_empty_database(os.getpid()).cursor())


@cache
def _get_empty_database(process_id: int) -> DuckDBPyConnection:
    """`process_id` keeps a fork from sharing the engine."""
    database = connect_in_memory()
    apply_migrations(database, 0)
    return database


@contextmanager
def attach_file(path: Path, *options: str) -> Iterator[DuckDBPyConnection]:
    """Yield a connection to the database at `path`. `options` are those of DuckDB's ATTACH."""
    all_options = ", ".join(("TYPE duckdb", f"ROW_GROUP_SIZE {ROW_GROUP_SIZE}", *options))
    escaped_path = str(path).replace("'", "''")  # ATTACH takes no parameters.
    # Starting an engine takes ten times as long as attaching a file, so it is reused unless the block raises.
    idle_engines = _idle_engines[os.getpid()]
    try:
        engine = idle_engines.pop()
    except IndexError:
        engine = connect_in_memory()
    try:
        with closing(engine.cursor()) as connection:
            connection.execute(f"ATTACH '{escaped_path}' AS store ({all_options}); USE store")
            yield connection
        engine.execute("DETACH store")
    except BaseException:
        engine.close()
        raise
    idle_engines.append(engine)
