"""Collect a file's errors, so that one run reports several, and quote values in their messages."""

from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from groundboard.model.errors import ErrorMessage, ErrorMessageParts, InputError, get_message_parts
from groundboard.model.warnings import WarningHandler, log_warning

MAX_REPORTED_ERRORS = 10


class ErrorCollector:
    """Collects the errors of the file at `path`. Readers pass warnings about it to `on_warning`."""

    def __init__(self, path: Path, on_warning: WarningHandler = log_warning) -> None:
        self.path = path
        self.on_warning = on_warning
        self._messages: list[ErrorMessageParts] = []

    def add_error(self, message: ErrorMessage, location: str = "", field: str = "") -> None:
        """Record an error. Past `MAX_REPORTED_ERRORS`, raise InputError so that reading stops early."""
        if len(self._messages) == MAX_REPORTED_ERRORS:
            raise self._build_error((f"Only the first {MAX_REPORTED_ERRORS} problems are shown.",))
        location_parts = filter(None, (str(self.path), location, field and f"field {quote_value(field)}"))
        self._messages.append((f"{', '.join(location_parts)}: ", *get_message_parts(message)))

    def raise_error(self, message: ErrorMessage, location: str = "", field: str = "") -> NoReturn:
        """Record a fatal error, and raise InputError with all recorded errors."""
        self.add_error(message, location, field)
        raise self._build_error() from None

    def raise_if_any(self) -> None:
        if self._messages:
            raise self._build_error()

    def _build_error(self, *extra_lines: ErrorMessageParts) -> InputError:
        parts = [part for line in (*self._messages, *extra_lines) for part in ("\n", *line)]
        return InputError(*parts[1:]).transform_text(replace_lone_surrogates)


def replace_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate, such as half of a truncated emoji, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def quote_value(value: object) -> str:
    """Quote `value` for a message, truncated and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:59] + "…")


def quote_values(values: Iterable[object], limit: int = 20) -> str:
    quoted_values = [quote_value(value) for value in values]
    suffix = f" and {len(quoted_values) - limit:,} more" if len(quoted_values) > limit else ""
    return ", ".join(quoted_values[:limit]) + suffix
