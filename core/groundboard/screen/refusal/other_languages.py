"""Detect refusals in the languages of patterns.toml. Every clause must fully match a pattern."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from groundboard.screen.markup import CITATION

_MAX_REFUSAL_LENGTH = 400
_CUE_SEARCH_LENGTH = 160
# A Japanese comma after the topic or the source (は, から) ends no clause.
_PUNCTUATION = r"\.(?!\w)|(?<![はら])、|[!?;:,\n—。，！？；：()（）]| [-–] "
_MARKUP = r"[*¿¡\"«»“”„「」、]|\+?\d[\d -]{5,20}\d"  # Also phone numbers, the only numbers allowed.
_ANY_WORDS = r"\D{0,90}"


class _LanguagePatterns(NamedTuple):
    ignored: re.Pattern[str]
    clause_end: re.Pattern[str]
    refusal: re.Pattern[str]
    courtesy: re.Pattern[str]


def is_non_english_refusal(response: str) -> bool:
    if len(response) > _MAX_REFUSAL_LENGTH or " the " in response:
        return False
    # Only languages with a negation cue in the opening are tried, so most answers skip the patterns.
    opening = response[:_CUE_SEARCH_LENGTH].lower()
    cue_words, cue_character_pattern, languages_by_cue = _build_cue_index()
    cues = cue_words.intersection(opening.replace("*", " ").replace("[", " ").split())
    if not opening.isascii():
        cues = cues.union(cue_character_pattern.findall(opening))
    return bool(cues) and any(
        _is_refusal_in_language(language, response)
        for language in {name for cue in cues for name in languages_by_cue[cue]}
    )


def _is_refusal_in_language(language: str, response: str) -> bool:
    patterns = _compile_patterns(language)
    text = unicodedata.normalize("NFC", CITATION.sub("", response)).lower().replace("’", "'")
    has_refusal_clause = False
    for part in patterns.clause_end.split(text):
        clause = " ".join(patterns.ignored.sub("", part).split())
        if patterns.refusal.fullmatch(clause):
            has_refusal_clause = True
        elif clause and not patterns.courtesy.fullmatch(clause):
            return False
    return has_refusal_clause


@cache
def _load_pattern_tables() -> dict[str, dict[str, Any]]:
    import tomllib

    return tomllib.loads(Path(__file__).with_name("patterns.toml").read_text(encoding="utf-8"))


@cache
def _build_cue_index() -> tuple[frozenset[str], re.Pattern[str], dict[str, list[str]]]:
    """Return the cue words, a pattern of the cue characters, and the languages of each cue."""
    languages_by_cue = defaultdict(list)
    for language, table in _load_pattern_tables().items():
        for word in table.get("cue_words", "").split():
            for form in (word, f"{word}.", f"{word},", f"{word}!"):
                languages_by_cue[form].append(language)
        for character in table.get("cue_characters", ""):
            languages_by_cue[character].append(language)
    characters = "".join(table.get("cue_characters", "") for table in _load_pattern_tables().values())
    return frozenset(languages_by_cue), re.compile(f"[{characters}]"), languages_by_cue


@cache
def _compile_patterns(language: str) -> _LanguagePatterns:
    table = {"any": _ANY_WORDS, **_load_pattern_tables()[language]}

    def expand_pattern(name: str) -> str:
        alternatives = table[name] if isinstance(table[name], list) else [table[name]]
        pattern = "|".join("".join(map(str.lstrip, alternative.splitlines())) for alternative in alternatives)
        pattern = re.sub(r"\((?!\?)", "(?:", pattern)  # Groups that capture are slower.
        return f"(?:{re.sub(r'<([a-z]+)>', lambda part: expand_pattern(part[1]), pattern)})"

    word_boundary = r"\b" if "cue_words" in table else ""
    return _LanguagePatterns(
        ignored=re.compile(f"{_MARKUP}|{word_boundary}{expand_pattern('ignored')}{word_boundary}"),
        clause_end=re.compile(
            f"{_PUNCTUATION}|{word_boundary}{expand_pattern('conjunctions')}{word_boundary}"
        ),
        refusal=re.compile(expand_pattern("refusal")),
        courtesy=re.compile(expand_pattern("courtesy")),
    )
