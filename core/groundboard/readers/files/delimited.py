"""Read CSV and TSV files, detecting the separator from the header."""

import csv
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from groundboard.readers.files import limits
from groundboard.readers.files.encodings import open_spreadsheet_text
from groundboard.readers.files.errors import ErrorCollector
from groundboard.readers.files.records import (
    HEADER_SEARCH_ROWS,
    FileRecord,
    HeaderCandidate,
    NumberedCells,
    build_table_records,
    find_header,
)

SEPARATORS = ",;\t|"


def read_delimited_records(errors: ErrorCollector, known_columns: Collection[str]) -> Iterator[FileRecord]:
    # The limit is process-wide, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TEXT_LENGTH))
    with open_spreadsheet_text(errors) as file:
        header, separator = detect_header_and_separator(file, known_columns)
        if header.width:
            # Counting rows is much faster than validating them, so an oversized file is rejected first.
            if any(islice(_read_rows(file, header, separator, errors), limits.MAX_ROWS + 1, None)):
                errors.raise_error(limits.TOO_MANY_ROWS)
            rows = _read_rows(file, header, separator, errors)
            yield from build_table_records(rows, header, errors, is_worksheet=False)


def detect_header_and_separator(
    lines: Iterable[str], known_columns: Collection[str]
) -> tuple[HeaderCandidate, str]:
    """Return the most likely header among the first `lines`, and the separator that produces it."""
    first_lines = [line.lstrip("\ufeff") for line in islice(lines, HEADER_SEARCH_ROWS)]
    headers = {
        separator: find_header(_split_lines(first_lines, separator), known_columns)
        for separator in SEPARATORS
    }
    separator = max(
        headers, key=lambda separator: (headers[separator].known_column_count, headers[separator].width)
    )
    return headers[separator], separator


def _split_lines(lines: list[str], separator: str) -> Iterator[NumberedCells]:
    """Split each line separately, so that an unclosed quote in a title cannot consume the header."""
    for line_number, line in enumerate(lines, 1):
        with suppress(csv.Error):
            yield line_number, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_rows(
    file: TextIO, header: HeaderCandidate, separator: str, errors: ErrorCollector
) -> Iterator[NumberedCells]:
    file.seek(0)
    lines = islice(file, header.line - 1, None)
    header_line = next(lines).lstrip("\ufeff")
    # Spaces after the separator are padding only if every separator in the header has one.
    is_padded = header_line.count(separator) == header_line.count(f"{separator} ") > 0
    reader = csv.reader(
        chain([header_line], lines), delimiter=separator, skipinitialspace=is_padded, strict=True
    )
    line = header.line
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        hint = 'Put quotes around the whole text, and double each quote inside it ("").'
        if "field limit" in str(error):
            errors.raise_error(f"{limits.TOO_LONG} Or close the quote that opens here.", f"line {line}")
        errors.raise_error(f"a quote is not closed, or text follows it. {hint}", f"line {line}")
