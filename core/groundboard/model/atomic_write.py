"""Replace a file atomically, so that a reader or a crash never sees it partly written."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, *, staging_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, and move the file written there to `path` unless the block raises.

    `staging_directory` defaults to the directory of `path`, and must be on the same file system.
    """
    directory = (staging_directory or path.parent) / f".groundboard-{secrets.token_hex(6)}"
    # On Windows mode 0o700, which `tempfile` uses, sets owner-only rights that a file keeps when moved out.
    directory.mkdir(mode=0o777 if sys.platform == "win32" else 0o700)
    try:
        temporary_path = directory / path.name
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
