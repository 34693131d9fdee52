"""The record type, header detection, and the conversion of rows of cells to records."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from groundboard.readers.files import limits
from groundboard.readers.files.errors import ErrorCollector, quote_value
from groundboard.readers.files.values import is_blank

_SEPARATORS = re.compile(r"[\s-]+")
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
HEADER_SEARCH_ROWS = 50
"""The number of leading rows that are searched for the header."""

type NumberedCells = tuple[int, Sequence[Any]]


class FileRecord(NamedTuple):
    line: int
    fields: dict[str, Any]
    """Values by normalized column name. An empty cell is "", and JSON's null or NaN is None."""
    unit: str = "line"
    """The unit of `line`: "line", "row" in a worksheet, or "record" in a JSON array."""

    @property
    def location(self) -> str:
        return f"{self.unit} {self.line}"


@lru_cache(maxsize=4096)
def normalize_column_name(header: str) -> str:
    """Return the name by which a column is looked up: " Ground Truth" becomes `ground_truth`."""
    return _SEPARATORS.sub("_", header.translate(_INVISIBLE_CHARACTERS).strip().casefold())


class HeaderCandidate(NamedTuple):
    """A possible header row. Of two candidates, the greater is the more likely header."""

    known_column_count: int
    width: int
    line: int


def find_header(rows: Iterable[NumberedCells], known_columns: Collection[str]) -> HeaderCandidate:
    """Return the first row with the most `known_columns` or, if no row has any, the first widest row."""
    best_candidate = HeaderCandidate(0, 0, 0)
    for line, cells in rows:
        nonblank_cells = [cell for cell in cells if not is_blank(cell)]
        names = {
            normalize_column_name(cell)
            for cell in nonblank_cells
            if isinstance(cell, str) and len(cell) < 200
        }
        candidate = HeaderCandidate(sum(name in known_columns for name in names), len(nonblank_cells), line)
        if candidate.known_column_count > best_candidate.known_column_count or (
            not best_candidate.known_column_count and candidate.width > best_candidate.width
        ):
            best_candidate = candidate
    return best_candidate


def build_table_records(
    rows: Iterator[NumberedCells], header: HeaderCandidate, errors: ErrorCollector, *, is_worksheet: bool
) -> Iterator[FileRecord]:
    """Yield a record for each row below `header`.

    A worksheet omits trailing empty cells, so its rows are padded. A short line of text is not, since
    it may have been truncated.
    """
    unit = "row" if is_worksheet else "line"
    header_cells = next((cells for line, cells in rows if line == header.line), ())
    if header.width > limits.MAX_COLUMNS:
        errors.raise_error(limits.TOO_MANY_COLUMNS)
    index_by_column: dict[str, int] = {}
    for index, header_cell in enumerate(header_cells):
        name = normalize_column_name(str(header_cell))
        if name and index_by_column.setdefault(name, index) != index:
            errors.raise_error(
                f"two columns are named {quote_value(name)}. Rename one.", f"{unit} {header.line}"
            )
    width = max(index_by_column.values(), default=0) + 1
    for line, cells in rows:
        if cells == header_cells or all(map(is_blank, cells)):
            continue
        if is_worksheet:
            cells = [*cells, *[""] * (width - len(cells))]
        if not all(map(is_blank, cells[width:])):
            hint = "Name every column, and put quotes around a text that holds the separator."
            errors.add_error(f"there are more cells than the header has names. {hint}", f"{unit} {line}")
        else:
            yield FileRecord(
                line,
                {
                    name: cells[column_index]
                    for name, column_index in index_by_column.items()
                    if column_index < len(cells)
                },
                unit,
            )
