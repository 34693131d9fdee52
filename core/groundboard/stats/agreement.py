"""Agreement between a judge and human reviewers, from samples of the rows that it flagged and passed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from groundboard.model.arrays import Mask, Values
from groundboard.model.estimates import Estimate
from groundboard.stats.intervals import Z_95, compute_wilson_interval

MIN_FAILURE_COUNT = 30
MIN_KAPPA = 0.6
_DRAW_COUNT = 10_000


@dataclass(frozen=True, kw_only=True)
class Stratum:
    """`size` rows, of which reviewers labeled `read`, including `failed` as ungrounded and `unsure`."""

    size: float
    read: float
    failed: float
    unsure: float = 0

    @classmethod
    def from_weights(cls, weights: NDArray[np.float64], failed: NDArray[np.bool_]) -> Self:
        """Build a stratum from rows that each represent `weights` rows, with Kish's effective size."""
        size = float(weights.sum())
        if not size:
            return cls(size=0, read=0, failed=0)
        effective_size = size**2 / float(np.square(weights).sum())
        return cls(
            size=size,
            read=effective_size,
            failed=effective_size * min(1.0, float(weights[failed].sum()) / size),
        )

    @property
    def rate(self) -> Estimate:
        """The failure rate with Clopper-Pearson limits, which are valid for rare events.

        Unsure rows count as passes for the lower limit, and as failures for the upper limit.
        """
        max_failed = self.failed + self.unsure
        low = betaincinv(self.failed, self.read - self.failed + 1, 0.025) if self.failed else 0
        high = betaincinv(max_failed + 1, self.read - max_failed, 0.975) if max_failed < self.read else 1
        decided_count = self.read - self.unsure
        return Estimate(self.failed / decided_count if decided_count else 0.5, float(low), float(high))


def estimate_corrected_rate(strata: Sequence[Stratum], known_pass_count: int = 0) -> Estimate:
    """Estimate the proportion of rows that reviewers would find ungrounded.

    `known_pass_count` counts rows outside `strata` that are known not to be ungrounded. The strata's
    limits are combined by the method of variance estimates recovery (MOVER). An additional term
    accounts for the suite being a sample of cases, as the raw rate's interval does.
    """
    total = known_pass_count + sum(stratum.size for stratum in strata)
    weighted_rates = [(stratum.size / total, stratum.rate) for stratum in strata if stratum.size]
    value = min(1.0, sum(weight * rate.value for weight, rate in weighted_rates))
    between_variance = (
        sum(weight * (rate.value - value) ** 2 for weight, rate in weighted_rates)
        + known_pass_count / total * value**2
    )
    sampling_margin = Z_95 * math.sqrt(between_variance / total)
    lower_margin = math.hypot(
        sampling_margin, *(weight * (rate.value - rate.low) for weight, rate in weighted_rates)
    )
    upper_margin = math.hypot(
        sampling_margin, *(weight * (rate.high - rate.value) for weight, rate in weighted_rates)
    )
    return Estimate(value, max(0.0, value - lower_margin), min(1.0, value + upper_margin))


class Agreement(NamedTuple):
    """Agreement statistics. Each is None if the rows are insufficient to estimate it."""

    kappa: Estimate | None
    false_pass: Estimate | None
    """The false negative rate: the proportion of truly ungrounded answers that the judge passes."""
    false_fail: Estimate | None
    """The false positive rate: the proportion of truly grounded answers that the judge flags."""


def estimate_agreement(flagged: Stratum, passed: Stratum) -> Agreement:
    """Estimate agreement, weighting each stratum by size. With every row labeled, use Wilson intervals."""
    true_positives, false_negatives = (
        stratum.size * stratum.failed / stratum.read if stratum.read else 0.0 for stratum in (flagged, passed)
    )
    false_positives, true_negatives = flagged.size - true_positives, passed.size - false_negatives
    if not (flagged.size and passed.size):
        kappa = None
    else:
        kappa = _estimate_kappa(
            flagged, passed, _compute_kappa(true_positives, false_positives, false_negatives, true_negatives)
        )
    if all(math.isclose(stratum.read, stratum.size) for stratum in (flagged, passed)):
        return Agreement(
            kappa,
            compute_wilson_interval(false_negatives, false_negatives + true_positives),
            compute_wilson_interval(false_positives, false_positives + true_negatives),
        )
    return Agreement(
        kappa,
        _estimate_failure_proportion(passed, flagged),
        _estimate_failure_proportion(_invert_stratum(flagged), _invert_stratum(passed)),
    )


