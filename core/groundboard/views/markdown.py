"""Markdown rendering, with the text of users and judges escaped."""

import re
from collections.abc import Callable, Iterable

from groundboard.views.document import (
    BasicBlock,
    Block,
    Heading,
    Paragraph,
    TableBlock,
    Text,
    coerce_text,
    flatten_blocks,
    truncate_text,
)

_MARKUP = re.compile(r"[\\`*_\[\]|~#$!]|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
# GitHub detects mentions, references, URLs and emoji after it removes escapes. An invisible word joiner
# (U+2060) prevents that.
_AUTOLINK = re.compile(r"[@#](?=\S)|:(?=//|[a-z_+-])|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def escape_markdown(text: str) -> str:
    """Return `text` as one literal line, safe in a table: no image, link, HTML, mention or formatting."""
    line = _AUTOLINK.sub("\\g<0>\u2060", _UNPRINTABLE.sub(" ", text).strip())
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", line)).translate(_ENTITIES)


def render_markdown(blocks: Iterable[Block], *, max_length: int | None = None) -> str:
    """Render `blocks`, truncating every line and cell to `max_length` characters if it is set."""

    def format_text(text: str) -> str:
        return escape_markdown(truncate_text(text, max_length) if max_length else text)

    return "\n\n".join(_render_block(block, format_text) for block in flatten_blocks(blocks)) + "\n"


def _render_block(block: BasicBlock, format_text: Callable[[str], str]) -> str:
    match block:
        case Heading(text, level, _, note):
            title = f"{'#' * level} {format_text(text)}"
            return f"{title}\n\n{format_text(note[0].upper() + note[1:])}." if note else title
        case Paragraph(lines):
            return "  \n".join(_render_line(line, format_text) for line in lines).replace("  \n\n", "\n\n")
        case TableBlock(label, headers, rows, right_aligned, is_collapsed):
            separator = ("---:" if index in right_aligned else "---" for index in range(len(headers)))
            body = ((format_text(coerce_text(cell).text) for cell in row) for row in rows)
            table = "\n".join(
                f"| {' | '.join(line)} |" for line in (map(format_text, headers), separator, *body)
            )
            return (
                f"<details><summary>{format_text(label)}</summary>\n\n{table}\n\n</details>"
                if is_collapsed
                else table
            )


def _render_line(line: Text, format_text: Callable[[str], str]) -> str:
    if line.style == "command":
        # Use an indented code block, which its content cannot terminate.
        return f"\n    {' '.join(line.text.splitlines())}"
    return (
        f"**{format_text(line.prefix)}.** {format_text(line.text)}" if line.prefix else format_text(line.text)
    )
