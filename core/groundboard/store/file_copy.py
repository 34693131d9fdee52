"""Detect changes to files, and copy files that another process may be writing."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

type FileStamp = tuple[int, ...]


def get_file_stamp(path: Path) -> FileStamp:
    """Return a value that changes whenever the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def copy_if_unchanged(targets: Mapping[Path, Path]) -> bool:
    """Copy each existing source to its target. Return False if a source changed during the copy."""
    initial_stamps = _get_file_stamps(targets)
    try:
        for source, target in targets.items():
            target.unlink(missing_ok=True)
            if source in initial_stamps:
                shutil.copyfile(source, target)
    except OSError:
        if _get_file_stamps(targets) == initial_stamps:
            raise
    return _get_file_stamps(targets) == initial_stamps


def _get_file_stamps(paths: Iterable[Path]) -> dict[Path, FileStamp]:
    stamps = {}
    for path in paths:
        with suppress(FileNotFoundError):
            stamps[path] = get_file_stamp(path)
    return stamps
