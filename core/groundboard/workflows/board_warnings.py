"""Select the warnings that concern some variants of a scoreboard, and count the calls that clear them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.warnings import ComparisonWarning
from groundboard.workflows.compare import list_version_warnings
from groundboard.workflows.rescoring_hints import count_rescoring_calls
from groundboard.workflows.selection import Selection


class WarningWithCallCount(NamedTuple):
    warning: ComparisonWarning
    call_count: int | None = None
    """The judge calls that the warning's command would make. None if they were not counted."""


def attach_call_counts(
    selection: Selection, warnings: Iterable[ComparisonWarning]
) -> list[WarningWithCallCount]:
    return [WarningWithCallCount(warning, count_rescoring_calls(selection, warning)) for warning in warnings]


def list_warnings_about(selection: Selection, variants: Sequence[ScoredVariant]) -> list[ComparisonWarning]:
    """Return the version warnings that concern `variants`, which may be archived or earlier revisions."""
    warnings = list_version_warnings(selection, variants)
    names = {variant.name for variant in variants}
    outliers = {variant.name for variant in variants if not _has_majority_judge(selection, variant)}
    return [
        warning
        for warning in warnings
        if names.issuperset(warning.variants) or outliers.intersection(warning.variants)
    ]


def partition_warnings(
    selection: Selection,
    baseline: ScoredVariant,
    comparisons: Sequence[Comparison],
    warnings: Sequence[ComparisonWarning],
) -> tuple[list[ComparisonWarning], list[ComparisonWarning]]:
    """Return the `warnings` that affect every one of `comparisons`, and the others."""
    candidates = {comparison.candidate.name for comparison in comparisons}
    is_baseline_outlier = not _has_majority_judge(selection, baseline)

    def affects_all(warning: ComparisonWarning) -> bool:
        if baseline.name not in warning.variants:
            return candidates <= set(warning.variants)
        return is_baseline_outlier or all(
            any(other.kind == warning.kind for other in comparison.warnings) for comparison in comparisons
        )

    shared = list(filter(affects_all, warnings))
    return shared, [warning for warning in warnings if warning not in shared]


def _has_majority_judge(selection: Selection, variant: ScoredVariant) -> bool:
    """Return whether `variant` has the selection's setup, and the served model of most variants under it."""
    peers = Counter(
        frozenset(peer.headline_models) for peer in selection.variants if peer.setup == selection.setup
    )
    models = frozenset(variant.headline_models)
    return variant.setup == selection.setup and len(models) <= 1 and 2 * peers[models] > peers.total()
