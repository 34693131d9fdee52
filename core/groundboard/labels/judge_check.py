"""The judge's agreement with human verdicts, and the ungrounded rate corrected for its errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from groundboard.decision.classification import UNGROUNDED, decode_buckets
from groundboard.labels.audit import Audit, AuditVerdict
from groundboard.labels.patterns import JUDGE_ERROR
from groundboard.labels.triage import Triage
from groundboard.model.errors import InputError
from groundboard.model.estimates import Estimate, format_percent, format_rate_interval
from groundboard.model.formatting import format_count, format_list
from groundboard.model.metrics import GROUNDEDNESS
from groundboard.stats.agreement import (
    MIN_FAILURE_COUNT,
    MIN_KAPPA,
    Agreement,
    HumanVerdicts,
    Stratum,
    estimate_corrected_rate,
)

MIN_STRATUM_SAMPLE_SIZE = 5
"""The verdicts needed in each stratum before a variant's sample is weighted."""


class ConfusionMatrix(NamedTuple):
    """Unweighted row counts. The field names are JSON keys.

    `false_fails` are false positives, and `false_passes` are false negatives.
    """

    both_ungrounded: int
    false_fails: int
    false_passes: int
    both_grounded: int


@dataclass(frozen=True, kw_only=True)
class VariantRate:
    variant: str
    raw: Estimate | None
    corrected: Estimate | None
    """None until the audit has enough rows of both strata."""
    flagged: Stratum
    passed: Stratum
    progress_text: str


class JudgeCheck:
    """The agreement on one or more variants under one judge setup, from a snapshot of the verdicts."""

    def __init__(self, variants: Sequence[tuple[Audit, Triage]]) -> None:
        self._variants = {audit.variant.name: (audit, triage) for audit, triage in variants}
        setups = {audit.variant.setup for audit, _ in variants}
        if len(setups) > 1:
            judges = format_list(
                f"{audit.variant.name} by {audit.variant.setup.label}" for audit, _ in variants
            )
            raise InputError(f"These variants have different judges: {judges}. Check one judge at a time.")
        self.setup = setups.pop()
        summaries = [_summarize_audit(audit) for audit, _ in variants]
        self.rates = [rate for rate, _ in summaries]
        self.verdicts = _deduplicate_verdicts(pd.concat([rows for _, rows in summaries], ignore_index=True))
        """One row per answer with a verdict. `weight` is its sampling weight: 0 outside the sample."""
        definite_verdicts = self.verdicts[self.verdicts["verdict"] != AuditVerdict.UNSURE]
        sampled_verdicts = definite_verdicts[definite_verdicts["weight"] > 0]
        self.is_random = bool(len(sampled_verdicts)) and (
            2 * len(sampled_verdicts) >= len(definite_verdicts)
            or _count_failures(sampled_verdicts) >= MIN_FAILURE_COUNT
        )
        """True if the estimates use the weighted random sample, and False if all verdicts unweighted."""
        self.included_verdicts = sampled_verdicts if self.is_random else definite_verdicts.assign(weight=1.0)
        """The verdicts from which the estimates are computed."""
        self.failure_count = _count_failures(self.included_verdicts)
        """The number of distinct answers that people found ungrounded."""

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        cell_indexes = (
            2 * ~self.included_verdicts["flagged"].to_numpy()
            + ~_is_ungrounded(self.included_verdicts).to_numpy()
        )
        return ConfusionMatrix(*np.bincount(cell_indexes, minlength=4).tolist())

    @cached_property
    def sample(self) -> HumanVerdicts:
        rows = self.included_verdicts
        return HumanVerdicts(
            _is_ungrounded(rows).to_numpy(bool),
            rows["weight"].to_numpy(float),
            rows["flagged"].to_numpy(bool),
        )

    @cached_property
    def agreement(self) -> Agreement:
        return self.sample.estimate_judge_agreement(self.sample.audit_flagged)

    @property
    def summary(self) -> str:
        kappa, false_negative_rate, false_positive_rate = self.agreement
        if not len(self.included_verdicts):
            return "Nobody has checked this judge yet. Audit some rows, or import verdicts."
        error_clauses = [
            f"{verb} {format_percent(rate.value)} ({format_rate_interval(rate)}) of the answers that people "
            f"find {verdict}"
            for rate, verb, verdict in (
                (false_negative_rate, "passes", "ungrounded"),
                (false_positive_rate, "flags", "grounded"),
            )
            if rate
        ]
        scorer_name = "screen" if self.setup.is_screen else "judge"
        verdict_count = format_count(len(self.included_verdicts), "verdict")
        sentence = f"On {verdict_count}, the {scorer_name} {', and '.join(error_clauses)}."
        return sentence + (f" Kappa is {kappa.value:.2f}." if kappa else "")

    @cached_property
    def objections(self) -> list[str]:
        """The reasons why this judge is not validated for gating. Empty if it is."""
        kappa, objections = self.agreement.kappa, []
        if self.failure_count < MIN_FAILURE_COUNT:
            failure_text = f"people found {format_count(self.failure_count, 'failure')}"
            objections.append(
                f"Too few labels to gate on: {failure_text}, and {MIN_FAILURE_COUNT} are needed."
            )
        if kappa and kappa.value < MIN_KAPPA:
            # Avoid reporting 0.597 as both "0.60" and below 0.6.
            kappa_text = (
                f"{kappa.value:.2f}" if round(kappa.value, 2) < MIN_KAPPA else f"just under {MIN_KAPPA}"
            )
            objections.append(f"Kappa is too low to gate on: {kappa_text}, and {MIN_KAPPA} is needed.")
        if len(self.included_verdicts) and not kappa:
            objections.append("Kappa needs verdicts both on rows that were flagged and on rows that passed.")
        if len(self.included_verdicts) and not self.is_random:
            objections.append(
                "These verdicts are not known to be a random sample, so the estimates apply only to them. "
                "Audit more rows to make one."
            )
        if self.setup.is_screen:
            objections.append("The offline screen never passes the gate, however well it agrees.")
        return objections

    @cached_property
    def exclusion_notes(self) -> list[str]:
        """A sentence for each kind of row that the estimates exclude."""
        unsure_count = int((self.verdicts["verdict"] == AuditVerdict.UNSURE).sum())
        excluded_counts = {
            "verdicts outside the random sample": len(self.verdicts)
            - unsure_count
            - len(self.included_verdicts),
            "unsure verdicts, which widen the corrected rate's interval": unsure_count,
            "refusals and empty answers, which claim nothing": sum(
                audit.refusal_count for audit, _ in self._variants.values()
            ),
            "Judge error labels from triage, which is not blind": int(
                (self.disagreements["source"] == "triage").sum()
            ),
        }
        return [
            f"Left out: {description} ({count:,})." for description, count in excluded_counts.items() if count
        ]

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """The rows on which people disagree with the judge, false negatives first.

        `source` is audit, file or triage. `counted` is whether the confusion matrix includes the row.
        """
        rows = self.verdicts[self.verdicts["verdict"] != AuditVerdict.UNSURE]
        frames = [
            rows.assign(counted=rows.index.isin(self.included_verdicts.index))[
                rows["flagged"] != _is_ungrounded(rows)
            ]
        ]
        seen_answer_keys = rows["answer"].tolist()
        for name, (_, triage) in self._variants.items():
            queue = triage.to_frame().reset_index()
            judge_errors = queue[(queue["pattern"] == JUDGE_ERROR) & (queue["bucket"] == "ungrounded")]
            judge_errors = judge_errors.assign(
                answer=triage.answer_keys[judge_errors["row"]]
            ).drop_duplicates("answer")
            judge_errors = judge_errors[~judge_errors["answer"].isin(seen_answer_keys)]
            seen_answer_keys += judge_errors["answer"].tolist()
            if len(judge_errors):
                frames.append(
                    judge_errors.assign(
                        variant=name, flagged=True, verdict="grounded", source="triage", counted=False
                    )
                )
        disagreements = pd.concat(frames).sort_values("flagged", kind="stable", ignore_index=True)
        disagreements["error"] = np.where(disagreements["flagged"], "false fail", "false pass")
        return disagreements[
            [
                "variant",
                "row",
                "id",
                "error",
                "score",
                "bucket",
                "verdict",
                "source",
                "author",
                "note",
                "counted",
            ]
        ]


