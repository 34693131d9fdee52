"""Edit a cases file while preserving the rest of its content and formatting."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from groundboard.model.errors import InputError, OptionReference
from groundboard.readers.files import ErrorCollector, normalize_column_name, normalize_keyword
from groundboard.readers.files.delimited import detect_header_and_separator
from groundboard.readers.files.encodings import open_spreadsheet_text
from groundboard.readers.files.reader import DELIMITED_SUFFIXES, JSON_SUFFIXES
from groundboard.readers.files.spreadsheet import escape_cell
from groundboard.readers.suite.cases import RETIRED
from groundboard.readers.suite.columns import ColumnResolver
from groundboard.readers.suite.directory import TableSource, find_cases_file
from groundboard.readers.suite.model import Answer
from groundboard.readers.suite.reading import read_query_cases

type CaseFields = Mapping[str, str]
"""Values by standard field name, such as `ground_truth`, whatever the file's column is called."""
_OUT_OPTION = OptionReference(
    "--out", "Write the changes to a file of their own with --out FILE.csv, and paste them in"
)


def normalize_for_comparison(text: str) -> str:
    """Normalize `text` for comparison, ignoring case, spacing, apostrophes and final punctuation."""
    return normalize_keyword(text.replace("'", "").replace("’", "")).rstrip("?!. 。")


