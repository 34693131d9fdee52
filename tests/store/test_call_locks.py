from pathlib import Path

import numpy as np

from groundboard.store.call_locks import lock_calls
from groundboard.store.database import Store


def test_call_lock_is_exclusive_until_released():
    store = Store(Path("store"))
    with lock_calls(store, np.array([1, 2])) as first, lock_calls(store, np.array([2, 3])) as second:
        assert (first.tolist(), second.tolist()) == ([True, True], [False, True])
    with lock_calls(store, np.array([2, 3])) as reacquired:
        assert reacquired.all()
    assert not store.get_sidecar_path("claims").exists()
