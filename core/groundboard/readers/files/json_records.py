"""Read JSONL, a JSON array, or an object that wraps the rows. The content determines which."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import orjson

from groundboard.readers.files import limits
from groundboard.readers.files.encodings import open_unicode
from groundboard.readers.files.errors import ErrorCollector, replace_lone_surrogates
from groundboard.readers.files.records import FileRecord, normalize_column_name

# The fallback for what orjson rejects but Python's json module writes: bare NaN and lone surrogates.
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_VALUE_SEPARATOR = re.compile(r"[\s,\ufeff]*")


def read_json_records(errors: ErrorCollector, known_columns: Collection[str]) -> Iterator[FileRecord]:
    """Yield the records of a JSON or JSONL file, with keys not yet normalized."""
    with open_unicode(errors) as file:
        lines = enumerate(file, 1)
        line_number, first_line = next(
            ((line_number, line) for line_number, line in lines if line.strip()), (1, "")
        )
        if not (first_line.lstrip().startswith("{") and first_line.rstrip().endswith("}")):
            yield from _parse_values(first_line + file.read(), line_number, errors, known_columns)
            return
        for line_number, line in chain([(line_number, first_line)], lines):  # noqa: B020
            try:
                value = orjson.loads(line)
            except orjson.JSONDecodeError:
                yield from _parse_values(line, line_number, errors, known_columns)
                continue
            if line is not first_line and type(value) is dict and "rows" not in value:
                yield FileRecord(line_number, value)
            else:
                yield from _unwrap_records(value, line_number, errors, known_columns)


def _parse_values(
    text: str, line: int, errors: ErrorCollector, known_columns: Collection[str]
) -> Iterator[FileRecord]:
    """Yield the records of each JSON value in `text`, which starts on `line`."""
    first_line, counted_offset, end = line, 0, 0
    has_surrogates = _SURROGATE_ESCAPE.search(text) is not None
    while (separator := _VALUE_SEPARATOR.match(text, end)) and (start := separator.end()) < len(text):
        line += text.count("\n", counted_offset, start)
        counted_offset = start
        try:
            value, end = _LENIENT_DECODER.raw_decode(text, start)
            if has_surrogates:
                value = _LENIENT_DECODER.decode(
                    replace_lone_surrogates(json.dumps(value, ensure_ascii=False))
                )
        except json.JSONDecodeError as error:
            error_line = first_line + text.count("\n", 0, min(error.pos, len(text.rstrip())))
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            errors.add_error(
                f"this is not valid JSON ({cause}, column {error.colno}). Fix it.", f"line {error_line}"
            )
            return
        except RecursionError:
            errors.raise_error(limits.TOO_DEEP, f"line {line}")
        except ValueError:
            errors.raise_error("a number has thousands of digits. Put it in quotes.", f"line {line}")
        yield from _unwrap_records(value, line, errors, known_columns)


def _unwrap_records(
    value: Any, line: int, errors: ErrorCollector, known_columns: Collection[str]
) -> Iterator[FileRecord]:
    rows = _find_wrapped_rows(value, known_columns) if isinstance(value, dict) else value
    if not isinstance(rows, list):
        records: Iterator[FileRecord] = iter([FileRecord(line, value)])
    elif len(rows) > limits.MAX_ROWS:
        errors.raise_error(limits.TOO_MANY_ROWS)
    else:
        records = (FileRecord(number, row, "record") for number, row in enumerate(rows, 1))
    for record in records:
        if isinstance(record.fields, dict):
            yield record
        else:
            errors.add_error(
                'this is not an object. Write each row as {"field": value, ...}.', record.location
            )


def _find_wrapped_rows(value: dict[str, Any], known_columns: Collection[str]) -> list[Any] | None:
    """Return the rows of a wrapper such as `{"rows": [...]}`, or None if `value` is itself a row."""
    if any(normalize_column_name(key) in known_columns for key in value):
        return None
    if rows := _parse_split_table(value):
        return rows
    if isinstance(rows := value.get("rows"), list):
        return rows
    tables = [item for item in value.values() if isinstance(item, list) and item and type(item[0]) is dict]
    return tables[0] if len(tables) == 1 else None


def _parse_split_table(value: dict[str, Any]) -> list[Any] | None:
    """Return the rows of `{"columns": [...], "data": [[...]]}`, as pandas and MLflow write a table."""
    names, rows = value.get("columns"), value.get("data")
    if not isinstance(names, list) or not isinstance(rows, list):
        return None
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return None
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]
