"""Write CSV that is safe to open in Excel: accents are intact, and no cell runs as a formula."""

import csv
import io
import re

import pandas as pd

from groundboard.readers.files.errors import replace_lone_surrogates

MAX_CELL_LENGTH = 32_767
"""Excel's limit, in UTF-16 code units. Excel continues a longer text in the next row."""
TRUNCATION_MARKER = " […]"

_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f]*[=+\-@＝＋－＠]")
# Where the list separator is the semicolon, Excel ignores the CSV quotes, and so starts a cell after each
# semicolon or line break in a text. A dash that only starts a list item is not escaped.
_INNER_FORMULA = re.compile(r"""([;\t\r\n]"*)(?=[=+@]|-(?! [^\n|(!]{0,500}(?:\n|$)))""")


def escape_cell(text: str) -> str:
    """Insert an apostrophe wherever a formula could start, and truncate to `MAX_CELL_LENGTH`."""
    text = _INNER_FORMULA.sub(r"\1'", replace_lone_surrogates(text[: MAX_CELL_LENGTH + 1]).replace("\0", ""))
    if _FORMULA.match(text):
        text = f"'{text}"
    if len(text) > MAX_CELL_LENGTH // 2 and len(encoded := text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
        return (
            encoded[: 2 * (MAX_CELL_LENGTH - len(TRUNCATION_MARKER))].decode("utf-16-le", "ignore")
            + TRUNCATION_MARKER
        )
    return text


def render_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as UTF-8 CSV with a BOM for Excel. Numbers stay numeric; missing values are empty."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(escape_cell(str(name)) for name in table.columns)
    cells = table.astype(object).where(table.notna(), "")
    writer.writerows(map(_format_cell, row) for row in cells.to_numpy().tolist())
    return buffer.getvalue().encode("utf-8-sig")


def _format_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else escape_cell(str(value))
