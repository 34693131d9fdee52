"""Size limits for input files. docs/files.md states the same values."""

from typing import Any

from groundboard.readers.files.errors import ErrorCollector

MAX_FILE_BYTES = 2 * 1024**3
"""Applies both on disk and after decompression."""
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 50 * 1024**2
"""Up to this decompressed size, any compression ratio is allowed."""
MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_TEXT_LENGTH = 2_000_000
MAX_DEPTH = 50

TOO_LONG = f"a text is longer than the limit of {MAX_TEXT_LENGTH:,} characters. Shorten it."
TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels. Flatten them."
TOO_MANY_ROWS = f"there are more rows than the limit of {MAX_ROWS:,}. Split the file."
TOO_MANY_COLUMNS = f"there are more columns than the limit of {MAX_COLUMNS:,}. Remove those not needed."
TOO_LARGE = f"the content is larger than the limit of {MAX_FILE_BYTES // 1024**3} GiB. Split the file."


def find_exceeded_limit(value: Any, depth: int = 1) -> str | None:
    """Return the error message for the length or depth limit that `value` exceeds, or None."""
    if isinstance(value, str):
        return TOO_LONG if len(value) > MAX_TEXT_LENGTH else None
    if not isinstance(value, list | dict):
        return None
    if depth > MAX_DEPTH:
        return TOO_DEEP
    for item in value.values() if isinstance(value, dict) else value:
        if message := find_exceeded_limit(item, depth + 1):
            return message
    return None


def validate_decompressed_size(size: int, errors: ErrorCollector) -> None:
    """Reject a compressed file by its declared `size`, before anything is decompressed."""
    if size > MAX_FILE_BYTES:
        errors.raise_error(TOO_LARGE)
    if size > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * errors.path.stat().st_size):
        errors.raise_error(
            f"its compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. Save it as CSV."
        )
