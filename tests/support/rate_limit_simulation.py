"""A simulated service and clock, for testing the rate limiter and the concurrency limit."""

import heapq
import itertools
import random
from collections import Counter

from groundboard.clients.concurrency import ConcurrencyWindow
from groundboard.clients.rate_limit import RateLimiter


def simulate_calls(
    quota, *, latency, noise=0.0, seconds=60, max_concurrency=None, cost=lambda rng: 1, hint=float, seed=0
):
    """Return the counts of calls `sent` and `refused`, and of quota units `taken`.

    `quota` is a `Quota`, or a function of the simulated time that returns one. `noise` is the
    probability of a spurious HTTP 429. `cost(rng)` returns a call's units, and `hint(wait)` its
    Retry-After value.
    """
    rng = random.Random(seed)
    rate_limiter, concurrency, counts = RateLimiter(), ConcurrencyWindow(max_concurrency, 120), Counter()
    events, sequence_numbers = [], itertools.count()
    now = active_row_count = due_retry_count = 0
    has_succeeded = False

    def schedule_event(delay, *event):
        heapq.heappush(events, (now + delay, next(sequence_numbers), *event))

    while now < seconds:
        can_send = due_retry_count or active_row_count < (concurrency.size if has_succeeded else 1)
        send_time = now + max(rate_limiter.get_delay(now), 0.0005) if can_send else float("inf")
        if events and events[0][0] <= send_time:
            now, _, kind, ticket, detail = heapq.heappop(events)
            if kind == "reply":
                active_row_count, has_succeeded = active_row_count - 1, True
                concurrency.record_reply(now - ticket.sent_at, in_flight_count=detail)
            elif kind == "rejection":
                rate_limiter.record_rejection(ticket, now, retry_after=detail)
                schedule_event(detail or 0.25, "retry", None, None)
            else:
                due_retry_count += 1
            continue
        now = send_time
        active_row_count, due_retry_count = (
            (active_row_count, due_retry_count - 1) if due_retry_count else (active_row_count + 1, 0)
        )
        ticket, units = rate_limiter.record_send(now), cost(rng)
        counts["sent"] += 1
        current_quota = quota(now) if callable(quota) else quota
        wait_seconds = 0.01 if rng.random() < noise else current_quota.consume(now + seed * 0.37, units)
        if wait_seconds:
            counts["refused"] += 1
            schedule_event(0.02, "rejection", ticket, hint(wait_seconds))
        else:
            counts["taken"] += units
            schedule_event(
                0.02 + latency * rng.uniform(0.7, 1.3), "reply", ticket, active_row_count - due_retry_count
            )
    return counts
