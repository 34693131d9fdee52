"""`recheck`: plan the judge's repeat calls on moved rows, and summarize their results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from groundboard.decision.classification import CLASS_BY_CODE, UNGROUNDED, is_bucketed
from groundboard.decision.comparison import Comparison
from groundboard.decision.rechecks import classify_attempt
from groundboard.decision.scored_variant import Recheck, ScoredVariant, compute_answer_keys
from groundboard.model.arrays import Ids, Mask
from groundboard.model.errors import InputError
from groundboard.model.estimates import Estimate, format_percent, format_rate_interval
from groundboard.model.formatting import format_count, format_list
from groundboard.model.hashing import combine_hashes, hash_values
from groundboard.model.input_hashes import has_inputs
from groundboard.model.metrics import DECLINES, GROUNDEDNESS, GROUNDEDNESS_PRO, METRICS
from groundboard.model.options import JudgeChoice
from groundboard.runner.job import Job, JobSequence
from groundboard.runner.manifest import RecheckRecord, RunManifest
from groundboard.runner.plan import Plan
from groundboard.scorers.factory import ScorerFactory
from groundboard.scorers.stored_judge import resolve_recheck_judge
from groundboard.stats.intervals import compute_wilson_interval
from groundboard.store.database import Store
from groundboard.store.judge_links import read_noise_sample_sizes
from groundboard.store.judgements import JudgementPurpose
from groundboard.workflows.compare import reload_comparison
from groundboard.workflows.scoring.tasks import plan_task
from groundboard.workflows.selection import Selection

DEFAULT_NOISE_SAMPLE_SIZE = 50


def plan_recheck(
    selection: Selection,
    comparison: Comparison,
    *,
    metric: str = GROUNDEDNESS,
    noise_sample: int = DEFAULT_NOISE_SAMPLE_SIZE,
    **judge: Unpack[JudgeChoice],
) -> Job:
    """Plan a recheck by the original judge, unless `judge` sets another or `metric` is groundedness_pro."""
    workspace = selection.workspace
    if metric == GROUNDEDNESS:
        config = resolve_recheck_judge(workspace.settings, comparison.candidate.setup, judge)
        scorer_factory = workspace.create_scorer_factory(config)
    else:
        scorer_factory = workspace.resolve_scorer_factory(**judge)
    store, comparison = selection.reader.store, reload_comparison(selection, comparison)
    _validate_recheck(comparison, scorer_factory, metric, noise_sample)
    # Recheck both answers of each row that changed class, and `noise_sample` random answers.
    is_selected = np.ones(len(comparison.moved_rows), bool)
    if metric != GROUNDEDNESS:  # A binary judge can only confirm moves to or from ungrounded.
        is_selected = np.logical_or(
            *(
                classification.buckets[comparison.moved_rows] == UNGROUNDED
                for classification in comparison.first_classifications
            )
        )
    job = _build_job(
        store, comparison, scorer_factory, metric, "recheck", [is_selected, is_selected], noise_sample
    )
    if metric != GROUNDEDNESS or not any(
        variant.setup.is_same_judge(scorer_factory.setup) for variant in comparison.variants
    ):
        return job

    def generate_tiebreak_job() -> Iterator[Job]:
        """Yield the job for a third attempt on the rows where the judge's first two differ."""
        reloaded = reload_comparison(selection, comparison)
        tie_masks = [
            majority.needs_third_attempt & reloaded.rechecked[reloaded.moved_rows]
            for majority in reloaded.majority_votes
        ]
        yield _build_job(store, reloaded, scorer_factory, metric, "tiebreak", tie_masks, 0)

    return JobSequence.from_first_job(job, generate_tiebreak_job)


def _build_job(
    store: Store,
    comparison: Comparison,
    scorer_factory: ScorerFactory,
    metric: str,
    purpose: JudgementPurpose,
    move_masks: Sequence[Mask],
    noise_sample_size: int,
) -> Job:
    """Build the job for the moves in `move_masks`: one mask for the baseline and one for the candidate."""
    variants, noise_rows = comparison.variants, _select_noise_rows(comparison, noise_sample_size)
    moves = [rows[comparison.moved_rows] for rows in comparison.row_indexes]
    rows_by_metric = {
        metric: [np.union1d(moves[index][move_masks[index]], noise_rows[index]) for index in (0, 1)]
    }
    if metric == GROUNDEDNESS and comparison.rechecks_declines.any():
        rows_by_metric[DECLINES] = [
            moves[index][move_masks[index] & comparison.rechecks_declines] for index in (0, 1)
        ]
    # Override the metric's configured sample size, so that every selected row is rechecked.
    max_row_count = max(len(variant.answers) for variant in variants)
    tasks = tuple(
        plan_task(
            store,
            scorer_factory,
            METRICS[name],
            [
                variant.answers.iloc[variant_rows]
                for variant, variant_rows in zip(variants, rows, strict=True)
            ],
            sample=max_row_count,
            purpose=purpose,
        )
        for name, rows in rows_by_metric.items()
    )

    manifest = RunManifest(
        command="recheck",
        suite=comparison.baseline.revision.suite,
        variants=tuple(variant.name for variant in variants),
        recheck=RecheckRecord(
            rechecked_scorer_hashes=tuple(variant.scorings[GROUNDEDNESS].scorer_hash for variant in variants),
            scorings=tuple(task.scoring for task in tasks),
            pair_id=_compute_pair_id(comparison),
            noise_sample_size=noise_sample_size,
        ),
    )
    return Job(store=store, plan=Plan(tasks=tasks), manifest=manifest)


