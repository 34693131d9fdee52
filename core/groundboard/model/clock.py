"""The current time, in the store's format."""

from datetime import UTC, datetime


def get_utc_now() -> datetime:
    """Return the current UTC time as a naive datetime."""
    return datetime.now(UTC).replace(tzinfo=None)
