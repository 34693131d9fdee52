"""A note on a case or a decision on a comparison, with its author."""

from datetime import datetime
from typing import NamedTuple


class Comment(NamedTuple):
    """A note or a decision. It affects no score, verdict or gate."""

    id: int
    text: str
    author: str
    created_at: datetime
    """UTC."""
    about: str
    """For a note, its variant and sample. For a decision, the verdict at that time."""
