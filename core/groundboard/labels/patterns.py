"""Failure patterns, and the destination that each is routed to."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from groundboard.model.errors import InputError, SettingsError
from groundboard.model.settings import Settings
from groundboard.readers.files.errors import quote_value

# Destinations: the values of `FailurePattern.goes_to`.
GENERATION = "generation"
INDEX_OWNER = "index owner"
RETRIEVAL = "retrieval"
CALIBRATION = "calibration set"
UNROUTED = "unrouted"
CASES_FILE = "cases file"

# The names of the patterns that other modules refer to.
JUDGE_ERROR = "Judge error"
BAD_CASE = "Bad case"
WRONG_REFERENCE = "Wrong reference"


@dataclass(frozen=True)
class FailurePattern:
    """A way in which an answer fails. The field names are keys of `[patterns]` in the settings."""

    name: str
    looks_like: str = ""
    first_fix: str = ""
    goes_to: str = GENERATION


BUILT_IN_PATTERNS = (
    FailurePattern(
        "Gap filling",
        "the context answers part, general knowledge the rest",
        "say what to do with partial context, and allow saying so",
    ),
    FailurePattern(
        "Dropped qualifier",
        "a rule without its conditions",
        "ask for conditions with each rule, and a citation per claim",
    ),
    FailurePattern(
        "Blended sources",
        "two products, plans or regions merged",
        "put title, product and date in each chunk's header",
    ),
    FailurePattern(
        "Derived claim",
        "a total, date or comparison the context never states",
        "compute it in code and pass it in",
    ),
    FailurePattern(
        "Needless refusal", "the context had the answer", "loosen the instruction that forbids answering"
    ),
    FailurePattern(
        "Conflicting context", "old and new chunks disagree", "version or retire stale documents", INDEX_OWNER
    ),
    FailurePattern("Passage missing", "the answer was never retrieved", "fix retrieval first", RETRIEVAL),
    FailurePattern(
        JUDGE_ERROR, "a person finds the answer supported", "count it; recalibrate if frequent", CALIBRATION
    ),
)
CASE_PATTERNS = (
    FailurePattern(
        BAD_CASE, "the question is unclear, out of scope or out of date", "retire the case", CASES_FILE
    ),
    FailurePattern(
        WRONG_REFERENCE, "the reference is wrong or out of date", "correct the reference", CASES_FILE
    ),
)

_SEPARATORS = re.compile(r"[\s_-]+")


def normalize_name(name: str) -> str:
    """Return the form in which names are compared: "Gap-Filling" becomes "gap filling"."""
    return _SEPARATORS.sub(" ", name.casefold()).strip(" '")


class PatternRegistry:
    """The built-in patterns, the configured ones, then `CASE_PATTERNS`. Settings may override their
    fields.
    """

    def __init__(self, settings: Settings) -> None:
        self._patterns_by_name = {
            normalize_name(pattern.name): pattern for pattern in (*BUILT_IN_PATTERNS, *CASE_PATTERNS)
        }
        for name, configured in settings.patterns.items():
            if not normalize_name(name) or not normalize_name(configured.goes_to):
                raise SettingsError(f"[patterns.{quote_value(name)}] needs a non-empty name and goes_to.")
            fields = asdict(self.find_pattern(name) or FailurePattern(name.strip())) | configured.model_dump(
                exclude_unset=True
            )
            self._patterns_by_name[normalize_name(name)] = FailurePattern(
                **fields | {"goes_to": normalize_name(fields["goes_to"])}
            )
        for name in (normalize_name(pattern.name) for pattern in CASE_PATTERNS):
            self._patterns_by_name[name] = self._patterns_by_name.pop(name)

    def __iter__(self) -> Iterator[FailurePattern]:
        return iter(self._patterns_by_name.values())

    def find_pattern(self, name: str) -> FailurePattern | None:
        return self._patterns_by_name.get(normalize_name(name))

    def get_pattern(self, name: str) -> FailurePattern:
        if pattern := self.find_pattern(name):
            return pattern
        choices = ", ".join(pattern.name for pattern in self)
        raise InputError(
            f"There is no pattern {quote_value(name)}. Choose from {choices}, "
            "or add it under [patterns] in groundboard.toml."
        )

    def resolve_label_pattern(self, name: str) -> FailurePattern:
        """Return the pattern `name`, or an unrouted one if it has been removed from the settings."""
        return self.find_pattern(name) or FailurePattern(name, goes_to=UNROUTED)
