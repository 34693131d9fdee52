"""Checks that need no model: refusals, and English words or numbers that a source lacks."""

from groundboard.screen.refusal import is_refusal
from groundboard.screen.support import unsupported_figures, unsupported_spans

__all__ = ["is_refusal", "unsupported_figures", "unsupported_spans"]
