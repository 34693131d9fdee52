"""Resolve variant names to identities, across renames and merged stores."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from duckdb import DuckDBPyConnection

# The first use of each stored name, and every rename, in chronological order.
_NAME_EVENTS_QUERY = """
    SELECT suite, variant, format, value FROM (
        SELECT suite, variant, min(created_at) AS created_at, arg_min(id, (created_at, id)) AS id,
               min(format) AS format, NULL AS value
        FROM revisions GROUP BY suite, variant
        UNION ALL SELECT suite, variant, created_at, id, NULL, value FROM notes WHERE field = 'name'
    ) WHERE suite = coalesce(?, suite) ORDER BY created_at, id"""


@dataclass(eq=False)
class VariantIdentity:
    """One variant, with all of its names."""

    name: str
    stored_names: list[str]
    """The names that its rows are stored under. New rows use the first, which never changes."""
    names: list[str] = field(default_factory=list)
    """Every name that resolves to it."""
    contested_name: str | None = None
    """A name that it was given in one store while another variant had that name in another store."""


class IdentityResolver:
    """The variants of one suite. They are derived from the rows alone, so stores with equal rows agree."""

    def __init__(self, events: list[tuple[str, int | None, str | None]]) -> None:
        """Each event is a stored name, its format version if first used, and its new name if renamed."""
        self._format_versions = {stored_name: version for stored_name, version, _ in events if version}
        self._last_assigned_names = {stored_name: name for stored_name, _, name in events if name}
        self._by_stored_name: dict[str, VariantIdentity] = {}
        self._by_name: dict[str, VariantIdentity] = {}
        for stored_name, _, name in events:
            if stored_name in self._format_versions:
                identity = self._by_stored_name.get(stored_name) or self._add_stored_name(stored_name)
                if name:
                    self._apply_rename(identity, name)
        for name, identity in self._by_name.items():
            identity.names.append(name)

    @classmethod
    def load_suites(cls, connection: DuckDBPyConnection, suite_name: str | None = None) -> dict[str, Self]:
        """Return a resolver for each suite, or only for `suite_name`."""
        events = defaultdict(list)
        for suite, stored_name, version, name in connection.execute(
            _NAME_EVENTS_QUERY, [suite_name]
        ).fetchall():
            events[suite].append((stored_name, version, name))
        return {suite: cls(suite_events) for suite, suite_events in events.items()}

    @classmethod
    def load_suite(cls, connection: DuckDBPyConnection, suite: str) -> Self:
        return cls.load_suites(connection, suite).get(suite) or cls([])

    def find_identity(self, name: str) -> VariantIdentity | None:
        """Return the identity that has `name` as its current, previous or stored name."""
        return self._by_name.get(name)

    def _add_stored_name(self, stored_name: str) -> VariantIdentity:
        """Add `stored_name` to the variant that has that name, even if its store missed the rename."""
        identity = self._by_name.get(stored_name)
        # In format 1, only the current name matched.
        if identity is None or (identity.name != stored_name and self._format_versions[stored_name] == 1):
            identity = VariantIdentity(stored_name, [])
        identity.stored_names.append(stored_name)
        self._by_stored_name[stored_name] = self._by_name[stored_name] = identity
        return identity

    def _apply_rename(self, identity: VariantIdentity, name: str) -> None:
        identity.contested_name = None
        if self._is_joined_in_format_1(identity, name):
            self._merge_identities(identity, self._by_stored_name[name])
        while self._is_name_taken(name, identity):
            identity.contested_name = identity.contested_name or name
            name = f"{name} ({identity.stored_names[0]})"
        identity.name = name
        self._by_name[name] = identity

    def _is_name_taken(self, name: str, identity: VariantIdentity) -> bool:
        other = self._by_name.get(name, identity)
        return other is not identity and (other.name == name or name in other.stored_names)

    def _is_joined_in_format_1(self, identity: VariantIdentity, name: str) -> bool:
        """In format 1, rows stored as `name` joined the renamed variant even if they predate the rename."""
        primary_name = identity.stored_names[0]
        return (
            self._by_stored_name.get(name, identity) is not identity
            and self._format_versions[name] == self._format_versions[primary_name] == 1
            and self._last_assigned_names.get(name, name) == self._last_assigned_names.get(primary_name)
        )

    def _merge_identities(self, identity: VariantIdentity, other: VariantIdentity) -> None:
        identity.stored_names += other.stored_names
        for index in (self._by_stored_name, self._by_name):
            index.update({name: identity for name, entry in index.items() if entry is other})