class CasesFile:
    """A snapshot of a directory's cases file."""

    def __init__(self, directory: Path, mapping: Mapping[str, str] | None = None) -> None:
        self.path = find_cases_file(directory).path
        self._mapping, self._columns = mapping, ColumnResolver(mapping)
        self._original_stat = self._read_size_and_mtime()
        self.cases = read_query_cases(TableSource(self.path), self._columns)

    def _read_size_and_mtime(self) -> tuple[int, int] | None:
        return (self.path.stat().st_size, self.path.stat().st_mtime_ns) if self.path.exists() else None

    def get_case(self, case_id: str) -> Answer | None:
        index = self.cases.index_by_id.get(case_id)
        return None if index is None else self.cases.answers[index]

    def write_draft(
        self, draft_path: Path, edits: Mapping[str, CaseFields], added: Sequence[CaseFields]
    ) -> None:
        """Write the file to `draft_path`, with `edits` (by case id) applied and the `added` cases.

        The draft is read back. Raise InputError if it differs in anything else.
        """
        edits_by_line = {
            self.cases.get_line_number(case_id): self._map_fields_to_columns(fields)
            for case_id, fields in edits.items()
        }
        rows, suffix = list(map(self._map_fields_to_columns, added)), self.path.suffix.lower()
        try:
            if suffix in DELIMITED_SUFFIXES:
                draft_path.write_bytes(self._render_delimited(edits_by_line, rows))
            elif suffix in JSON_SUFFIXES:
                draft_path.write_bytes(self._render_json(edits_by_line, rows))
            else:
                raise InputError(
                    f"{self.path} is not edited, since saving may lose part of it. ", _OUT_OPTION, "."
                )
            is_valid = self._is_draft_valid(draft_path, edits, added)
        except UnicodeEncodeError:
            raise InputError(
                f"{self.path} was left as it is: its encoding cannot hold the new text. Save it as UTF-8."
            ) from None
        except ValueError, TypeError, LookupError, csv.Error:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{self.path} was left as it is: its structure does not support this edit. ", _OUT_OPTION, "."
            )
        if self._read_size_and_mtime() != self._original_stat:
            raise InputError(
                f"{self.path} was modified after it was read, so it was left as it is. Run this again."
            )

    def _map_fields_to_columns(self, fields: CaseFields) -> dict[str, str]:
        column_map = self._columns.column_map[self.path.name]
        return {column_map.get(field, field).split(" or ")[0]: value for field, value in fields.items()}

    def _is_draft_valid(
        self, draft_path: Path, edits: Mapping[str, CaseFields], added: Sequence[CaseFields]
    ) -> bool:
        try:
            draft_cases = read_query_cases(TableSource(draft_path), ColumnResolver(self._mapping))
        except InputError:
            return False
        original_answers = self.cases.answers
        if len(draft_cases.answers) != len(original_answers) + len(added):
            return False
        for original_case, draft_case in zip(original_answers, draft_cases.answers, strict=False):
            edit = edits.get(original_case.id, {})
            # A single-turn case joins a conversation if an added case opens with its query.
            changed_fields = ["conversation", *("extra" if field == RETIRED else field for field in edit)]
            if (
                draft_case._replace(**{field: getattr(original_case, field) for field in changed_fields})
                != original_case
            ):
                return False
            if normalize_for_comparison(
                edit.get("ground_truth", draft_case.ground_truth)
            ) != normalize_for_comparison(draft_case.ground_truth):
                return False
        retired_ids = self.cases.retirement_reasons.keys() | {
            case_id for case_id, edit in edits.items() if RETIRED in edit
        }
        added_queries = [
            normalize_for_comparison(answer.query) for answer in draft_cases.answers[len(original_answers) :]
        ]
        return draft_cases.retirement_reasons.keys() == retired_ids and added_queries == [
            normalize_for_comparison(fields["query"]) for fields in added
        ]

    def _render_json(self, edits: Mapping[int, CaseFields], added: Sequence[CaseFields]) -> bytes:
        content = self.path.read_bytes()
        encoding = json.detect_encoding(content)
        text = content.decode(encoding)
        lines = list(io.StringIO(text, newline=""))
        line_ending = "\r\n" if "\r\n" in text else "\n"
        nonblank_lines = [line.strip() for line in lines if line.strip()]
        if text.lstrip().startswith("["):
            rows = json.loads(text)
            for number, fields in edits.items():
                rows[number - 1] = _update_row(rows[number - 1], fields)
            text = json.dumps([*rows, *added], ensure_ascii=False, indent=2) + "\n"
            return text.replace("\n", line_ending).encode(encoding)
        if not all(line.startswith("{") and line.endswith("}") for line in nonblank_lines):
            raise ValueError("Appending lines to a multi-line JSON document would make it invalid.")
        if self.path.suffix.lower() == ".json" and len(nonblank_lines) == 1:
            raise ValueError("Appending lines to a single-line JSON document would make it invalid.")
        for number, fields in edits.items():
            lines[number - 1] = json.dumps(
                _update_row(json.loads(lines[number - 1]), fields), ensure_ascii=False
            )
            lines[number - 1] += line_ending
        added_lines = (json.dumps(row, ensure_ascii=False) + line_ending for row in added)
        return (_ensure_line_ending("".join(lines), line_ending) + "".join(added_lines)).encode(encoding)

    def _render_delimited(self, edits: Mapping[int, CaseFields], added: Sequence[CaseFields]) -> bytes:
        with open_spreadsheet_text(ErrorCollector(self.path)) as file:
            encoding = file.encoding
        lines = list(io.StringIO(self.path.read_bytes().decode(encoding), newline=""))
        header, separator = detect_header_and_separator(lines, self._columns.known_columns)
        line_ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
        reader = csv.reader(lines[header.line - 1 :], delimiter=separator)
        header_cells = next(reader)
        column_names = list(map(normalize_column_name, header_cells))
        edited_columns = dict.fromkeys(name for fields in (*edits.values(), *added) for name in fields)
        new_columns = [name for name in edited_columns if normalize_column_name(name) not in column_names]
        column_names += map(normalize_column_name, new_columns)
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=separator, lineterminator=line_ending)

        def write_row(cells: list[str], fields: CaseFields) -> None:
            cells = cells + [""] * (len(column_names) - len(cells))
            for name, value in fields.items():
                cells[column_names.index(normalize_column_name(name))] = escape_cell(value)
            writer.writerow(cells)

        buffer.writelines(lines[: header.line - 1])
        writer.writerow([*header_cells, *new_columns])
        start_line = header.line + reader.line_num
        for cells in reader:
            end_line = header.line + reader.line_num
            if start_line in edits or (new_columns and cells):
                write_row(cells, edits.get(start_line, {}))
            else:
                buffer.write(_ensure_line_ending("".join(lines[start_line - 1 : end_line - 1]), line_ending))
            start_line = end_line
        for fields in added:
            write_row([], fields)
        return buffer.getvalue().encode(encoding)


def _update_row(row: dict[str, Any], fields: CaseFields) -> dict[str, Any]:
    keys = {normalize_column_name(key): key for key in row}
    return row | {keys.get(normalize_column_name(name), name): value for name, value in fields.items()}


def _ensure_line_ending(text: str, line_ending: str) -> str:
    return text if text.endswith(("\n", "\r")) else text + line_ending
