"""Format counts, lists, commands and amounts of money for messages."""

import os
import shlex
import subprocess
from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str], limit: int = 8) -> str:
    """Join `items` as in "a, b and c". Beyond `limit` items, the last entry is "N more"."""
    names = list(items)
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)


def format_command(*arguments: str) -> str:
    """Return a `groundboard` command with `arguments`, quoted for this platform's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["groundboard", *arguments])


def format_money(amount: float, currency: str) -> str:
    return f"{amount:,.{2 if amount >= 0.1 or not amount else 4}f} {currency}"
