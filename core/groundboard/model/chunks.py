"""Split a context into chunks, for the judge's prompt and for display."""

import re
from typing import NamedTuple

import orjson

# A short line without closing punctuation is a title, and belongs to the paragraph that follows it.
PARAGRAPH_PATTERN = re.compile(
    r"(?=\S)(?:([^\r\n]{0,119}[^\s.,:;!?。！？])[ \t]*\r?\n\s*+)?\S.*?(?=\r?\n\r?\n|\Z)", re.DOTALL
)


class Chunk(NamedTuple):
    text: str
    title: str = ""
    source: str = ""


def parse_declared_chunks(context: str, chunks_json: str) -> tuple[Chunk, ...]:
    """Return the chunks that the input file declared. `chunks_json` is `Answer.chunks`, or empty."""
    return tuple(
        Chunk(
            context[chunk["start"] : chunk["end"]], str(chunk.get("title", "")), str(chunk.get("source", ""))
        )
        for chunk in orjson.loads(chunks_json or "[]")
    )


def split_paragraphs(context: str) -> tuple[Chunk, ...]:
    """Split a plain-text `context` into one chunk per paragraph."""
    return tuple(Chunk(match[0].rstrip(), match[1] or "") for match in PARAGRAPH_PATTERN.finditer(context))
