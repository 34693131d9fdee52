"""The parser of transcripts: queries that hold a conversation as "User: ...\\nAssistant: ..."."""

import re
from typing import NamedTuple

_SPEAKER = re.compile(r"^[ \t]*(user|human|assistant|ai|system)[ \t]*: ?", re.IGNORECASE | re.MULTILINE)
_ROLE_ALIASES = {"": "user", "human": "user", "ai": "assistant"}


class TranscriptTurn(NamedTuple):
    speaker: str
    """As spelled in the query. Empty for a plain question."""
    text: str

    @property
    def role(self) -> str:
        """`user`, `assistant` or `system`."""
        return _ROLE_ALIASES.get(self.speaker.lower(), self.speaker.lower())


def parse_transcript(query: str) -> list[TranscriptTurn]:
    """Return the turns of `query`, or an empty list if it does not start with a speaker.

    Each text keeps its whitespace, because stored keys hash it.
    """
    preamble, *parts = _SPEAKER.split(query.lstrip())
    if preamble:
        return []
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [TranscriptTurn(speaker, text.removesuffix("\n")) for speaker, text in pairs]


def parse_turns(query: str) -> list[TranscriptTurn]:
    """Return the turns of `query` with normalized whitespace. A plain question is one turn."""
    query = query.replace("\r\n", "\n")
    return [TranscriptTurn(speaker, text.strip()) for speaker, text in parse_transcript(query)] or [
        TranscriptTurn("", query)
    ]


def get_first_question(query: str) -> str:
    """Return the first user message in `query`, or all of `query` if it has none."""
    return next((turn.text for turn in parse_transcript(query) if turn.role == "user"), query)
