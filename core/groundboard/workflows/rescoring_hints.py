"""Determine the rescoring that makes variants comparable, with its command and cost."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from groundboard.clients.judge_config import resolve_judge_config
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.warnings import ComparisonWarning, Rescoring
from groundboard.model.catalog import Revision
from groundboard.model.errors import GroundboardError, InputError
from groundboard.model.formatting import format_command, format_count, format_money
from groundboard.model.input_hashes import get_largest_sample_size
from groundboard.model.judge_setup import NO_JUDGE, JudgeSetup
from groundboard.model.metrics import GROUNDEDNESS, HEADLINE_METRICS, METRICS
from groundboard.model.options import ScoreOptions
from groundboard.runner.job import Job
from groundboard.scorers.factory import ScorerFactory
from groundboard.scorers.stored_judge import build_judge_choice, build_judge_flags, resolve_stored_judge
from groundboard.store.reader import StoreReader
from groundboard.workflows.rescore import build_rescore_job
from groundboard.workflows.selection import Selection
from groundboard.workflows.setups import get_configured_setup


def format_variant_command(
    reader: StoreReader, revisions: Sequence[Revision], command: str, *flags: str
) -> str:
    """Format `command` for `revisions`, with flags for the same suite, store and settings file."""
    names, config_path = [revision.name for revision in revisions], reader.settings.explicit_file
    common_flags = ["--suite", revisions[0].suite, "--db", str(reader.store.path)]
    if config_path:
        common_flags += ["--config", str(config_path)]
    if any(name.startswith("-") for name in names):
        return format_command(command, *flags, *common_flags, "--", *names)
    return format_command(command, *names, *flags, *common_flags)


def format_rescore_command(reader: StoreReader, rescoring: Rescoring) -> str:
    flags = build_judge_flags(rescoring.setup, reader.settings) if rescoring.setup else []
    if rescoring.metrics:
        flags += ["--metrics", ",".join(rescoring.metrics)]
    if rescoring.sample_size:
        flags += ["--sample", str(rescoring.sample_size)]
    if rescoring.outdated:
        flags.append("--outdated")
    return format_variant_command(reader, rescoring.revisions, "rescore", *flags)


def plan_rescoring_job(reader: StoreReader, rescoring: Rescoring, scorer_factory: ScorerFactory) -> Job:
    options = ScoreOptions(
        metrics=rescoring.metrics, sample=rescoring.sample_size, outdated=rescoring.outdated
    )
    return build_rescore_job(reader, rescoring.revisions, scorer_factory, options)


def count_rescoring_calls(selection: Selection, warning: ComparisonWarning) -> int | None:
    """Return the number of judge calls that the command of `warning` would make.

    Return None if it has no rescoring, or if its judge cannot be configured.
    """
    reader, rescoring = selection.reader, warning.rescoring
    if not rescoring:
        return None

    def count_calls() -> int | None:
        settings, target_setup = reader.settings, rescoring.setup
        try:
            config = (
                resolve_stored_judge(settings, target_setup)
                if target_setup
                else resolve_judge_config(settings, {})
            )
            scorer_factory = ScorerFactory(settings, config, reader.catalog.setups.values)
            return plan_rescoring_job(reader, rescoring, scorer_factory).plan.calls
        except GroundboardError:
            return None

    return reader.cache.get_or_compute(("calls", rescoring), count_calls, version=reader.generation)


def format_judging_cost(variant: ScoredVariant, answer_count: int, is_recheck: bool) -> str:
    """Format the calls and cost of judging `answer_count` more answers like those of `variant`.

    If `is_recheck` is True, existing answers are judged again, on groundedness only.
    """
    new_answers = "" if is_recheck else format_count(answer_count, "new answer")
    if not variant.setup.is_hosted:
        return new_answers
    metrics = [
        METRICS[name]
        for name in ([GROUNDEDNESS] if is_recheck else HEADLINE_METRICS)
        if name in variant.scorings
    ]
    call_counts = {
        metric: round(answer_count * variant.find_expected_rows(metric.name).mean()) for metric in metrics
    }
    parts = [new_answers, f"about {format_count(sum(call_counts.values()), 'judge call')}"]
    if price := variant.settings.prices.get(variant.setup.deployment or ""):
        cost = 0 if is_recheck or not variant.performance else answer_count * (variant.performance.cost or 0)
        with suppress(GroundboardError):
            scorer_factory = ScorerFactory(
                variant.settings, resolve_stored_judge(variant.settings, variant.setup)
            )
            for metric, count in call_counts.items():
                size = sum(variant.answers[f"{field}_size"].mean() for field in metric.inputs)
                cost += price.compute_cost(
                    scorer_factory.get_scorer(metric).estimate_usage(metric, count, round(count * size))
                )
            parts.append(format_money(cost, variant.settings.currency))
    return ", ".join(filter(None, parts))


def _get_revisions(variants: Sequence[ScoredVariant]) -> tuple[Revision, ...]:
    return tuple(variant.revision for variant in variants)


def build_setup_rescoring(
    variants: Sequence[ScoredVariant],
    board_variants: Sequence[ScoredVariant],
    board_setup: JudgeSetup,
    *,
    outdated: bool,
) -> Rescoring:
    """Return the rescoring that puts `variants` under one setup, with the installed SDK.

    It prefers a hosted judge to the offline screen, and then `board_setup`.
    """
    runnable_setups = [
        setup
        for setup in (board_setup, *(variant.setup for variant in variants))
        if setup.is_hosted or setup.is_screen
    ]
    template_setup = min(runnable_setups, key=lambda setup: setup.is_screen, default=None)
    target = _resolve_installed_setup(template_setup, variants[0]) if template_setup else None
    # The scoreboard shows the most common setup, so a new setup must be applied to every variant.
    mismatched = [
        variant
        for variant in (variants if target == board_setup else board_variants)
        if outdated or variant.setup != target
    ]
    return Rescoring(
        revisions=_get_revisions(mismatched or variants), setup=template_setup, outdated=outdated
    )


def build_pending_rescoring(
    pending: Sequence[ScoredVariant], board_variants: Sequence[ScoredVariant]
) -> Rescoring:
    """Return the rescoring of the unscored rows of `pending`, whose variants share a setup."""
    setup = pending[0].setup
    if setup == NO_JUDGE:
        template_setup = next(
            (
                variant.setup
                for variant in board_variants
                if variant.setup.is_hosted or variant.setup.is_screen
            ),
            None,
        )
        return Rescoring(revisions=_get_revisions(pending), setup=template_setup)
    return Rescoring(
        revisions=_get_revisions(pending if _can_extend_setup(pending[0]) else board_variants), setup=setup
    )


def build_metric_rescoring(
    metric_name: str,
    variants: Sequence[ScoredVariant],
    board_variants: Sequence[ScoredVariant],
    *,
    outdated: bool,
) -> Rescoring:
    """Return the rescoring that gives `variants`, which share a setup, one scorer for a secondary metric."""
    first_variant = variants[0]
    template_setup = (
        first_variant.setup
        if first_variant.setup.is_hosted and first_variant.get_metric(metric_name).kind == "judged"
        else None
    )
    if template_setup and not _can_extend_setup(first_variant):
        # The refusal check is not repeated under another SDK version unless the model has also changed.
        models = {
            model
            for variant in variants
            for model in (*variant.headline_models, *variant.count_served_models(metric_name))
        }
        return Rescoring(
            revisions=_get_revisions(board_variants), setup=template_setup, outdated=len(models) > 1
        )
    sample = get_largest_sample_size([variant.scorings[metric_name].sample_size for variant in variants])
    return Rescoring(
        revisions=_get_revisions(variants),
        setup=template_setup,
        metrics=(metric_name,),
        sample_size=sample,
        outdated=outdated,
    )


def _can_extend_setup(variant: ScoredVariant) -> bool:
    """Return whether the installed SDK can add scores to the setup of `variant`.

    Another SDK version creates a new setup, which the scoreboard shows once every variant has it.
    """
    return _resolve_installed_setup(variant.setup, variant) in (variant.setup, None)


def _resolve_installed_setup(setup: JudgeSetup, variant: ScoredVariant) -> JudgeSetup | None:
    try:
        return ScorerFactory(variant.settings, resolve_stored_judge(variant.settings, setup)).setup
    except GroundboardError:
        return None


def adapt_to_configured_judge(selection: Selection, warning: ComparisonWarning) -> ComparisonWarning:
    """Return `warning`, changed to rescore every variant with the configured judge if it names another."""
    configured_setup = get_configured_setup(selection.workspace.resolve_scorer_factory())
    rescoring = warning.rescoring
    if (
        not configured_setup
        or not rescoring
        or not rescoring.setup
        or rescoring.setup.is_screen
        or rescoring.setup.judge_identity == configured_setup.judge_identity
    ):
        return warning
    revisions = tuple(dict.fromkeys([*selection.revisions, *rescoring.revisions]))
    rescoring = Rescoring(revisions=revisions, setup=configured_setup, outdated=True)
    return replace(warning, rescoring=rescoring, command=format_rescore_command(selection.reader, rescoring))


def plan_warning_rescore(selection: Selection, warning: ComparisonWarning) -> Job:
    """Plan the rescoring of `adapt_to_configured_judge(warning)`. Its scores get the job's `setup`."""
    if not (rescoring := adapt_to_configured_judge(selection, warning).rescoring):
        raise InputError("No rescoring can fix this warning.")
    scorer_factory = selection.workspace.resolve_scorer_factory(
        **build_judge_choice(rescoring.setup) if rescoring.setup else {}
    )
    return plan_rescoring_job(selection.reader, rescoring, scorer_factory)
