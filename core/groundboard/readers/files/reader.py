"""Select the reader for a file's format, and apply the same column names and limits to every format."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from groundboard.readers.files import limits
from groundboard.readers.files.delimited import read_delimited_records
from groundboard.readers.files.errors import ErrorCollector, quote_value
from groundboard.readers.files.json_records import read_json_records
from groundboard.readers.files.records import FileRecord, normalize_column_name

if TYPE_CHECKING:
    import pandas as pd

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUPPORTED_SUFFIXES = (*JSON_SUFFIXES, *DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES, ".parquet")


def read_records(
    path: str | Path,
    *,
    known_columns: Collection[str],
    errors: ErrorCollector | None = None,
    frame: pd.DataFrame | None = None,
) -> Iterator[FileRecord]:
    """Yield the non-empty rows of the file at `path` or, if given, of `frame`, which `path` then names.

    `known_columns` are the names that the caller understands, which distinguish a header from a title.
    After the last row, raise one InputError with all errors, including those that the caller added to
    `errors`.
    """
    errors = errors or ErrorCollector(Path(path))
    normalized_keys: set[str] = set()
    try:
        for index, record in enumerate(_read_raw_records(errors, known_columns, frame)):
            if index == limits.MAX_ROWS:
                errors.raise_error(limits.TOO_MANY_ROWS)
            if not normalized_keys.issuperset(record.fields):
                record = normalize_record_keys(record, normalized_keys, errors)
            has_value = False
            for name, value in record.fields.items():
                if type(value) is not str or len(value) > limits.MAX_TEXT_LENGTH:
                    if message := limits.find_exceeded_limit(value):
                        errors.raise_error(message, record.location, name)
                    has_value = has_value or value is not None
                elif value:
                    has_value = True
            if has_value:
                yield record
    except UnicodeError:
        errors.raise_error("its text cannot be decoded. Save it again, as UTF-8.")
    except FileNotFoundError:
        errors.raise_error("there is no such file. Check the path.")
    except OSError as error:
        errors.raise_error(
            f"it cannot be read ({error.strerror or error}). Check the path, permissions and file locks."
        )
    errors.raise_if_any()


def supports_null(path: Path) -> bool:
    """Return whether the file's format distinguishes a null value from an empty string."""
    return path.suffix.lower() not in (*DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES)


def _read_raw_records(
    errors: ErrorCollector, known_columns: Collection[str], frame: pd.DataFrame | None
) -> Iterator[FileRecord]:
    if frame is not None:
        from groundboard.readers.files.columnar import read_frame_records

        return read_frame_records(frame, errors)
    path = errors.path
    size = path.stat().st_size
    if size > limits.MAX_FILE_BYTES:
        errors.raise_error(limits.TOO_LARGE)
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in SUPPORTED_SUFFIXES:
        errors.raise_error(
            "this kind of file cannot be read. Save it as .jsonl, .json, .csv, .tsv, .xlsx or .parquet."
        )
    if not size:
        return iter(())
    if suffix in JSON_SUFFIXES:
        # A row takes at least 3 bytes ("{}" and a newline), so a small file need not be counted.
        if size > 3 * limits.MAX_ROWS and _estimate_json_row_count(path) > limits.MAX_ROWS:
            errors.raise_error(limits.TOO_MANY_ROWS)
        return read_json_records(errors, known_columns)
    if suffix in DELIMITED_SUFFIXES:
        return read_delimited_records(errors, known_columns)
    # pyarrow and openpyxl are slow to import.
    if suffix == ".parquet":
        from groundboard.readers.files.columnar import read_parquet_records

        return read_parquet_records(errors)
    from groundboard.readers.files.workbook import read_workbook_records

    return read_workbook_records(errors, known_columns)


def _estimate_json_row_count(path: Path) -> int:
    """Estimate the row count of a JSONL file without parsing it."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 20) + file.readline(1 << 20), b"")
        return sum(block.count(b"\n{") + block.startswith(b"{") for block in blocks)


def normalize_record_keys(
    record: FileRecord, normalized_keys: set[str], errors: ErrorCollector
) -> FileRecord:
    """Return `record` with normalized keys.

    They are added to `normalized_keys`, so that the caller can skip rows that need no change.
    """
    fields = {}
    for key, value in record.fields.items():
        name = normalize_column_name(key)
        if name in fields:
            errors.add_error(f"two fields are named {quote_value(name)}. Rename one.", record.location)
        fields[name] = value
    normalized_keys.update(fields)
    if len(normalized_keys) > limits.MAX_COLUMNS:
        errors.raise_error(limits.TOO_MANY_COLUMNS, record.location)
    return record._replace(fields=fields)
