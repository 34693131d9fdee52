"""Parse the numbers in an answer's extra columns, such as its latency, tokens and cost."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from groundboard.model.warnings import WarningHandler, log_warning
from groundboard.readers.files import parse_number
from groundboard.readers.files.errors import quote_value
from groundboard.readers.suite.cells import is_placeholder, parse_nested
from groundboard.readers.suite.flatten import TOOL_SCORES_KEY

LATENCY, COST = "latency", "cost"
MAX_NUMERIC_COLUMNS = 100
"""The limit on numeric columns. Those that the most answers have are kept."""

_UNITS_PER_SECOND = dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
_UNITS_PER_SECOND |= dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1000)
_UNIT = "|".join(_UNITS_PER_SECOND)
# A duration without a unit could be in seconds or milliseconds, so it is not treated as latency.
_LATENCY = re.compile(
    rf"(?:total_?)?(?:latency|response_?time|(?:duration|elapsed(?:_?time)?|time)(?=.))"
    rf"(?:_?(?:in_)?[(\[]?({_UNIT})[)\]]?)?"
)
_COST = re.compile(r"(?:total_?)?cost(?:_?(?:in_)?[(\[]?(?:usd|eur|gbp|[$€£])[)\]]?)?")
_NUMBER_WITH_UNIT = re.compile(rf"(.*[0-9]) ?({_UNIT})")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,30})?(?:e-[0-9]{1,2})?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_DECIMAL_MARK = re.compile(r"([.,])[0-9]+$")


def parse_numeric_columns(
    extra_json_rows: Sequence[str], *, on_warning: WarningHandler = log_warning
) -> dict[str, NDArray[np.float64]]:
    """Return each numeric column of rows in the `Answer.details` format, with NaN for a missing number.

    `latency` is in seconds. A nested number has a dotted name, such as `usage.prompt_tokens`.
    """
    cells_by_column: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, text in enumerate(extra_json_rows):
        for name, value in _flatten_fields(orjson.loads(text)) if text else ():
            cells_by_column[name][row] = value
    numeric_columns: dict[str, NDArray[np.float64]] = {}
    # Latencies and costs have decimals, so they show what "1.234" means in a column of counts.
    decimal_samples = [
        islice(cells_by_column[name].values(), 1000)
        for name in cells_by_column
        if _get_canonical_name(name) in (LATENCY, COST)
    ]
    default_decimal_mark = _infer_decimal_mark(list(map(str, chain(*decimal_samples))))
    for name in sorted(
        cells_by_column, key=lambda name: (name not in (LATENCY, COST), -len(cells_by_column[name]), name)
    ):
        if (
            len(numeric_columns) < MAX_NUMERIC_COLUMNS
            and (
                values := _parse_column(
                    name, list(cells_by_column[name].values()), default_decimal_mark, on_warning
                )
            )
            is not None
        ):
            column = np.full(len(extra_json_rows), np.nan)
            column[list(cells_by_column[name])] = values
            # Merge the columns that share a canonical name, as after a change of logger.
            merged = numeric_columns.setdefault(_get_canonical_name(name), column)
            np.copyto(merged, column, where=np.isnan(merged))
    return numeric_columns


def _get_canonical_name(column: str) -> str:
    """Return `LATENCY` or `COST` if `column` is a spelling of one, and otherwise `column`."""
    if _LATENCY.fullmatch(column):
        return LATENCY
    return COST if _COST.fullmatch(column) else column


def find_present_columns(extra_json_rows: Iterable[str], requested_columns: Collection[str]) -> set[str]:
    """Return the `requested_columns` that at least one row has."""
    names = {name for text in extra_json_rows if text for name in orjson.loads(text)}
    return {*names, *map(_get_canonical_name, names)}.intersection(requested_columns)


def parse_extra_columns(extra_json: str, *, raw_columns: Sequence[str] = ()) -> dict[str, Any]:
    """Parse one row's extra columns into numbers, booleans and lists. `raw_columns` stay as text."""
    values = orjson.loads(extra_json) if extra_json else {}
    for name, value in list(values.items()):
        if (canonical_name := _get_canonical_name(name)) in (
            LATENCY,
            COST,
        ) and canonical_name not in raw_columns:
            number = _parse_column(name, [value])
            if name == canonical_name or values.get(canonical_name) is None:
                values[canonical_name] = None if number is None or np.isnan(number[0]) else float(number[0])
            if name == canonical_name:
                continue
        if isinstance(value, str) and name not in raw_columns:
            values[name] = _parse_typed_value(value)
    return values


