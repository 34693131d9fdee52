"""The files that stores exchange. A segment is a zip of Arrow tables, and its name has its checksum.

A segment is only data: its tables and columns must match the schema of its store format, and nothing in it
is used as SQL or as a path.
"""

import io
import re
import zipfile
from contextlib import closing
from functools import cache
from hashlib import sha256
from typing import NamedTuple, Self

import duckdb
import pyarrow as pa

from groundboard.model.clock import get_utc_now
from groundboard.store import migrations
from groundboard.store.engine import connect_in_memory
from groundboard.store.queries import insert_arrow, select_arrow
from groundboard.store.union import RowBatch, list_shared_tables

_FILE_NAME = re.compile(r"\d{8}T\d{12}-f(\d{1,4})-(\d{1,12})-([0-9a-f]{32})\.piece", re.ASCII)
_DEPENDENCY_TABLE = "needs"
_DEPENDENCY_SCHEMA = pa.schema([pa.field("id", pa.int64(), nullable=False)])


class CorruptSegmentError(Exception):
    """A segment does not match its checksum, or the schema of its store format."""


class SegmentFile(NamedTuple):
    """A segment's file name, and the fields that it encodes after its timestamp."""

    name: str
    format_version: int
    size: int
    checksum: str

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Return None if `name` is not a segment's."""
        match = _FILE_NAME.fullmatch(name)
        return cls(name, int(match[1]), int(match[2]), match[3]) if match else None

    @property
    def is_supported(self) -> bool:
        return self.format_version <= len(migrations.MIGRATIONS)


class Segment(NamedTuple):
    tables: RowBatch
    required_judgement_ids: list[int]
    """A sample of the judgements of this segment's runs. Its variants are added only after all of these."""


def encode_segment(segment: Segment) -> tuple[str, bytes]:
    """Return the file's name and content."""
    dependencies = pa.table({"id": segment.required_judgement_ids}, _DEPENDENCY_SCHEMA)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for table, rows in {**segment.tables, _DEPENDENCY_TABLE: dependencies}.items():
            if len(rows):
                archive.writestr(table, _encode_table(rows))
    content = buffer.getvalue()
    fields = f"f{len(migrations.MIGRATIONS)}-{len(content)}-{_compute_checksum(content)}"
    return f"{get_utc_now():%Y%m%dT%H%M%S%f}-{fields}.piece", content


def decode_segment(file: SegmentFile, content: bytes) -> Segment:
    """Return the segment in the current store format, or raise CorruptSegmentError."""
    if _compute_checksum(content) != file.checksum:
        raise CorruptSegmentError
    schemas = _get_schemas(migrations.MIGRATIONS[: file.format_version]) | {
        _DEPENDENCY_TABLE: _DEPENDENCY_SCHEMA
    }
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            tables = {name: _decode_table(archive.read(name), schemas[name]) for name in archive.namelist()}
    except zipfile.BadZipFile, pa.ArrowException, KeyError, ValueError, OSError:
        raise CorruptSegmentError from None
    judgement_ids = tables.pop(_DEPENDENCY_TABLE)["id"].to_pylist() if _DEPENDENCY_TABLE in tables else []
    if file.format_version < len(migrations.MIGRATIONS):
        tables = _migrate_tables(tables, file.format_version)
    if not (tables := {table: rows for table, rows in tables.items() if len(rows)}):
        raise CorruptSegmentError
    return Segment(tables, judgement_ids)


def _compute_checksum(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def _encode_table(rows: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    return sink.getvalue()


def _decode_table(content: bytes, schema: pa.Schema) -> pa.Table:
    rows = pa.ipc.open_stream(content).read_all()
    rows.validate(full=True)
    return rows.cast(schema)  # Raises for an unknown column, and for a null in a NOT NULL column.


@cache
def _get_schemas(statements: tuple[str, ...]) -> dict[str, pa.Schema]:
    """Return the schema of each shared table that the migration `statements` create."""
    with closing(connect_in_memory()) as connection:
        for statement in statements:
            connection.execute(statement)
        query = "SELECT table_name, column_name FROM information_schema.columns WHERE is_nullable = 'NO'"
        required_columns = set(connection.execute(query).fetchall())
        return {
            table: pa.schema(
                field.with_nullable((table, field.name) not in required_columns)
                for field in select_arrow(connection, f"FROM {table}").schema
            )
            for table in list_shared_tables(connection)
        }


def _migrate_tables(tables: RowBatch, version: int) -> dict[str, pa.Table]:
    """Load `tables` into an empty store of format `version`, and apply the migrations that a store gets.

    A segment has an arbitrary subset of a store's rows. So a migration must compute each row of a shared
    table from one old row, deterministically, or the union would keep two versions of that row.
    """
    with closing(connect_in_memory()) as connection:
        for statement in migrations.MIGRATIONS[:version]:
            connection.execute(statement)
        for table, rows in tables.items():
            insert_arrow(connection, table, rows)
        try:
            migrations.apply_migrations(connection, version)
        except duckdb.DataError, duckdb.IntegrityError:
            raise CorruptSegmentError from None
        return {
            table: select_arrow(connection, f"FROM {table}").cast(schema)
            for table, schema in _get_schemas(migrations.MIGRATIONS).items()
        }
