"""Cross-process locks on calls, so that two concurrent commands never make the same billed call."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from groundboard.model.arrays import Ids
from groundboard.model.hashing import generate_random_id
from groundboard.store.database import Store


@contextmanager
def lock_calls(store: Store, keys: Ids) -> Iterator[NDArray[np.bool_]]:
    """Lock the `keys` that no other caller has locked, and yield a mask of those acquired.

    The keys are saved in a file next to the store. They stay locked while that file's lock is held, so
    killing the process releases them.
    """
    directory = store.get_sidecar_path("claims")
    keys_file = directory / f"{generate_random_id()}.npy"
    file_lock = _create_file_lock(keys_file)
    with store.acquire_lock():
        directory.mkdir(exist_ok=True)
        is_acquired = np.ones(len(keys), bool)
        for other_file in directory.glob("*.npy"):
            if _is_locked(other_file):
                is_acquired &= ~np.isin(keys, np.load(other_file))
            else:
                _remove_lock_files(other_file)
        file_lock.acquire()
        np.save(keys_file, keys[is_acquired])
    try:
        yield is_acquired
    finally:
        with store.acquire_lock():
            file_lock.release()
            _remove_lock_files(keys_file)
            if not any(directory.iterdir()):
                directory.rmdir()


def _create_file_lock(file: Path) -> FileLock:
    return FileLock(file.with_suffix(".lock"))


def _is_locked(file: Path) -> bool:
    try:
        with _create_file_lock(file).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _remove_lock_files(file: Path) -> None:
    file.unlink(missing_ok=True)
    file.with_suffix(".lock").unlink(missing_ok=True)
