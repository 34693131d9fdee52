"""Compare candidate judges on the same human verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from groundboard.model.arrays import Mask
from groundboard.model.formatting import format_count, format_list
from groundboard.stats.agreement import MIN_FAILURE_COUNT, MIN_KAPPA, Agreement, HumanVerdicts

KAPPA_ALPHA = 0.05
"""Two-sided, because the best judge is selected using the same verdicts."""
MIN_SCORED_PROPORTION = 0.95
"""A judge that scored a smaller proportion is not ranked, because its unscored rows may be the hard ones."""


class JudgePredictions(NamedTuple):
    """One deployment's results on the answers that have a human verdict."""

    flagged: Mask
    scored: Mask
    cost_per_thousand: float | None
    """The cost per thousand answers."""


@dataclass(frozen=True, kw_only=True)
class JudgeCandidate:
    deployment: str
    scored_count: int
    agreement: Agreement
    cost_per_thousand: float | None
    is_ranked: bool
    p_value: float | None = None
    """The p-value of the difference between its kappa and the best judge's."""

    @property
    def kappa(self) -> float:
        """Cohen's kappa, or 0 for a judge that passes or flags everything, which is no better than chance."""
        return self.agreement.kappa.value if self.agreement.kappa else 0.0

    @property
    def is_worse(self) -> bool:
        return self.p_value is not None and self.p_value < KAPPA_ALPHA


@dataclass(frozen=True, kw_only=True)
class JudgeComparison:
    candidates: tuple[JudgeCandidate, ...]
    verdict_count: int
    failure_count: int
    """The number of answers that reviewers found ungrounded."""
    is_random: bool

    @cached_property
    def best(self) -> JudgeCandidate | None:
        ranked = (candidate for candidate in self.candidates if candidate.is_ranked)
        return max(ranked, key=lambda candidate: candidate.kappa, default=None)

    @property
    def contenders(self) -> list[JudgeCandidate]:
        """The ranked candidates that are not significantly worse than the best."""
        return [candidate for candidate in self.candidates if candidate.is_ranked and not candidate.is_worse]

    @cached_property
    def cheapest(self) -> JudgeCandidate | None:
        """The cheapest contender, or None if there are several and one has no price."""
        contenders = self.contenders
        if len(contenders) > 1 and any(candidate.cost_per_thousand is None for candidate in contenders):
            return None
        return min(
            contenders,
            key=lambda candidate: (candidate.cost_per_thousand or 0, -candidate.kappa),
            default=None,
        )

    @property
    def summary(self) -> str:
        best, cheapest = self.best, self.cheapest
        if best is None:
            return "No judge can be named yet."
        if sum(candidate.is_ranked for candidate in self.candidates) == 1:
            return f"There is no other judge to set beside {best.deployment}."
        if cheapest is None:
            others = format_list(
                candidate.deployment for candidate in self.contenders if candidate is not best
            )
            return f"{best.deployment} agrees best with people. Not shown to be worse: {others}."
        if cheapest is best:
            return f"{best.deployment} agrees best with people, and any cheaper judge is shown to be worse."
        return (
            f"{cheapest.deployment} is the cheapest that is not shown to be worse than the best, "
            f"{best.deployment}."
        )

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not 0 < self.failure_count < self.verdict_count:
            warnings.append("Kappa needs answers that people found grounded, and ones they found ungrounded.")
        else:
            warnings += [
                f"{candidate.deployment} scored {candidate.scored_count:,} of the {self.verdict_count:,}, "
                "too few to rank it."
                for candidate in self.candidates
                if not candidate.is_ranked
            ]
        if self.failure_count < MIN_FAILURE_COUNT:
            warnings.append(
                f"People found {format_count(self.failure_count, 'failure')}. "
                f"With under {MIN_FAILURE_COUNT}, "
                "even a much worse judge is seldom shown to be worse."
            )
        if not self.is_random:
            warnings.append("These verdicts are not known to be a random sample: audit more rows.")
        if self.best and not self.cheapest:
            unpriced = format_list(
                candidate.deployment for candidate in self.contenders if candidate.cost_per_thousand is None
            )
            warnings.append(
                f'To name the cheapest, add [prices."DEPLOYMENT"] to groundboard.toml for {unpriced}.'
            )
        if (recommended := self.cheapest or self.best) and recommended.kappa < MIN_KAPPA:
            warnings.append(
                f"The kappa of {recommended.deployment} is under {MIN_KAPPA}: too low to gate on."
            )
        return warnings


def compare_judge_predictions(
    verdicts: HumanVerdicts, predictions_by_deployment: Mapping[str, JudgePredictions], *, is_random: bool
) -> JudgeComparison:
    verdict_count, failure_count = len(verdicts.failed), int(np.count_nonzero(verdicts.failed))
    candidates = tuple(
        JudgeCandidate(
            deployment=name,
            scored_count=int(predictions.scored.sum()),
            agreement=verdicts.select_rows(predictions.scored).estimate_judge_agreement(
                predictions.flagged[predictions.scored]
            ),
            cost_per_thousand=predictions.cost_per_thousand,
            is_ranked=0 < failure_count < verdict_count
            and bool(predictions.scored.mean() >= MIN_SCORED_PROPORTION),
        )
        for name, predictions in predictions_by_deployment.items()
    )
    comparison = JudgeComparison(
        candidates=candidates, verdict_count=verdict_count, failure_count=failure_count, is_random=is_random
    )
    if (best := comparison.best) is None:
        return comparison

    def add_p_value(candidate: JudgeCandidate) -> JudgeCandidate:
        if candidate is best or not candidate.is_ranked:
            return candidate
        first, second = (
            predictions_by_deployment[best.deployment],
            predictions_by_deployment[candidate.deployment],
        )
        scored_by_both = first.scored & second.scored
        p_value = verdicts.select_rows(scored_by_both).compute_kappa_p_value(
            first.flagged[scored_by_both], second.flagged[scored_by_both]
        )
        return replace(candidate, p_value=p_value)

    return replace(comparison, candidates=tuple(map(add_p_value, candidates)))