def _validate_recheck(
    comparison: Comparison, scorer_factory: ScorerFactory, metric: str, noise_sample: int
) -> None:
    if metric not in (GROUNDEDNESS, GROUNDEDNESS_PRO):
        raise InputError(f"A recheck uses {GROUNDEDNESS} or {GROUNDEDNESS_PRO}, not {metric}.")
    if noise_sample < 0:
        raise InputError(f"--noise-sample must be at least 0, got {noise_sample}. Pass 0 for no sample.")
    is_scored = all(GROUNDEDNESS in variant.scorings for variant in comparison.variants)
    if not is_scored or not comparison.compared.any():
        raise InputError("No case is scored in both variants, so there is nothing to recheck.")
    for warning in comparison.warnings:
        if not warning.comparable:
            raise InputError(f"A recheck cannot help variants that are not comparable. {warning.message}")
    if metric == GROUNDEDNESS and scorer_factory.config.kind == "offline":
        raise InputError(
            "The offline screen is deterministic and is not a judge, so it cannot confirm a move. "
            "Name a judge for a second opinion: --judge azure or --judge openai."
        )


def _compute_pair_id(comparison: Comparison) -> int:
    return hash_values(*sorted(variant.revision.content_hash for variant in comparison.variants))


def _select_noise_rows(comparison: Comparison, size: int) -> tuple[Ids, Ids]:
    """Return each variant's rows among the `size` lowest answer hashes, so that samples are nested."""
    variants = comparison.variants
    rows = [
        np.flatnonzero(is_bucketed(variant.buckets) & has_inputs(variant.answers, METRICS[GROUNDEDNESS]))
        for variant in variants
    ]
    hashes = np.concatenate(
        [
            combine_hashes([compute_answer_keys(variant.answers)[indexes]])
            for variant, indexes in zip(variants, rows, strict=True)
        ]
    )
    selected = np.unique(hashes, return_index=True)[1][:size]
    baseline_rows, candidate_rows = rows
    is_baseline = selected < len(baseline_rows)
    return baseline_rows[selected[is_baseline]], candidate_rows[selected[~is_baseline] - len(baseline_rows)]


class JudgeNoise(NamedTuple):
    """How often a randomly sampled answer changed class when it was scored again."""

    judge: str
    same_judge: bool
    """If False, the rate includes disagreement between two judges as well as noise."""
    size: int
    changed: int
    rate: Estimate

    @property
    def summary(self) -> str:
        label = "Judge noise" if self.same_judge else f"Disagreement with {self.judge}"
        changes = f"{self.changed:,} of {format_count(self.size, 'answer')} drawn at random changed bucket"
        return (
            f"{label}: {changes}, or {format_percent(self.rate.value)} ({format_rate_interval(self.rate)})."
        )


class SecondOpinion(NamedTuple):
    """Another judge's assessment of the moves. It does not affect the verdict."""

    judge: str
    asked: int
    disagrees: list[str]
    """The case ids of the moves that it does not confirm."""

    @property
    def summary(self) -> str:
        agreement = f"{self.asked - len(self.disagrees):,} of {format_count(self.asked, 'move')}"
        return f"Second opinion of {self.judge}: it agrees on {agreement}, and alters no verdict."


