"""Read Excel workbooks."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.cell import range_boundaries

from groundboard.readers.files import limits
from groundboard.readers.files.errors import ErrorCollector, quote_values, replace_lone_surrogates
from groundboard.readers.files.records import (
    HEADER_SEARCH_ROWS,
    FileRecord,
    NumberedCells,
    build_table_records,
    find_header,
)
from groundboard.readers.files.spreadsheet import MAX_CELL_LENGTH

_CONTROL_CHARACTER_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3}[0-9]{1,7}:[A-Z]{1,3}[0-9]{1,7})"')
_UNCALCULATED_FORMULA = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?: s="[0-9]+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
# openpyxl has no dedicated exception for a corrupt file.
_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def read_workbook_records(errors: ErrorCollector, known_columns: Collection[str]) -> Iterator[FileRecord]:
    """Yield the records of the visible sheet whose header has the most `known_columns`."""
    try:
        with errors.path.open("rb") as file, zipfile.ZipFile(file) as archive:
            limits.validate_decompressed_size(sum(part.file_size for part in archive.infolist()), errors)
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(workbook):
                sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
                headers = [
                    find_header(islice(_read_rows(worksheet, errors), HEADER_SEARCH_ROWS), known_columns)
                    for worksheet in sheets
                ]
                header = max(headers)
                tied_titles = [
                    worksheet.title
                    for worksheet, candidate in zip(sheets, headers, strict=True)
                    if candidate.known_column_count == header.known_column_count
                ]
                if header.known_column_count and len(tied_titles) > 1:
                    errors.raise_error(
                        f"the sheets {quote_values(tied_titles)} all hold rows. Save each as its own file."
                    )
                sheet = sheets[headers.index(header)]
                for cell in _find_cell_references(sheet, _UNCALCULATED_FORMULA):
                    hint = "Save the workbook from Excel, or write the text as text, or use CSV."
                    errors.add_error(
                        f"a formula has no value (text that starts with = becomes one). {hint}",
                        f"cell {cell}",
                    )
                rows = _fill_merged_cells(_read_rows(sheet, errors), _find_merged_ranges(sheet))
                yield from build_table_records(rows, header, errors, is_worksheet=True)
    except _CORRUPT_FILE_ERRORS:
        errors.raise_error("this is not a valid .xlsx workbook. Open it and save it again as .xlsx or CSV.")


def _read_rows(sheet: Any, errors: ErrorCollector) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # Many programs write a wrong size, which would truncate rows.
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        if row_number > limits.MAX_ROWS:
            errors.raise_error(limits.TOO_MANY_ROWS)
        if any(isinstance(cell.value, str) and len(cell.value) == MAX_CELL_LENGTH for cell in cells):
            cause = f"a text was truncated at Excel's cell limit of {MAX_CELL_LENGTH:,} characters."
            errors.raise_error(f"{cause} Export the rows as CSV or JSONL instead.", f"row {row_number}")
        yield row_number, [_get_displayed_value(cell) for cell in cells]


def _get_displayed_value(cell: Any) -> Any:
    """Return a cell's value, applying its number format where that changes the meaning (007, 15%)."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        text = _CONTROL_CHARACTER_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
        return replace_lone_surrogates(text.replace("\r\n", "\n"))
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if type(value) in (int, float) and (percent := re.fullmatch(r"0(?:\.(0+))?%", cell.number_format or "")):
        return f"{value:.{len(percent[1] or '')}%}"
    return value


def _find_cell_references(sheet: Any, pattern: re.Pattern[bytes]) -> list[str]:
    """Return the cell references that `pattern` matches in the XML, which openpyxl skips when streaming."""
    references: dict[bytes, None] = {}
    with sheet._get_source() as xml:
        tail = b""
        while block := xml.read(1 << 20):
            references.update(dict.fromkeys(pattern.findall(tail + block)))
            tail = block[-MAX_CELL_LENGTH:]
    return [reference.decode() for reference in references]


def _find_merged_ranges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Return the column index and last row of each merged range, by its first row."""
    ranges_by_first_row: dict[int, list[tuple[int, int]]] = {}
    for reference in _find_cell_references(sheet, _MERGED_RANGE):
        left, top, _, bottom = (edge or 0 for edge in range_boundaries(reference))
        ranges_by_first_row.setdefault(top, []).append((left - 1, bottom))
    return ranges_by_first_row


def _fill_merged_cells(
    rows: Iterator[tuple[int, list[Any]]], ranges_by_first_row: dict[int, list[tuple[int, int]]]
) -> Iterator[NumberedCells]:
    """Copy the value of a cell that spans several rows, such as a shared context, into each row."""
    active_ranges: dict[int, tuple[int, Any]] = {}
    for row_number, cells in rows:
        active_ranges = {column: span for column, span in active_ranges.items() if span[0] >= row_number}
        if any(cell != "" for cell in cells):
            for column, (_, value) in active_ranges.items():
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = value
        for column, bottom in ranges_by_first_row.get(row_number, ()):
            if column < len(cells):
                active_ranges[column] = bottom, cells[column]
        yield row_number, cells
