"""Exchange segments between a store and a remote. Writers only add files, so the remote needs no lock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from groundboard.model.errors import StoreError
from groundboard.model.formatting import format_list
from groundboard.store import union
from groundboard.store.database import LOCK_TIMEOUT_SECONDS, Store
from groundboard.store.segments import CorruptSegmentError, Segment, SegmentFile, decode_segment
from groundboard.store.sync_rows import (
    export_segments,
    find_unsent_rows,
    import_segments,
    list_synced_segments,
)
from groundboard.sync.remotes import Remote, SyncError

SMALL_SEGMENT_BYTES = 256_000
MAX_SMALL_SEGMENTS = 200
"""At this count, the next writer compacts the small segments, which keeps the remote fast to list."""
_DOWNLOAD_GROUP_BYTES = 4_000_000
_CONCURRENT_TRANSFERS = 8
_MAX_PULL_ATTEMPTS = 3


class Exchange:
    """One sync of `store` with `remote`: call `pull`, then `push`."""

    def __init__(self, store: Store, remote: Remote) -> None:
        self.received: Counter[str] = Counter()
        """The number of rows imported, by table."""
        self.sent: Counter[str] = Counter()
        """The number of new rows exported, by table."""
        self.bytes_received = self.bytes_sent = 0
        self._store, self._remote = store, remote
        self._corrupt_names: set[str] = set()
        self._incomplete_files: list[SegmentFile] = []
        self._list_remote()

    def find_unread_files(self) -> list[SegmentFile]:
        """Return the readable segments of the last listing that the store may lack rows of, oldest first."""
        skipped_names = list_synced_segments(self._store) | self._corrupt_names
        return [file for file in self._files.values() if file.is_supported and file.name not in skipped_names]

    def pull(self, files: Sequence[SegmentFile]) -> None:
        for _ in range(_MAX_PULL_ATTEMPTS):
            self._incomplete_files = self._import_files(files)
            if not self._incomplete_files:
                return
            # A listing is not a snapshot: other writers add and compact segments during it, and after.
            previous_names = self._files.keys() - self._corrupt_names
            self._list_remote()
            files = self.find_unread_files()
            if self._files.keys() - self._corrupt_names == previous_names:
                break
        self._incomplete_files = [file for file in self._incomplete_files if file.name in self._files]

    def push(self) -> None:
        if not self._store.exists():
            return
        with self._store.snapshot():
            synced_names = self._files.keys() & list_synced_segments(self._store)
            unsent_rows = find_unsent_rows(self._store, synced_names)
        if not unsent_rows:
            return
        compacted_names = self._select_segments_to_compact(synced_names)
        rows = (
            find_unsent_rows(self._store, synced_names - compacted_names) if compacted_names else unsent_rows
        )
        for name, content in export_segments(self._store, rows):
            self._remote.write_file(name, content)
            self.bytes_sent += len(content)
        self.sent.update({table: len(row_ids) for table, row_ids in unsent_rows.items()})
        # The new segments now contain these segments' rows. A segment that is not deleted is only redundant.
        with suppress(SyncError), ThreadPoolExecutor(_CONCURRENT_TRANSFERS) as pool:
            list(pool.map(self._remote.delete_file, compacted_names))

    @property
    def warnings(self) -> list[str]:
        """The segments that were not fully read, each group with a hint."""
        unsupported_names = [file.name for file in self._files.values() if not file.is_supported]
        names_by_template = {
            "Written by a newer Groundboard: {}. Upgrade Groundboard, then sync again.": unsupported_names,
            "Half-written: {}. If no upload is still running, delete these files. Any store that has the "
            "rows then sends them again.": self._truncated_names,
            "Damaged: {}. Delete these files. Any store that has the rows then sends them "
            "again.": self._corrupt_names,
            "Waiting for rows that are not in the remote: {}. Those variants appear once a store that has "
            "them syncs again.": [file.name for file in self._incomplete_files],
        }
        return [
            f"Not all of {self._remote} could be read. {template.format(format_list(sorted(names), limit=5))}"
            for template, names in names_by_template.items()
            if names
        ]

    def _list_remote(self) -> None:
        sizes = self._remote.list_files()
        files = list(filter(None, map(SegmentFile.parse, sorted(sizes))))
        self._files = {file.name: file for file in files if sizes[file.name] == file.size}
        self._truncated_names = {file.name for file in files if sizes[file.name] != file.size}

    def _select_segments_to_compact(self, names: set[str]) -> set[str]:
        small_names = {name for name in names if self._files[name].size < SMALL_SEGMENT_BYTES}
        return small_names if len(small_names) >= MAX_SMALL_SEGMENTS and self._remote.can_delete() else set()

    def _import_files(self, files: Sequence[SegmentFile]) -> list[SegmentFile]:
        """Import until a pass adds no row. Return the files that were deleted, or refer to missing rows."""
        while files:
            finished_names: set[str] = set()
            previous_row_count = self.received.total()
            for segments in self._read_segment_groups(files):
                added, complete_names = import_segments(self._store, segments)
                self.received += added
                finished_names |= complete_names
            finished_names |= self._corrupt_names
            files = [file for file in files if file.name not in finished_names]
            if self.received.total() == previous_row_count:
                break
        return list(files)

    def _read_segment_groups(self, files: Sequence[SegmentFile]) -> Iterator[dict[str, Segment]]:
        """Yield segments by name, in groups that each suit one transaction."""
        group: dict[str, Segment] = {}
        byte_count = 0
        for file, content in self._download_files(files):
            try:
                group[file.name] = segment = decode_segment(file, content)
            except CorruptSegmentError:
                self._corrupt_names.add(file.name)
                continue
            byte_count += union.count_bytes(segment.tables)
            if byte_count > union.BATCH_BYTES:
                yield group
                group, byte_count = {}, 0
        if group:
            yield group

    def _download_files(self, files: Sequence[SegmentFile]) -> Iterator[tuple[SegmentFile, bytes]]:
        """Download in groups of bounded size, and skip a file that has been deleted."""
        groups: list[list[SegmentFile]] = [[]]
        byte_count = 0
        for file in files:
            if byte_count > _DOWNLOAD_GROUP_BYTES:
                groups.append([])
                byte_count = 0
            groups[-1].append(file)
            byte_count += file.size
        for group in groups:
            with ThreadPoolExecutor(_CONCURRENT_TRANSFERS) as pool:
                contents = list(pool.map(self._remote.read_file, (file.name for file in group)))
            for file, content in zip(group, contents, strict=True):
                if content is not None:
                    self.bytes_received += len(content)
                    yield file, content


@contextmanager
def open_exchange(store: Store, remote: Remote) -> Iterator[Exchange]:
    """Serialize the syncs of `store`, which would otherwise send the same rows. Other work is not blocked."""
    with store.acquire_lock():  # Raises StoreError if the store's directory is not writable.
        pass
    lock = FileLock(store.get_sidecar_path("sync.lock"))
    try:
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise StoreError(f"Another sync of {store.path} is still running. Try again when it ends.") from None
    try:
        yield Exchange(store, remote)
    finally:
        lock.release()
