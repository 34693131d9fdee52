"""Helpers that read a store with DuckDB directly, without migrating it."""

import duckdb


def run_query(path, sql):
    with duckdb.connect(str(path), read_only=True) as connection:
        return connection.execute(sql).fetchall()


def dump_as_text(path):
    """Return every value as text, for searching. The file's bytes are compressed and cannot be searched."""
    return repr([run_query(path, f"FROM {table}") for (table,) in run_query(path, "SHOW TABLES")])
