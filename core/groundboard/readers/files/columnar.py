"""Read Parquet files and DataFrames, whose cells are typed."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from groundboard.readers.files import limits
from groundboard.readers.files.errors import ErrorCollector, quote_value, replace_lone_surrogates
from groundboard.readers.files.records import FileRecord

_BATCH_ROWS = 128


def read_parquet_records(errors: ErrorCollector) -> Iterator[FileRecord]:
    """Yield the records of a Parquet file, with keys not yet normalized."""
    try:
        with errors.path.open("rb") as source, pyarrow.parquet.ParquetFile(source) as file:
            metadata = file.metadata
            if metadata.num_rows > limits.MAX_ROWS:
                errors.raise_error(limits.TOO_MANY_ROWS)
            sizes = [metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)]
            if sum(sizes) > limits.MAX_FILE_BYTES:
                errors.raise_error(limits.TOO_LARGE)
            # A repeated string is stored once, so one row may decompress to the size of its row group.
            max_batch_rows = limits.MAX_FILE_BYTES // max([1, *sizes])
            decompressed_bytes = row_number = 0
            for batch in file.iter_batches(min(_BATCH_ROWS, max_batch_rows)):
                decompressed_bytes += batch.nbytes
                if decompressed_bytes > limits.MAX_FILE_BYTES:
                    errors.raise_error(limits.TOO_LARGE)
                for row in batch.to_pylist():
                    row_number += 1
                    row.pop("__index_level_0__", None)
                    yield FileRecord(row_number, _to_json_value(row), "row")
    except pyarrow.ArrowException, OSError, ValueError, OverflowError, RecursionError:
        errors.raise_error("this is not a valid Parquet file with text in UTF-8. Export it again.")


def read_frame_records(frame: pd.DataFrame, errors: ErrorCollector) -> Iterator[FileRecord]:
    """Yield the records of `frame`, with keys not yet normalized. A named index counts as a column."""
    if not isinstance(frame, pd.DataFrame):
        errors.raise_error(f"this is a {type(frame).__name__}. Pass a pandas DataFrame.")
    if len(frame) > limits.MAX_ROWS:
        errors.raise_error(limits.TOO_MANY_ROWS)
    if index_names := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(index_names)
    names = pd.Index(map(str, frame.columns))
    if names.has_duplicates:
        errors.raise_error(f"two columns are named {quote_value(names[names.duplicated()][0])}. Rename one.")
    keys = names.tolist()
    # Rows count from 1, as in a file.
    for row_number, cells in enumerate(frame.itertuples(index=False, name=None), 1):
        try:
            yield FileRecord(row_number, dict(zip(keys, map(_to_json_value, cells), strict=True)), "row")
        except RecursionError:
            errors.raise_error(limits.TOO_DEEP, f"row {row_number}")


def _to_json_value(value: Any) -> Any:
    """Convert `value` to the Python value that parsing it from JSON would give."""
    if isinstance(value, str):
        return replace_lone_surrogates(str(value))
    if isinstance(value, np.ndarray | np.generic):
        return _to_json_value(value.tolist())
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is pd.NA or (isinstance(value, float | Decimal | type(pd.NaT)) and value != value):
        return None
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    return value
