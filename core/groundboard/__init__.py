"""Measure whether a change to a RAG assistant reduced ungrounded answers or traded them for refusals."""

from typing import TYPE_CHECKING, Any

from groundboard.model.errors import (
    GroundboardError,
    InputError,
    JudgeUnavailableError,
    SettingsError,
    StoreError,
)

if TYPE_CHECKING:
    from groundboard.api import Groundboard

__all__ = [
    "Groundboard",
    "GroundboardError",
    "InputError",
    "JudgeUnavailableError",
    "SettingsError",
    "StoreError",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for pandas.
    if name == "Groundboard":
        from groundboard.api import Groundboard

        return Groundboard
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
