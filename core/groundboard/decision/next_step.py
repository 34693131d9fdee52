"""Explain the sources of a comparison's uncertainty, and suggest the cheapest way to reduce it."""

import math
from collections.abc import Callable

from groundboard.decision.comparison import Comparison
from groundboard.decision.samples import VarianceComponents, estimate_variance_components
from groundboard.model.estimates import format_percent
from groundboard.model.formatting import format_count

_MAX_SUGGESTED_SAMPLES = 100


def describe_next_step(
    comparison: Comparison, judge_disagreement_rate: float | None, format_cost: Callable[[int, bool], str]
) -> str:
    """Describe the sources of uncertainty, and the steps to a conclusive verdict, cheapest first.

    `judge_disagreement_rate` is how often the judge disagreed with itself on a recheck, or None if
    unknown. `format_cost(answer_count, is_recheck)` formats the cost of judging that many answers.
    """
    verdict = comparison.verdict
    variance = (
        estimate_variance_components(comparison, judge_disagreement_rate)
        if comparison.has_varying_answers
        else None
    )
    sentences = [_describe_variance(variance)] if variance and variance.total else []
    if not verdict.next_step:
        return " ".join(sentences)
    options: list[tuple[int, str]] = []
    if comparison.can_recheck and comparison.pending_recheck_count > 1:
        options.append((0, f"a recheck ({format_cost(2 * comparison.pending_recheck_count, True)})"))
    if required_cases := verdict.required_cases:
        case_count, sample_count = comparison.case_count, comparison.row_count / comparison.case_count
        answer_count = round(2 * (required_cases - case_count) * sample_count)
        options.append((answer_count, f"about {required_cases:,} cases ({format_cost(answer_count, False)})"))
        # More samples do not reduce the variance between cases.
        if (
            variance
            and (variance_budget := variance.total * case_count / required_cases - variance.cases) > 0
        ):
            required_samples = math.ceil(sample_count * (variance.total - variance.cases) / variance_budget)
            answer_count = round(2 * (required_samples - sample_count) * case_count)
            if required_samples <= _MAX_SUGGESTED_SAMPLES:
                options.append(
                    (
                        answer_count - 1,
                        f"{format_count(required_samples, 'sample')} a case "
                        f"({format_cost(answer_count, False)})",
                    )
                )
    if options:
        cheapest, *others = (description for _, description in sorted(options))
        sentences.append(f"Next step: {cheapest}{''.join(f', then {option}' for option in others)}.")
    else:
        sentences.append(verdict.next_step)
    if not comparison.is_sampled:
        sentences.append("If the assistant's answers vary, several samples of each case count as well.")
    return " ".join(sentences)


def _describe_variance(variance: VarianceComponents) -> str:
    cases, assistant = (
        format_percent(round(part / variance.total, 2)) for part in (variance.cases, variance.assistant)
    )
    if variance.judge is None:
        return (
            f"Of the uncertainty, {cases} is the cases', and {assistant} the assistant's and the judge's, "
            "which a recheck tells apart."
        )
    judge = format_percent(round(variance.judge / variance.total, 2))
    return f"Of the uncertainty, {assistant} is the assistant's, {judge} the judge's and {cases} the cases'."
