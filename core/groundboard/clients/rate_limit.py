"""Estimate a server's rate limit from its HTTP 429 responses. The caller supplies the time.

Calls are unlimited until rejections accumulate. The rate is then reduced to the recently accepted rate,
and increases with acceleration until rejections accumulate again. Some services also reject calls at
random. To tell this noise from a quota, reductions that do not help are followed by a short probe at a
low rate: a quota rejects nothing then, so the remaining rejections are noise, and are tolerated.

The constants were tuned with the simulations in tests/clients.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

_MIN_RATE = 1 / 20
# After a late send, the limiter allows a burst that makes up for at most this delay.
_MAX_BURST_SECONDS = 0.02
# This many consecutive rejections indicate a quota, however noisy the service is.
_MAX_CONSECUTIVE_REJECTIONS = 7
_PROBE_RATE_FACTOR = 0.4
_SECOND_PROBE_RATE_FACTOR = 0.7
_MIN_PROBE_SECONDS = 0.5
_MAX_GAP_SECONDS = 0.5


@dataclass(slots=True, eq=False)
class SentCall:
    """A sent call. `number` is its sequence number, from 1."""

    number: int
    sent_at: float
    is_rejected: bool = False


class _RateRamp:
    """A rate that starts just below `base_rate` calls per second, stays near it, then accelerates."""

    def __init__(self, base_rate: float, started_at: float) -> None:
        self.base_rate = max(base_rate, _MIN_RATE)
        self.started_at = started_at
        # A low quota is tested less often, because each test costs a larger proportion of its calls.
        self._doubling_seconds = min(max(5, 80 / self.base_rate), 20)

    def get_rate(self, now: float) -> float:
        age = (now - self.started_at) / self._doubling_seconds
        return self.base_rate * (0.97 + 0.1 * age + age**4)


@dataclass
class _Probe:
    """A short period at a low rate, which measures the rejections that no quota explains."""

    previous_ramp: _RateRamp | None
    """The ramp to restore if noise explains the reduction."""
    call_count: float = 4
    trigger_counts: tuple[int, int] = (0, 0)
    """The counts of calls and rejections that triggered the probe."""
    first_probe_ramp: _RateRamp | None = None
    """In a second probe, the ramp under which the first probe still had rejections."""


class _NoiseEstimate:
    """The proportion of calls rejected regardless of rate. It decays, so that it is measured again."""

    def __init__(self) -> None:
        # Initially high, so that early random rejections do not keep the rate low.
        self._proportion = 0.2
        self._call_count = self._rejection_count = 0.0

    @property
    def measured_proportion(self) -> float:
        return self._proportion if self._call_count else 0

    @property
    def tolerated_proportion(self) -> float:
        """The proportion of rejections that is tolerated indefinitely."""
        return 0.02 + self._proportion + 0.3 * math.sqrt(self._proportion)

    @property
    def excess_threshold(self) -> float:
        """The number of rejections above the tolerated proportion that indicates a quota."""
        return 1.5 + 15 * math.sqrt(self._proportion)

    def apply_decay(self, seconds: float) -> None:
        self._proportion *= math.exp(-seconds / (60 if self._call_count else 30))

    def record_sample(self, call_count: int, rejection_count: int) -> None:
        # Probes are short, so their counts are pooled. One rejection is ignored, as the quota may cause it.
        retained_weight = math.exp(-call_count / 100)
        self._call_count = retained_weight * self._call_count + call_count
        self._rejection_count = retained_weight * self._rejection_count + max(rejection_count - 1, 0)
        self._proportion = min(self._rejection_count / self._call_count, 0.3)


class RateLimiter:
    """A limiter that spaces calls at the estimated rate limit."""

    def __init__(self) -> None:
        self._ramp: _RateRamp | None = None
        self._probe: _Probe | None = None
        self._noise = _NoiseEstimate()
        self._consecutive_decreases = 0
        """The number of consecutive reductions that each lowered the base rate."""
        self._noise_free_rate = math.inf
        """The last rate at which a probe found no noise. Returning to it needs no further probe."""
        self._next_send_at = -math.inf
        self._history: deque[SentCall] = deque(maxlen=50_000)
        self._sent_count = 0
        self._sent_count_at_rate_change = 0
        """Calls up to this number were sent at a previous rate, so their rejections are ignored."""
        self._excess_rejections = 0.0
        """The cumulative sum of rejections above the tolerated proportion, with a floor of 0."""

    def get_delay(self, now: float) -> float:
        """Return the seconds until the next call may be sent."""
        return max(0.0, self._next_send_at - now)

    def record_send(self, now: float) -> SentCall:
        if self._history:
            self._noise.apply_decay(now - self._history[-1].sent_at)
        if self._probe and self._ramp:
            self._evaluate_probe(self._probe, self._ramp, now)
        self._sent_count += 1
        self._history.append(call := SentCall(self._sent_count, now))
        self._excess_rejections = max(
            0.0, self._excess_rejections - (0.5 if self._probe else self._noise.tolerated_proportion)
        )
        self._next_send_at = max(self._next_send_at, now - _MAX_BURST_SECONDS) + 1 / self._get_rate(now)
        return call

    def record_rejection(self, call: SentCall, now: float, retry_after: float | None) -> None:
        call.is_rejected = True
        if call.number > self._sent_count_at_rate_change:
            self._excess_rejections += 1
            recent_calls = islice(self._iter_history_from(call), _MAX_CONSECUTIVE_REJECTIONS)
            is_blocked = (
                sum(recent_call.is_rejected for recent_call in recent_calls) == _MAX_CONSECUTIVE_REJECTIONS
            )
            if is_blocked or self._excess_rejections >= (3 if self._probe else self._noise.excess_threshold):
                self._reduce_rate(call, now, retry_after)

    def _get_rate(self, now: float) -> float:
        if self._ramp is None:
            return math.inf
        if self._probe is None:
            return self._ramp.get_rate(now)
        return self._ramp.base_rate * (
            _SECOND_PROBE_RATE_FACTOR if self._probe.first_probe_ramp else _PROBE_RATE_FACTOR
        )

    def _reduce_rate(self, rejected_call: SentCall, now: float, retry_after: float | None) -> None:
        last_accepted = next(self._iter_accepted_before(rejected_call), self._history[0])
        blocked_seconds = now - last_accepted.sent_at
        delay_seconds = retry_after or min(blocked_seconds, 2)
        base_rate = self._estimate_accepted_rate(rejected_call, now, blocked_seconds, delay_seconds) / (
            1 - self._noise.measured_proportion
        )
        call_count, rejection_count = self._count_calls_since_rate_change()
        if self._ramp is None:
            self._probe = _Probe(previous_ramp=None, trigger_counts=(call_count, rejection_count))
        elif self._probe:
            if last_accepted.number > self._sent_count_at_rate_change:
                base_rate = min(base_rate, 0.7 * self._get_rate(now))
            self._probe = _Probe(previous_ramp=_RateRamp(base_rate, now + delay_seconds))
        else:
            # The measured period may include a probe, so the size of the reduction is capped.
            base_rate = max(
                base_rate, (0.9 if rejection_count < call_count / 3 else 0.75) * self._ramp.base_rate
            )
            self._consecutive_decreases = (
                self._consecutive_decreases + 1 if base_rate < 0.97 * self._ramp.base_rate else 0
            )
            is_still_decreasing = self._consecutive_decreases >= 3 and base_rate < 0.9 * self._noise_free_rate
            if is_still_decreasing or now - self._ramp.started_at < 0.3:
                probe_call_count = min(8 * self._consecutive_decreases + 4, 60, max(4, 2 * base_rate))
                self._probe = _Probe(
                    previous_ramp=self._ramp,
                    call_count=probe_call_count,
                    trigger_counts=(call_count, rejection_count),
                )
        self._next_send_at = now + delay_seconds
        self._set_ramp(_RateRamp(base_rate, now + delay_seconds))

    def _estimate_accepted_rate(
        self, rejected_call: SentCall, now: float, blocked_seconds: float, delay_seconds: float
    ) -> float:
        # A long block implies a quota with a long window, which takes a long period to measure.
        period_seconds = max(
            6 * (blocked_seconds + delay_seconds), max(2, 20 / self._ramp.base_rate) if self._ramp else 1
        )
        period_seconds = min(period_seconds, now - self._history[0].sent_at)
        recent_calls = takewhile(
            lambda call: call.sent_at >= now - period_seconds, self._iter_accepted_before(rejected_call)
        )
        send_times = [call.sent_at for call in recent_calls]
        if self._ramp is None:
            # So far calls were sent in bursts. The gaps are reply latency, not evidence of a quota.
            gaps = (later - earlier for later, earlier in pairwise([*send_times, now - period_seconds]))
            period_seconds -= sum(max(0, gap - _MAX_GAP_SECONDS) for gap in gaps)
        return len(send_times) / max(period_seconds + delay_seconds, 1)

    def _iter_accepted_before(self, rejected_call: SentCall) -> Iterator[SentCall]:
        """Iterate over accepted calls, latest first. Later calls may still be rejected, so omit them."""
        return (call for call in self._iter_history_from(rejected_call) if not call.is_rejected)

    def _iter_history_from(self, call: SentCall) -> Iterator[SentCall]:
        return islice(reversed(self._history), self._sent_count - call.number, None)

    def _evaluate_probe(self, probe: _Probe, ramp: _RateRamp, now: float) -> None:
        elapsed_seconds = now - ramp.started_at
        if (
            self._sent_count - self._sent_count_at_rate_change < probe.call_count
            or elapsed_seconds < _MIN_PROBE_SECONDS
        ):
            return
        call_count, rejection_count = self._count_calls_since_rate_change()
        previous_noise = self._noise.measured_proportion
        if not probe.first_probe_ramp and rejection_count > max(1, (previous_noise + 0.15) * call_count):
            # Burst credit can make a quota look much larger than it is. The credit is used up now, so this
            # probe measured the true rate, and a second probe will be below it.
            probe.first_probe_ramp = ramp
            probe.call_count = 5 * call_count / rejection_count
            probe.trigger_counts = call_count, rejection_count
            self._set_ramp(
                _RateRamp(max((call_count - rejection_count) / elapsed_seconds, self._get_rate(now) / 4), now)
            )
            return
        self._noise.record_sample(call_count, rejection_count)
        trigger_calls, trigger_rejections = probe.trigger_counts
        if rejection_count > 1 and 0 < trigger_rejections < trigger_calls * min(
            0.3, 3 * rejection_count / call_count
        ):
            # The lower rate made little difference, so the triggering rejections were noise too.
            self._noise.record_sample(trigger_calls, trigger_rejections)
        self._probe = None
        if self._noise.measured_proportion > previous_noise + 0.02:
            self._set_ramp(probe.previous_ramp)
        else:
            base_rate = (
                probe.first_probe_ramp if probe.first_probe_ramp and rejection_count else ramp
            ).base_rate
            self._noise_free_rate = math.inf if rejection_count else base_rate
            self._set_ramp(_RateRamp(base_rate, now))

    def _count_calls_since_rate_change(self) -> tuple[int, int]:
        """Return the counts of calls and rejections since the rate was last set."""
        call_count = self._sent_count - self._sent_count_at_rate_change
        return call_count, sum(call.is_rejected for call in islice(reversed(self._history), call_count))

    def _set_ramp(self, ramp: _RateRamp | None) -> None:
        self._ramp = ramp
        self._sent_count_at_rate_change = self._sent_count
        self._excess_rejections = 0.0