class HumanVerdicts(NamedTuple):
    """Reviewers' verdicts, each of which represents `weights` answers."""

    failed: Mask
    weights: Values
    audit_flagged: Mask
    """The stratum of each verdict: whether the audited judge flagged the answer."""

    def select_rows(self, mask: Mask) -> HumanVerdicts:
        return HumanVerdicts(self.failed[mask], self.weights[mask], self.audit_flagged[mask])

    def estimate_judge_agreement(self, flagged: Mask) -> Agreement:
        """Estimate the agreement of any judge, given the answers that it `flagged`."""
        estimates = estimate_agreement(self._build_stratum(flagged), self._build_stratum(~flagged))
        if (self.weights == 1).all() or (flagged == self.audit_flagged).all():
            return estimates
        # For a judge other than the audited one, the number of flagged answers is itself an estimate.
        true_positives, false_positives, false_negatives, true_negatives = self._draw_confusion_matrices(
            flagged
        )
        with np.errstate(invalid="ignore"):
            draws = (
                _compute_kappa(true_positives, false_positives, false_negatives, true_negatives),
                false_negatives / (false_negatives + true_positives),
                false_positives / (false_positives + true_negatives),
            )
        return Agreement(
            *(
                estimate and _build_estimate(estimate.value, values)
                for estimate, values in zip(estimates, draws, strict=True)
            )
        )

    def compute_kappa_p_value(self, first: Mask, second: Mask) -> float:
        """Return the p-value of the difference between two judges' kappas.

        This is a paired permutation test, which swaps the flags of `first` and `second` where they
        differ.
        """
        differs = first != second
        shared_cells = np.bincount(self._get_confusion_cells(first)[~differs], self.weights[~differs], 4)
        first_cells, second_cells = (
            np.tile(shared_cells.astype(float)[:, None], _DRAW_COUNT + 1) for _ in range(2)
        )
        rng = np.random.default_rng(0)
        for failed, (flagged_cell, passed_cell) in ((self.failed, (0, 2)), (~self.failed, (1, 3))):
            weights, counts = np.unique(self.weights[differs & failed], return_counts=True)
            # The weight that the first judge flags: the observed value at index 0, then one per permutation.
            first_weight = np.zeros(_DRAW_COUNT + 1)
            first_weight[0] = self.weights[differs & failed & first].sum()
            for weight, count in zip(weights, counts, strict=True):
                first_weight[1:] += weight * rng.binomial(count, 0.5, _DRAW_COUNT)
            for cells, flagged_weight in (
                (first_cells, first_weight),
                (second_cells, weights @ counts - first_weight),
            ):
                cells[flagged_cell] += flagged_weight
                cells[passed_cell] += weights @ counts - flagged_weight
        with np.errstate(invalid="ignore"):
            differences = np.abs(np.nan_to_num(_compute_kappa(*first_cells) - _compute_kappa(*second_cells)))
        return float(np.mean(differences >= differences[0] - 1e-9))

    def _get_confusion_cells(self, flagged: Mask) -> NDArray[np.int64]:
        """Return 0 for a true positive, 1 a false positive, 2 a false negative and 3 a true negative."""
        return 2 * (~flagged).astype(np.int64) + ~self.failed

    def _build_stratum(self, rows: Mask) -> Stratum:
        if (self.weights[rows] == 1).all():
            return Stratum(size=int(rows.sum()), read=int(rows.sum()), failed=int(self.failed[rows].sum()))
        return Stratum.from_weights(self.weights[rows], self.failed[rows])

    def _draw_confusion_matrices(self, flagged: Mask) -> NDArray[np.float64]:
        """Draw the four confusion cells from a Dirichlet posterior within each stratum of the audit."""
        rng, cells = np.random.default_rng(0), np.zeros((_DRAW_COUNT, 4))
        for rows in (self.audit_flagged, ~self.audit_flagged):
            if (stratum := self._build_stratum(rows)).size:
                proportions = (
                    np.bincount(self._get_confusion_cells(flagged)[rows], self.weights[rows], 4)
                    / stratum.size
                )
                size = rng.gamma(stratum.size, size=(_DRAW_COUNT, 1))
                cells += size * rng.dirichlet(proportions * stratum.read + 0.25, _DRAW_COUNT)
        return cells.T


