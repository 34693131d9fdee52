"""Write a command's output files atomically, and never over the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from groundboard.model.atomic_write import write_atomically
from groundboard.model.errors import InputError
from groundboard.store.database import Store


def write_output_file(file: Path, content: bytes, store: Store) -> None:
    """Write `file` atomically, creating its directory. A symlink or device is written through instead."""
    with _guard_output_file(file, store):
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink() or (file.exists() and not file.is_file()):
            file.write_bytes(content)
            return
    with stage_output_file(file, store, overwrite=True) as temporary_file:
        temporary_file.write_bytes(content)


@contextmanager
def stage_output_file(file: Path, store: Store, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `file` unless the block raises."""
    with _guard_output_file(file, store):
        if file.exists() and not file.is_file():
            raise InputError(f"{file} is not a file. Name a file to write, such as one inside it.")
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists already. Name another file, or replace it with --force.")
        with write_atomically(file) as temporary_file:
            yield temporary_file


@contextmanager
def _guard_output_file(file: Path, store: Store) -> Iterator[None]:
    """Raise `InputError` if `file` belongs to `store`, or if the block raises `OSError`."""
    store_files = [store.path.resolve(), store.get_sidecar_path("wal"), store.get_sidecar_path("lock")]
    try:
        if file.resolve() in store_files or (file.exists() and store.exists() and file.samefile(store.path)):
            raise InputError(f"{file} belongs to the store itself. Name another file.")
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror or error}. Check that its directory exists, is writable "
            "and has room, and that no other program has the file open."
        ) from None
