"""The blocks that make up a view. `terminal`, `markdown` and `html` each render a sequence of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup

type Style = Literal["plain", "muted", "command", "good", "caution", "bad"]


class Text(NamedTuple):
    """A line of a paragraph, or a cell of a table."""

    text: str
    style: Style = "plain"
    prefix: str = ""
    """An emphasized prefix of a word or two."""


class Heading(NamedTuple):
    text: str
    level: int = 2
    style: Style = "plain"
    note: str = ""
    """A subtitle, phrased so that it can follow `text` after a comma."""


class Paragraph(NamedTuple):
    lines: Sequence[Text]

    @classmethod
    def from_lines(cls, *lines: str, style: Style = "plain") -> Paragraph:
        """Build a paragraph from the non-empty `lines`. A paragraph with no lines is not rendered."""
        return cls([Text(line, style) for line in lines if line])


@dataclass(frozen=True)
class TableBlock:
    label: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Text]]
    right_aligned: Sequence[int] = ()
    """The indexes of the right-aligned (numeric) columns."""
    is_collapsed: bool = False
    """Whether the table is collapsed under its label, in formats that support it."""


type BasicBlock = Heading | Paragraph | TableBlock


class Panel(ABC):
    """A block with a custom HTML layout, and equivalent basic blocks for text formats."""

    @abstractmethod
    def render_html(self) -> Markup: ...

    @abstractmethod
    def to_basic_blocks(self) -> Iterable[BasicBlock]: ...


type Block = BasicBlock | Panel


def flatten_blocks(blocks: Iterable[Block]) -> Iterator[BasicBlock]:
    for block in blocks:
        for basic_block in block.to_basic_blocks() if isinstance(block, Panel) else [block]:
            if not isinstance(basic_block, Paragraph) or basic_block.lines:
                yield basic_block


def coerce_text(cell: str | Text) -> Text:
    return cell if isinstance(cell, Text) else Text(cell)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length].rstrip()}…"
