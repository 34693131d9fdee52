"""Translate errors of DuckDB and the operating system into a `StoreError` with a hint."""

from pathlib import Path

from groundboard.model.errors import StoreError

_STALE_WAL_MARKERS = ("WAL does not match database file", "WAL checkpoint iteration does not match")
_MESSAGES_BY_MARKERS = (
    (
        ("conflicting lock", "could not set lock", "used by another process", "file handle conflict"),
        "is held open by another program. Close it there, then try again.",
    ),
    (
        ("no space left", "disk quota", "not enough space", "file too large"),
        "cannot grow: the disk is full. Earlier results are intact. Free some space, then try again.",
    ),
    (
        ("permission denied", "read-only", "access is denied"),
        "or its directory is read-only. Allow writing to both, or use a copy in another directory.",
    ),
    (
        ("not a valid duckdb", "checksum", "corrupt", "could not read enough bytes", "deserialize"),
        "is damaged, or is not a store. Restore a backup, or pass another --db.",
    ),
)


def translate_error(error: Exception, store_path: Path) -> StoreError:
    detail = str(error).splitlines()[0]
    if any(marker in detail for marker in _STALE_WAL_MARKERS):
        return StoreError(
            f"{store_path}.wal is the log of another copy of the store, such as one that a backup has "
            f"replaced. Move it away or delete it, then try again. {store_path} was left untouched."
        )
    for markers, message in _MESSAGES_BY_MARKERS:
        if any(marker in str(error).lower() for marker in markers):
            return StoreError(f"The store {store_path} {message} ({detail})")
    return StoreError(f"Cannot use the store {store_path}: {detail}")
