"""A token bucket or fixed-window rate limit."""

import math


class Quota:
    """A limit of `rate` units per second, with a capacity of `seconds` of them.

    It refills continuously, or with `fixed_window` all at once at the start of each window.
    """

    def __init__(self, rate, *, seconds=1.0, fixed_window=False):
        self.rate = rate
        self._seconds = seconds
        self._is_fixed_window = fixed_window
        self._capacity = self._remaining = rate * seconds
        self._updated_at = None

    def consume(self, now, amount=1):
        """Consume `amount` and return 0, or return the seconds until `amount` is available."""
        amount = min(amount, self._capacity)
        previous_time, self._updated_at = now if self._updated_at is None else self._updated_at, now
        if not self._is_fixed_window:
            self._remaining = min(self._capacity, self._remaining + (now - previous_time) * self.rate)
        elif math.floor(now / self._seconds) > math.floor(previous_time / self._seconds):
            self._remaining = self._capacity
        if self._remaining >= amount:
            self._remaining -= amount
            return 0
        return (
            self._seconds - now % self._seconds
            if self._is_fixed_window
            else (amount - self._remaining) / self.rate
        )
