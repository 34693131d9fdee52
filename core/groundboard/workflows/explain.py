"""`explain`: plan the judge calls that split answers into claims, and load the stored claims."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from groundboard.decision.claims import Explanation, explain_by_overlap, verify_claims
from groundboard.decision.row_details import RowDetail
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.model.errors import InputError
from groundboard.model.hashing import BLANK_HASH
from groundboard.model.input_hashes import compute_input_hashes
from groundboard.model.metrics import CLAIM_CHECK_METRIC
from groundboard.model.options import JudgeChoice, normalize_names
from groundboard.runner.job import Job
from groundboard.runner.manifest import RunManifest
from groundboard.runner.plan import Plan
from groundboard.store.judge_links import JudgeLink, read_explainers
from groundboard.store.judgements import find_judgements, read_judgements
from groundboard.workflows.rows import load_row_details
from groundboard.workflows.running import run_job
from groundboard.workflows.scoring.tasks import plan_task
from groundboard.workflows.selection import Selection
from groundboard.workflows.workspace import Workspace


def explain_answers(
    workspace: Workspace,
    variant: str,
    ids: Sequence[str],
    *,
    setup: str | None = None,
    **judge: Unpack[JudgeChoice],
) -> list[Explanation]:
    """Return each answer's claims from one cached judge call, or by word overlap if there is no judge."""
    selection = Selection.from_names(workspace, [variant], setup=setup)
    rows = load_rows_by_id(selection, selection.variants[0], ids)
    if job := plan_explain(selection, rows, **judge):
        run_job(workspace, job)
    return load_explanations(selection, rows, job)


def load_rows_by_id(selection: Selection, variant: ScoredVariant, ids: Sequence[str]) -> list[RowDetail]:
    """Load the rows for `ids`. A case id selects all its samples, and `id#sample` selects one."""
    rows: list[int] = []
    for name in normalize_names(ids):
        if not len(matches := variant.find_rows(str(name))):
            raise InputError(
                f"{variant.name} has no case {name!r}. Its first case is {variant.get_case_id(0)!r}."
            )
        rows += matches.tolist()
    return load_row_details(selection, variant, list(dict.fromkeys(rows)))


def plan_explain(
    selection: Selection,
    rows: Sequence[RowDetail],
    *,
    retry_failed: bool = False,
    **judge: Unpack[JudgeChoice],
) -> Job | None:
    """Plan one judge call per row. Return None if no judge is configured or `rows` is empty."""
    scorer_factory, store = selection.workspace.resolve_scorer_factory(**judge), selection.reader.store
    if scorer_factory.config.kind == "offline" or not scorer_factory.config.endpoint or not rows:
        return None
    variants = tuple(dict.fromkeys(row.variant for row in rows))
    for name in variants:
        if (selection.load_variant(name).answers["context"].to_numpy() == BLANK_HASH).all():
            raise InputError(f"{name} has no contexts, so its claims cannot be checked.")
    answers = _select_answers(selection, rows).assign(chunks_size=0)
    task = plan_task(store, scorer_factory, CLAIM_CHECK_METRIC, [answers], retry_failed=retry_failed)
    return Job(
        store=store,
        # A failure is shown on its row, and must not stop the run as a configuration error.
        plan=Plan(tasks=(replace(task, has_unscored_variant=False, example_failure=None),)),
        manifest=RunManifest(
            command="explain", suite=selection.name, variants=variants, explainers=(task.scoring,)
        ),
    )


def load_explanations(
    selection: Selection, rows: Sequence[RowDetail], job: Job | None = None
) -> list[Explanation]:
    """Load stored explanations without a call, preferring the judge of `job`. Fall back to word overlap."""
    reader = selection.reader
    reader.refresh()
    job_links = [JudgeLink(task.scorer_hash, task.setup, task.name) for task in job.plan.tasks] if job else []
    stored_links = reader.cache.get_or_compute(
        ("explainers",), lambda: read_explainers(reader.store), version=reader.generation
    )
    links = (
        *job_links,
        *sorted(stored_links, key=lambda link: link.setup.judge_identity != selection.setup.judge_identity),
    )
    locations = tuple((selection.load_variant(row.variant).revision, row.row) for row in rows)
    cached = reader.cache.get_or_compute(
        ("explanations", selection.setup, links, locations),
        lambda: _read_explanations(selection, rows, links),
        version=reader.generation,
    )
    return [replace(explanation, row=row) for explanation, row in zip(cached, rows, strict=True)]


def _select_answers(selection: Selection, rows: Sequence[RowDetail]) -> pd.DataFrame:
    answers_by_variant = {
        name: selection.load_variant(name).answers for name in {row.variant for row in rows}
    }
    return pd.concat([answers_by_variant[row.variant].iloc[[row.row]] for row in rows], ignore_index=True)


def _read_explanations(
    selection: Selection, rows: Sequence[RowDetail], links: Sequence[JudgeLink]
) -> list[Explanation]:
    explanation_by_index: dict[int, Explanation] = {}
    failures: dict[int, str] = {}
    store = selection.reader.store
    for link in links if rows else ():
        if len(explanation_by_index) == len(rows):
            break
        stored = find_judgements(
            store,
            link.scorer_hash,
            compute_input_hashes(_select_answers(selection, rows), CLAIM_CHECK_METRIC),
        )
        judgements = read_judgements(store, stored["position"].to_numpy(np.int64))
        for index, judgement in enumerate(map(judgements.get, stored["judgement"].tolist())):
            if judgement and judgement.failure:
                failures.setdefault(index, f"{judgement.failure}. {judgement.reason}".strip())
            elif judgement and index not in explanation_by_index:
                judge = link.setup.deployment or link.setup.label
                explanation_by_index[index] = verify_claims(rows[index], judgement.claims, judge)
    return [
        explanation_by_index.get(index) or explain_by_overlap(row, failures.get(index, ""))
        for index, row in enumerate(rows)
    ]
