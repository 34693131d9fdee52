"""The interface of a remote, and its implementations for a directory and for an fsspec bucket."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

from groundboard.model.atomic_write import write_atomically
from groundboard.model.errors import GroundboardError, SettingsError
from groundboard.model.installation import format_install_command

SEGMENT_DIRECTORY = "pieces"
BUCKET_PACKAGES = {"s3": "s3fs", "gs": "gcsfs"}
"""The fsspec implementation that the user must install, by URL scheme."""
_DELETE_PROBE_NAME = "removal-trial"


class SyncError(GroundboardError):
    """The remote cannot be reached, read or written."""

    exit_code = 3


class Remote(ABC):
    """A flat set of files, each written atomically. The public methods raise only SyncError."""

    def __init__(self, label: str) -> None:
        """`label` identifies the remote in messages, and must contain no secret."""
        self._label = label

    @override
    def __str__(self) -> str:
        return self._label

    def list_files(self) -> dict[str, int]:
        """Return each file's size by name. A remote that does not exist yet has no files."""
        with self._translate_errors("list"), suppress(FileNotFoundError):
            return self._list_files()
        return {}

    def read_file(self, name: str) -> bytes | None:
        """Return None if the file has been deleted."""
        with self._translate_errors("read from"), suppress(FileNotFoundError):
            return self._read_file(name)
        return None

    def write_file(self, name: str, content: bytes) -> None:
        with self._translate_errors("write to"):
            self._write_file(name, content)

    def delete_file(self, name: str) -> None:
        with self._translate_errors("delete from"), suppress(FileNotFoundError):
            self._delete_file(name)

    def can_delete(self) -> bool:
        try:
            self.write_file(_DELETE_PROBE_NAME, b"")
            self.delete_file(_DELETE_PROBE_NAME)
        except SyncError:
            return False
        return True

    @abstractmethod
    def _list_files(self) -> dict[str, int]: ...

    @abstractmethod
    def _read_file(self, name: str) -> bytes: ...

    @abstractmethod
    def _write_file(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def _delete_file(self, name: str) -> None: ...

    def _describe_error(self, error: Exception) -> str:
        """Describe `error` without its message, which may quote a signed URL."""
        reason = error.strerror if isinstance(error, OSError) else None
        return f"{reason or type(error).__name__}. Check the sync URL and your permissions."

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except GroundboardError as error:
            raise SyncError(f"Cannot {action} {self}: {error}") from None
        except Exception as error:  # Each storage library has its own exception types.
            raise SyncError(f"Cannot {action} {self}: {self._describe_error(error)}") from None


class DirectoryRemote(Remote):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._root = path.resolve()
        self._directory = self._root / SEGMENT_DIRECTORY

    @override
    def _list_files(self) -> dict[str, int]:
        # Without this check, a network share that is not mounted would appear to be empty.
        if not self._root.parent.is_dir():
            raise SyncError(f"the directory {self._root.parent} does not exist. Create or mount it.")
        sizes = {}
        with os.scandir(self._directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # Renamed or deleted since it was listed.
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    @override
    def _read_file(self, name: str) -> bytes:
        return (self._directory / name).read_bytes()

    @override
    def _write_file(self, name: str, content: bytes) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(self._directory / name) as temporary_path:
            temporary_path.write_bytes(content)

    @override
    def _delete_file(self, name: str) -> None:
        (self._directory / name).unlink()


class BucketRemote(Remote):
    def __init__(self, scheme: str, path: str) -> None:
        """`scheme` is a key of BUCKET_PACKAGES, and `path` starts with the bucket's name."""
        import fsspec  # type: ignore[import-untyped]

        super().__init__(f"{scheme}://{path}")
        self._directory = f"{path.rstrip('/')}/{SEGMENT_DIRECTORY}"
        try:
            self._file_system = fsspec.filesystem(scheme, use_listings_cache=False)
        except ImportError:
            package = BUCKET_PACKAGES[scheme]
            command = format_install_command(package)
            raise SettingsError(f"{scheme}:// needs {package}. Run `{command}`.") from None

    @override
    def _list_files(self) -> dict[str, int]:
        entries = self._file_system.ls(self._directory, detail=True)
        return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries}

    @override
    def _read_file(self, name: str) -> bytes:
        return bytes(self._file_system.cat_file(f"{self._directory}/{name}"))

    @override
    def _write_file(self, name: str, content: bytes) -> None:
        self._file_system.pipe_file(f"{self._directory}/{name}", content)

    @override
    def _delete_file(self, name: str) -> None:
        self._file_system.rm_file(f"{self._directory}/{name}")
