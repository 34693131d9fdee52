"""References to a variant, as users type them: `NAME`, `NAME@2`, `NAME@c0123456789` or `NAME~pr12`."""

import os
import re
from dataclasses import dataclass, replace
from typing import Self, override

from groundboard.model.errors import SettingsError

_PULL_REQUEST_SUFFIX = re.compile(r"(.+)~pr([1-9][0-9]*)")


@dataclass(frozen=True)
class VariantRef:
    """A parsed reference. `str` formats it again, exactly as it was typed."""

    name: str
    """The name without the revision and the pull request."""
    revision: str | None = None
    """The text after `@`: a revision number, or `c` and a content hash. None means the latest revision."""
    pull_request: int | None = None
    """The pull request that the variant belongs to. None for the team's variant."""

    @classmethod
    def parse(cls, reference: str) -> Self:
        variant, separator, revision = reference.partition("@")
        match = _PULL_REQUEST_SUFFIX.fullmatch(variant)
        name, pull_request = (match[1], int(match[2])) if match else (variant, None)
        return cls(name, revision if separator else None, pull_request)

    @override
    def __str__(self) -> str:
        return f"{self.variant}@{self.revision}" if self.is_pinned else self.variant

    @property
    def variant(self) -> str:
        """The name in the catalog, which includes the pull request but not the revision."""
        return f"{self.name}~pr{self.pull_request}" if self.pull_request else self.name

    @property
    def is_pinned(self) -> bool:
        """Whether it names a specific revision."""
        return self.revision is not None

    def with_revision(self, revision: int | str) -> Self:
        return replace(self, revision=str(revision))

    def with_pull_request(self, pull_request: int | None) -> Self:
        """Return the reference to the copy of this variant in `pull_request`, or `self` if that is None."""
        if pull_request in (None, self.pull_request):
            return self
        # The suffix of another pull request stays in the name, so one cannot overwrite another's variant.
        return replace(self, name=self.variant, pull_request=pull_request)


def get_current_pull_request() -> int | None:
    text = os.environ.get("GROUNDBOARD_PULL_REQUEST", "").strip()
    if text and not re.fullmatch(r"[1-9][0-9]{0,17}", text):
        raise SettingsError(
            f"GROUNDBOARD_PULL_REQUEST must be a pull request's number, such as 12, or empty. Got {text!r}."
        )
    return int(text) if text else None
