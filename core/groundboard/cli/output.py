"""Printing of messages, tables, views and JSON."""

import io
import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from groundboard.views.document import Block, TableBlock, flatten_blocks
from groundboard.views.terminal import render_rich, sanitize_text

_PIPED_WIDTH = 160


def create_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if isinstance(console.file, io.TextIOWrapper):
        console.file.reconfigure(errors="replace")  # A pipe on Windows cannot encode most scripts.
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def print_message(text: str = "", style: str = "") -> None:
    # `soft_wrap` inserts no line breaks, so a command in `text` can be copied whole.
    create_console().print(Text(sanitize_text(text), style), soft_wrap=True)


def print_warning(message: str) -> None:
    print(f"Warning: {sanitize_text(message)}", file=sys.stderr)


def print_json(document: object) -> None:
    import orjson

    # orjson writes NaN and infinity as null; json then escapes what a console's encoding may lack.
    print(json.dumps(orjson.loads(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)), indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, right_aligned: Sequence[int] = ()
) -> None:
    print_blocks([TableBlock("", headers, list(rows), right_aligned)])


def print_blocks(blocks: Iterable[Block], *, leading_blank_line: bool = False) -> None:
    """Print `blocks` with an empty line between them, and before the first if `leading_blank_line`."""
    console = create_console()
    for index, block in enumerate(flatten_blocks(blocks)):
        if index or leading_blank_line:
            console.print()
        console.print(render_rich(block), soft_wrap=not isinstance(block, TableBlock))