@dataclass(frozen=True, kw_only=True)
class RecheckSummary:
    moved_count: int
    """The number of rows that changed class. A move between partial and grounded is not rechecked."""
    unit: str
    """The noun for what is counted: "answer" if cases have several samples, and otherwise "row"."""
    confirmed_count: int
    unstable_rows: pd.DataFrame
    """The rows of `Comparison.rows` on which the majority differs from the first attempt."""
    pending_count: int
    noise: tuple[JudgeNoise, ...]
    second_opinions: tuple[SecondOpinion, ...]

    @property
    def summary(self) -> str:
        if not self.moved_count:
            return "No row moved in a way that counts."
        counts = {
            "confirmed": self.confirmed_count,
            "unstable": self.moved_count - self.confirmed_count - self.pending_count,
            "not rechecked": self.pending_count,
        }
        breakdown = format_list(f"{count:,} {state}" for state, count in counts.items() if count)
        return f"{format_count(self.moved_count, self.unit)} moved: {breakdown}."

    @property
    def detail_lines(self) -> list[str]:
        return [result.summary for result in self.second_opinions] + [result.summary for result in self.noise]


def read_recheck_summary(store: Store, comparison: Comparison) -> RecheckSummary:
    sample_sizes = read_noise_sample_sizes(store, _compute_pair_id(comparison))
    candidate_rechecks = {recheck.scorer_hash: recheck for recheck in comparison.candidate.rechecks}
    recheck_pairs = [
        (recheck, candidate_rechecks[recheck.scorer_hash])
        for recheck in comparison.baseline.rechecks
        if recheck.scorer_hash in candidate_rechecks
    ]
    noise = (
        _estimate_noise(comparison, pair, sample_sizes.get(pair[0].scorer_hash, 0)) for pair in recheck_pairs
    )
    opinions = (
        _compute_second_opinion(comparison, pair) for pair in recheck_pairs if not pair[1].is_same_judge
    )
    return RecheckSummary(
        moved_count=len(comparison.moved_rows),
        unit="answer" if comparison.sample_changes else "row",
        confirmed_count=int(comparison.upheld_rows.sum()),
        unstable_rows=comparison.rows[comparison.rows["recheck"] == "unstable"],
        pending_count=len(comparison.moved_rows) - int(comparison.rechecked.sum()),
        noise=tuple(filter(None, noise)),
        second_opinions=tuple(opinion for opinion in opinions if opinion.asked),
    )


def _compare_with_recheck(variant: ScoredVariant, rows: Ids, recheck: Recheck) -> tuple[Mask, Mask]:
    """Return two masks over `rows`: whether `recheck` judged each, and whether it gave the same class."""
    first_buckets, judge_attempt = variant.buckets[rows], recheck.get_attempt(2)
    if recheck.metric == GROUNDEDNESS:
        second_buckets = classify_attempt(
            variant,
            rows,
            judge_attempt,
            np.isin(rows, judge_attempt.declines.index),
            by_judge=True,
            levels=recheck.setup.levels,
        )
        return is_bucketed(second_buckets), CLASS_BY_CODE[second_buckets] == CLASS_BY_CODE[first_buckets]
    scores, is_empty = judge_attempt.scores.reindex(rows).to_numpy(), variant.empty[rows]
    return is_empty | ~np.isnan(scores), is_empty | ((scores == 0) == (first_buckets == UNGROUNDED))


def _compute_second_opinion(comparison: Comparison, rechecks: tuple[Recheck, Recheck]) -> SecondOpinion:
    (is_baseline_rechecked, is_baseline_same), (is_candidate_rechecked, is_candidate_same) = (
        _compare_with_recheck(variant, rows[comparison.moved_rows], recheck)
        for variant, rows, recheck in zip(comparison.variants, comparison.row_indexes, rechecks, strict=True)
    )
    is_rechecked = is_baseline_rechecked & is_candidate_rechecked
    differs = np.zeros(comparison.row_count, bool)
    differs[comparison.moved_rows] = is_rechecked & ~(is_baseline_same & is_candidate_same)
    return SecondOpinion(rechecks[1].label, int(is_rechecked.sum()), comparison.get_case_ids(differs))


def _estimate_noise(
    comparison: Comparison, rechecks: tuple[Recheck, Recheck], sample_size: int
) -> JudgeNoise | None:
    rechecked_count = changed_count = 0
    for variant, rows, recheck in zip(
        comparison.variants, _select_noise_rows(comparison, sample_size), rechecks, strict=True
    ):
        is_rechecked, is_same_class = _compare_with_recheck(variant, rows, recheck)
        rechecked_count += int(is_rechecked.sum())
        changed_count += int((is_rechecked & ~is_same_class).sum())
    rate = compute_wilson_interval(changed_count, rechecked_count)
    return rate and JudgeNoise(
        rechecks[1].label, rechecks[1].is_same_judge, rechecked_count, changed_count, rate
    )


def load_recheck_summary(selection: Selection, comparison: Comparison) -> RecheckSummary:
    """Return the cached summary of the stored rechecks of `comparison`. No call is made."""
    return selection.reader.cache.get_or_compute(
        ("rechecked", comparison), lambda: read_recheck_summary(selection.reader.store, comparison)
    )