def _summarize_audit(audit: Audit) -> tuple[VariantRate, pd.DataFrame]:
    variant, labels = audit.variant, audit.labels
    has_verdict = pd.Index(audit.answer_keys).isin(np.fromiter(labels, np.int64, len(labels)))
    rows = np.sort(audit.audit_order[has_verdict[audit.audit_order]])
    row_labels = [labels[key] for key in audit.answer_keys[rows].tolist()]
    verdicts = np.array([label.value for label in row_labels], object)
    strata, weights = [], np.zeros(len(rows))
    for stratum in (audit.flagged_rows, audit.passed_rows):
        sample_indexes = np.searchsorted(rows, audit.get_random_sample(stratum, labels))
        failed_count, unsure_count = (
            int(np.sum(verdicts[sample_indexes] == verdict)) for verdict in ("ungrounded", "unsure")
        )
        strata.append(
            Stratum(size=len(stratum), read=len(sample_indexes), failed=failed_count, unsure=unsure_count)
        )
        weights[sample_indexes] = len(stratum) / max(len(sample_indexes) - unsure_count, 1)
    has_enough_verdicts = len(audit.audit_order) > 0 and all(
        counts.read - counts.unsure >= min(counts.size - counts.unsure, MIN_STRATUM_SAMPLE_SIZE)
        for counts in strata
    )
    rate = VariantRate(
        variant=variant.name,
        raw=variant.totals.ungrounded_rate,
        corrected=estimate_corrected_rate(strata, audit.refusal_count) if has_enough_verdicts else None,
        flagged=strata[0],
        passed=strata[1],
        progress_text=f"{sum(counts.read for counts in strata):,} of "
        f"{format_count(len(audit.audit_order), 'row')} audited",
    )
    columns = {
        "variant": variant.name,
        "row": rows,
        "id": variant.answers["case_id"].array.take(rows),
        "answer": audit.answer_keys[rows],
        "score": variant.get_values(GROUNDEDNESS)[rows],
        "bucket": decode_buckets(variant.buckets[rows]),
        "flagged": variant.buckets[rows] == UNGROUNDED,
        "verdict": verdicts,
        "weight": weights * has_enough_verdicts,
        "source": np.array(["file" if label.imported else "audit" for label in row_labels], object),
        "author": np.array([label.author for label in row_labels], object),
        "note": np.array([label.note for label in row_labels], object),
    }
    return rate, pd.DataFrame(columns)


def _deduplicate_verdicts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows of an answer that variants or samples share.

    It was reviewed once, so it is one observation with their combined weight.
    """
    is_census = verdicts["weight"].isin([0, 1]).all()
    weights = verdicts.groupby(["answer", "flagged"])["weight"].transform("max" if is_census else "sum")
    return verdicts.assign(weight=weights).drop_duplicates(["answer", "flagged"])


def _is_ungrounded(rows: pd.DataFrame) -> pd.Series[bool]:
    return rows["verdict"] == AuditVerdict.UNGROUNDED


def _count_failures(rows: pd.DataFrame) -> int:
    return int(rows["answer"][_is_ungrounded(rows)].nunique())
