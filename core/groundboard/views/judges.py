"""Views of a comparison of candidate judges."""

from groundboard.decision.judge_comparison import JudgeCandidate, JudgeComparison
from groundboard.model.estimates import (
    MISSING_VALUE_TEXT,
    Estimate,
    format_mean_with_interval,
    format_percent,
    format_rate_interval,
)
from groundboard.model.formatting import format_count, format_money
from groundboard.views.document import Block, Paragraph, TableBlock, Text
from groundboard.views.records import JsonRecord

ERROR_NAMES = {"false pass": "false negative", "false fail": "false positive"}
"""The display name of each value of a disagreement's `error`. JSON and URLs use the keys."""


def build_judges_view(comparison: JudgeComparison, currency: str) -> list[Block]:
    """Return the blocks that follow the summary and warnings of `comparison`."""
    headers = ["Judge", "Kappa", "False negatives", "False positives", "Cost per 1,000", "Against the best"]
    rows: list[list[str | Text]] = [
        [
            candidate.deployment,
            format_mean_with_interval(candidate.agreement.kappa),
            format_rate(candidate.agreement.false_pass),
            format_rate(candidate.agreement.false_fail),
            MISSING_VALUE_TEXT
            if candidate.cost_per_thousand is None
            else format_money(candidate.cost_per_thousand, currency),
            _format_ranking(comparison, candidate),
        ]
        for candidate in comparison.candidates
    ]
    weighting = ", weighted by the audit's sampling rates" if comparison.is_random else ""
    basis = f"On {format_count(comparison.verdict_count, 'verdict')}{weighting}"
    method = (
        f"{basis}, with 95% intervals. False negatives are a proportion of the ungrounded answers, and false "
        "positives of the grounded ones. The cost covers groundedness and refusal detection."
    )
    return [
        TableBlock("Judges side by side", headers, rows, right_aligned=range(1, 5)),
        Paragraph.from_lines(method, style="muted"),
    ]


def format_rate(rate: Estimate | None) -> str:
    return f"{format_percent(rate.value)} ({format_rate_interval(rate)})" if rate else MISSING_VALUE_TEXT


def _format_ranking(comparison: JudgeComparison, candidate: JudgeCandidate) -> Text:
    if not candidate.is_ranked:
        return Text("not ranked", "caution")
    if candidate is comparison.best:
        return Text("the best", "good")
    return Text("worse", "bad") if candidate.is_worse else Text("not shown to be worse")


def build_judges_record(comparison: JudgeComparison) -> JsonRecord:
    return {
        "summary": comparison.summary,
        "best": comparison.best and comparison.best.deployment,
        "cheapest": comparison.cheapest and comparison.cheapest.deployment,
        "cautions": comparison.warnings,
        "verdicts": comparison.verdict_count,
        "failures": comparison.failure_count,
        "random_sample": comparison.is_random,
        "judges": [
            {
                "deployment": candidate.deployment,
                "scored": candidate.scored_count,
                **{name: rate and rate._asdict() for name, rate in candidate.agreement._asdict().items()},
                "cost_per_thousand": candidate.cost_per_thousand,
                "ranked": candidate.is_ranked,
                "p_value": candidate.p_value,
                "worse_than_best": candidate.is_worse,
            }
            for candidate in comparison.candidates
        ],
    }