def _build_estimate(value: float, draws: NDArray[np.float64]) -> Estimate:
    """Return `value` with the central 95% interval of `draws`."""
    low, high = np.nanquantile(draws, [0.025, 0.975]).tolist()
    return Estimate(value, min(low, value), max(high, value))


def _compute_kappa(
    true_positives: Any, false_positives: Any, false_negatives: Any, true_negatives: Any
) -> Any:
    """Return Cohen's kappa from the four confusion cells, which may be scalars or arrays."""
    denominator = (true_positives + false_positives) * (false_positives + true_negatives) + (
        true_positives + false_negatives
    ) * (false_negatives + true_negatives)
    return 2 * (true_positives * true_negatives - false_positives * false_negatives) / denominator


def _estimate_kappa(flagged: Stratum, passed: Stratum, value: float) -> Estimate:
    """Return `value` with a 95% interval, under Jeffreys priors on each stratum's rate and the flag rate."""
    rng = np.random.default_rng(0)
    flagged_failure_rate, passed_failure_rate = (
        rng.beta(stratum.failed + 0.5, stratum.read - stratum.failed + 0.5, _DRAW_COUNT)
        for stratum in (flagged, passed)
    )
    flag_rate = rng.beta(flagged.size + 0.5, passed.size + 0.5, _DRAW_COUNT)
    draws = _compute_kappa(
        flag_rate * flagged_failure_rate,
        flag_rate * (1 - flagged_failure_rate),
        (1 - flag_rate) * passed_failure_rate,
        (1 - flag_rate) * (1 - passed_failure_rate),
    )
    return _build_estimate(value, draws)


def _invert_stratum(stratum: Stratum) -> Stratum:
    return Stratum(size=stratum.size, read=stratum.read, failed=stratum.read - stratum.failed)


def _estimate_failure_proportion(target: Stratum, complement: Stratum) -> Estimate | None:
    """Estimate the proportion of all failed rows that are in `target`, with a melded confidence interval."""
    if not (target.failed or complement.failed):
        return None
    rng = np.random.default_rng(0)

    def draw_failure_counts(stratum: Stratum, *, upper: bool) -> NDArray[np.float64]:
        failed, passed = stratum.failed + upper, stratum.read - stratum.failed + (not upper)
        # Draw the stratum's size too, since it varies between suites, as the Wilson interval assumes.
        return rng.gamma(stratum.size, size=_DRAW_COUNT) * rng.beta(
            max(failed, 1e-9), max(passed, 1e-9), _DRAW_COUNT
        )

    def compute_limit(*, upper: bool) -> float:
        target_draws = draw_failure_counts(target, upper=upper)
        complement_draws = draw_failure_counts(complement, upper=not upper)
        proportions = target_draws / np.maximum(target_draws + complement_draws, np.finfo(float).tiny)
        return float(np.quantile(proportions, 0.975 if upper else 0.025))

    target_failures, complement_failures = (
        stratum.size * stratum.rate.value for stratum in (target, complement)
    )
    value = target_failures / (target_failures + complement_failures)
    return Estimate(value, min(value, compute_limit(upper=False)), max(value, compute_limit(upper=True)))