def _parse_typed_value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    has_leading_zero = text[:1] == "0" and text[1:2].isdigit()
    if has_leading_zero or _get_ambiguous_mark(text) == "," or (number := parse_number(text)) is None:
        return parse_nested(text)
    return int(text) if text.isdecimal() else number


def _flatten_fields(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if type(value) is str and value[:1] == "{":
            value = parse_nested(value)
        if type(value) is not dict:
            yield name, value
        elif name != TOOL_SCORES_KEY:
            yield from ((f"{name}.{key}", item) for key, item in value.items())


def _parse_column(
    name: str, cells: list[Any], default_decimal_mark: str = "", on_warning: WarningHandler | None = None
) -> NDArray[np.float64] | None:
    """Return `cells` as numbers, with NaN for a text such as "timeout", or None if most are not numeric."""
    latency_match = _LATENCY.fullmatch(name)
    units_per_second = _UNITS_PER_SECOND.get(latency_match[1], 1) if latency_match else 1
    texts = [str(cell) if type(cell) in (str, int, float) else "" for cell in cells]
    if default_decimal_mark != "," and all(map(_PLAIN_NUMBER.fullmatch, texts)):
        values = np.array(texts, np.float64) / units_per_second
    else:
        unit_matches = [_NUMBER_WITH_UNIT.fullmatch(text) if latency_match else None for text in texts]
        texts = [
            match[1] if match else text.strip("$€£ \xa0")
            for text, match in zip(texts, unit_matches, strict=True)
        ]
        numbers = [parse_number(text) if len(text) < 40 else None for text in texts]
        numeric_texts = [text for text, number in zip(texts, numbers, strict=True) if number is not None]
        nonblank_count = sum(not (cell is None or is_placeholder(str(cell))) for cell in cells)
        if not numeric_texts or (
            2 * len(numeric_texts) <= nonblank_count and _get_canonical_name(name) not in (LATENCY, COST)
        ):
            return None
        decimal_mark = _infer_decimal_mark(numeric_texts) or default_decimal_mark
        if not decimal_mark and (
            ambiguous_text := next((text for text in numeric_texts if _get_ambiguous_mark(text) == ","), None)
        ):
            if on_warning:
                on_warning(
                    f"The column {quote_value(name)} is not read as numbers: {quote_value(ambiguous_text)} "
                    "may have a decimal comma. Write 1234 or 1.234."
                )
            return None
        values = np.array(numbers, np.float64)
        grouped_indexes = [
            index
            for index, text in enumerate(texts)
            if _get_ambiguous_mark(text) not in ("", decimal_mark or ".")
        ]
        values[grouped_indexes] = np.round(values[grouped_indexes] * 1000)
        values /= [_UNITS_PER_SECOND[match[2]] if match else units_per_second for match in unit_matches]
    if latency_match:
        values[values < 0] = np.nan  # Some tools write -1 for a call that failed.
    return values


def _get_ambiguous_mark(text: str) -> str:
    """Return the mark of a number such as 1,234 or 1.234, which may be decimal or thousands, or ""."""
    return match[1] if (match := _AMBIGUOUS_NUMBER.fullmatch(text)) else ""


def _infer_decimal_mark(numbers: list[str]) -> str:
    """Return the decimal mark on which the unambiguous `numbers` agree, or ""."""
    marks = set()
    for text in numbers:
        if not _get_ambiguous_mark(text) and (last_mark := _DECIMAL_MARK.search(text)):
            other_mark = "," if last_mark[1] == "." else "."
            marks.add(last_mark[1] if text.count(last_mark[1]) == 1 else other_mark)
    return marks.pop() if len(marks) == 1 else ""
