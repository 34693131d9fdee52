"""Attach to each comparison warning the command that clears it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from groundboard.decision.comparability import filter_known_setups, find_setup_warnings
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.warnings import ComparisonWarning, Resolution
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.metrics import GROUNDEDNESS, HEADLINE_METRICS
from groundboard.store.reader import StoreReader
from groundboard.workflows.rescoring_hints import (
    build_metric_rescoring,
    build_pending_rescoring,
    build_setup_rescoring,
    format_rescore_command,
    format_variant_command,
)
from groundboard.workflows.scoring.tasks import find_final_judgements


def attach_commands(
    reader: StoreReader,
    warnings: Iterable[ComparisonWarning],
    variants: Sequence[ScoredVariant],
    board_variants: Sequence[ScoredVariant],
    setup: JudgeSetup,
) -> list[ComparisonWarning]:
    """Return `warnings`, which were found among `variants`, each with its command if one can clear it.

    `board_variants` are all that are shown under `setup`. A command that creates a new setup rescores
    them.
    """
    warnings = list(warnings)
    has_model_drift = any(
        warning.resolution is Resolution.ALIGN_SETUPS and warning.kind == "served_model"
        for warning in warnings
    )

    def attach_command(warning: ComparisonWarning) -> ComparisonWarning:
        affected = [variant for variant in variants if variant.name in warning.variants]
        match warning.resolution:
            case Resolution.STATE_PROVENANCE:
                return replace(warning, command=_format_provenance_command(reader, affected[0]))
            case Resolution.USE_FIXED_MODEL:
                return replace(
                    warning, command=_format_deployment_command(reader, board_variants, "FIXED_MODEL")
                )
            case Resolution.USE_ANOTHER_MODEL:
                return replace(warning, command=_format_deployment_command(reader, variants, "ANOTHER_MODEL"))
            case Resolution.ALIGN_SETUPS:
                rescoring = build_setup_rescoring(
                    filter_known_setups(variants), board_variants, setup, outdated=has_model_drift
                )
            case Resolution.ALIGN_METRIC if warning.metric:
                rescoring = build_metric_rescoring(
                    warning.metric, affected, board_variants, outdated=warning.kind == "served_model"
                )
            case Resolution.SCORE_REMAINING_ROWS if pending := list(filter(_has_pending_calls, affected)):
                rescoring = build_pending_rescoring(pending, board_variants)
            case _:
                return warning
        return replace(warning, rescoring=rescoring, command=format_rescore_command(reader, rescoring))

    return list(map(attach_command, warnings))


def _format_provenance_command(reader: StoreReader, variant: ScoredVariant) -> str:
    setup = variant.setup
    flags = ["--sdk-version", setup.sdk_version or "VERSION", "--deployment", setup.deployment or "NAME"]
    return format_variant_command(reader, [variant.revision], "provenance", *flags)


def _format_deployment_command(
    reader: StoreReader, variants: Sequence[ScoredVariant], deployment: str
) -> str:
    return format_variant_command(
        reader, [variant.revision for variant in variants], "rescore", "--deployment", deployment
    )


def _has_pending_calls(variant: ScoredVariant) -> bool:
    if variant.setup.is_imported:
        return False
    if GROUNDEDNESS not in variant.scorings:
        return bool(variant.context.any())
    return any(
        (variant.find_expected_rows(metric) & ~find_final_judgements(variant.get_judgements(metric))).any()
        for metric in HEADLINE_METRICS
    )


def load_version_warnings(
    reader: StoreReader, variants: Sequence[ScoredVariant], setup: JudgeSetup
) -> list[ComparisonWarning]:
    """Return the differences in how `variants` were judged, with their commands."""
    return attach_commands(reader, find_setup_warnings(variants, setup), variants, variants, setup)
