"""An adaptive limit on the number of concurrent calls."""

import math
import sys

_INITIAL_SIZE = 8
_MIN_SIZE = 2
_MAX_SIZE = 512
_RESERVED_FILE_DESCRIPTORS = 96
# The window does not grow for this many replies after a sign of overload.
_COOLDOWN_REPLY_COUNT = 20


class ConcurrencyWindow:
    """A window that quadruples per round trip, unless the server queues the extra calls.

    In each method, `in_flight_count` is the number of calls in flight just after that call was sent.
    """

    def __init__(self, max_size: int | None, timeout: float, *, is_adaptive: bool = True) -> None:
        """Without `is_adaptive`, the size is always `max_size`."""
        self._is_adaptive = is_adaptive
        self.latency = 0.0
        """The moving average of call latency in seconds, or 0 before the first reply."""
        self._max_size = min(max_size or _MAX_SIZE, _get_socket_limit())
        self._target_latency = timeout / 2
        self._size = _INITIAL_SIZE
        self._min_latency = math.inf
        self._remaining_cooldown_replies = 0

    @property
    def size(self) -> int:
        return min(self._size, self._max_size) if self._is_adaptive else self._max_size

    def record_reply(self, call_latency: float, in_flight_count: int, *, may_grow: bool = True) -> None:
        is_first_reply = not self.latency
        self.latency += call_latency if is_first_reply else (call_latency - self.latency) / 8
        self._min_latency = min(self._min_latency, self.latency)
        self._remaining_cooldown_replies -= 1
        # This many calls would meet the target latency even if the server processed them serially.
        safe_size = int(in_flight_count * self._target_latency / max(call_latency, 1e-6))
        if call_latency <= 1.5 * self._min_latency:
            # Only trying more calls reveals a server that is slow but highly concurrent.
            safe_size = max(safe_size, 2 * in_flight_count)
        if is_first_reply:
            self._size = min(self.size, safe_size)
        if safe_size < in_flight_count:
            self._shrink(safe_size)
        elif self.latency > 3 * self._min_latency + 5:
            self._size = max(min(_MIN_SIZE, self.size), self.size - 1)
        elif may_grow and self._remaining_cooldown_replies < 0:
            self._size = max(self.size, min(self.size + 3, safe_size))

    def record_timeout(self, in_flight_count: int) -> None:
        self._shrink(in_flight_count // 2)

    def _shrink(self, size: int) -> None:
        self._size = max(1, min(self.size, size))
        self._remaining_cooldown_replies = _COOLDOWN_REPLY_COUNT


def _get_socket_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (
        sys.maxsize
        if file_limit == resource.RLIM_INFINITY
        else max(_MIN_SIZE, file_limit - _RESERVED_FILE_DESCRIPTORS)
    )
