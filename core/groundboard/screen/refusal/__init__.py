"""Detect an answer that is only a refusal."""

from groundboard.screen.refusal import english, other_languages


def is_refusal(response: str) -> bool:
    """Return whether `response` declines, and otherwise only apologizes, redirects or offers help."""
    return english.is_english_refusal(response) or other_languages.is_non_english_refusal(response)
