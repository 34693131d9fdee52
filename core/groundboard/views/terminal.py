"""Terminal rendering. The text of users and judges is never interpreted as markup or escape sequences."""

import re

import rich.box
import rich.table
import rich.text

from groundboard.views.document import BasicBlock, Heading, Paragraph, Style, TableBlock, Text, coerce_text

# Control characters, and the bidirectional overrides and isolates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES: dict[Style, str] = {
    "plain": "",
    "muted": "dim",
    "command": "bold",
    "good": "green",
    "caution": "yellow",
    "bad": "red",
}


def sanitize_text(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(" ", text)


def render_rich(block: BasicBlock) -> rich.text.Text | rich.table.Table:
    match block:
        case Heading(text, _, style, note):
            return rich.text.Text(
                sanitize_text(f"{text}, {note}" if note else text), f"bold {_STYLES[style]}"
            )
        case Paragraph(lines):
            return rich.text.Text("\n").join(map(_render_line, lines))
        case TableBlock():
            return _render_table(block)


def _render_table(block: TableBlock) -> rich.table.Table:
    """Render `block` without its empty columns."""
    rows = [[coerce_text(cell) for cell in row] for row in block.rows]
    column_indexes = [
        index for index in range(len(block.headers)) if not rows or any(row[index].text for row in rows)
    ]
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index in column_indexes:
        header = _render_line(Text(block.headers[index]))
        table.add_column(header, justify="right" if index in block.right_aligned else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_render_line(row[index]) for index in column_indexes))
    return table


def _render_line(line: Text) -> rich.text.Text:
    prefix = f"{line.prefix}: " if line.prefix else ""
    indent = "  " if line.style == "command" else ""
    return rich.text.Text.assemble(
        indent, (sanitize_text(prefix), "bold"), sanitize_text(line.text), style=_STYLES[line.style]
    )
