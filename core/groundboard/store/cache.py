"""The in-memory cache of immutable values. Each key lists the inputs that its value was computed from."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

type CacheKey = tuple[Hashable, ...]

MAX_CACHED_ROWS = 6_000_000
"""The limit over all entries. Above it, the least recently used entries are evicted."""
MIN_ENTRY_ROWS = 1_000
"""The minimum size of an entry, which also bounds the number of entries."""


@dataclass(slots=True)
class _CacheEntry:
    value: Any
    version: object
    row_count: int
    last_used: int


class Cache:
    """A thread-safe LRU cache. A hit never blocks, and each value is computed only once."""

    def __init__(self) -> None:
        self._entries: dict[CacheKey, _CacheEntry] = {}
        self._lock = threading.RLock()
        self._access_counter = count()
        self._row_count = 0

    def get_or_compute[T](
        self,
        key: CacheKey,
        compute: Callable[[], T],
        *,
        version: object = None,
        count_rows: Callable[[T], int] | None = None,
    ) -> T:
        """Return the value for `key`, and compute it if it is absent or has another `version`.

        `count_rows` returns the approximate size of a value.
        """
        entry = self._entries.get(key)
        if entry is None or entry.version != version:
            with self._lock:
                entry = self._entries.get(key)
                if entry is None or entry.version != version:
                    new_value = compute()
                    row_count = max(count_rows(new_value) if count_rows else 0, MIN_ENTRY_ROWS)
                    entry = self._add_entry(
                        key, _CacheEntry(new_value, version, row_count, next(self._access_counter))
                    )
        entry.last_used = next(self._access_counter)
        value: T = entry.value
        return value

    def contains_value(self, value: object) -> bool:
        return any(entry.value is value for entry in self._entries.copy().values())

    @contextmanager
    def block_computations(self) -> Iterator[None]:
        """Block new computations, so that none uses a value that is about to be evicted."""
        with self._lock:
            yield

    def evict_stale(self, is_stale: Callable[[CacheKey, Any], bool]) -> None:
        """Evict each entry for which `is_stale(key, value)` holds, and all entries computed from it."""
        with self._lock:
            self._evict_keys([key for key, entry in self._entries.items() if is_stale(key, entry.value)])

    def _add_entry(self, key: CacheKey, entry: _CacheEntry) -> _CacheEntry:
        if key in self._entries:
            self._evict_keys([key])
        if self._row_count + entry.row_count > MAX_CACHED_ROWS:
            keys_by_age = sorted(self._entries, key=lambda entry_key: self._entries[entry_key].last_used)
            self._evict_keys(keys_by_age[: len(keys_by_age) // 4 + 1])
        self._entries[key] = entry
        self._row_count += entry.row_count
        return entry

    def _evict_keys(self, keys: list[CacheKey]) -> None:
        while keys:
            evicted = [self._entries.pop(key) for key in keys]
            self._row_count -= sum(entry.row_count for entry in evicted)
            evicted_ids = {id(entry.value) for entry in evicted}
            keys = [key for key in self._entries if not evicted_ids.isdisjoint(map(id, key[1:]))]
