"""Filter and sort rows for display."""

import numpy as np
import pandas as pd

from groundboard.decision.classification import CODE_BY_BUCKET, RANK_BY_CODE, is_bucketed
from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.secondary_metrics import find_failing_rows, find_metric_disagreements, list_metrics
from groundboard.model.arrays import Ids, Mask
from groundboard.model.buckets import Bucket
from groundboard.model.metrics import GROUNDEDNESS


def get_move_direction(before: Bucket, after: Bucket) -> int:
    """Return 1 for an improvement, -1 for a regression, else 0, as for ungrounded to non-answer."""
    codes = np.array([CODE_BY_BUCKET[before], CODE_BY_BUCKET[after]], np.int8)
    if not is_bucketed(codes).all() or (before, after) == (Bucket.UNGROUNDED, Bucket.NON_ANSWER):
        return 0
    return int(np.sign(np.diff(RANK_BY_CODE[codes])[0]))


def list_comparison_filters(comparison: Comparison) -> dict[str, str]:
    """Return the title of each row filter that applies to `comparison`, by key."""
    shared_metrics = [
        name for name in list_metrics([comparison.baseline]) if name in comparison.candidate.scorings
    ]
    return {
        "moved": "Changed bucket",
        **{f"by:{name}": f"Moved in {name.replace('_', ' ')}" for name in shared_metrics},
        **({"spot-check": "Disputed"} if comparison.disputed.any() else {}),
        **({"doubtful": "In doubt"} if comparison.doubtful.any() else {}),
        **({"unstable": "Overruled by a recheck"} if comparison.unstable.any() else {}),
        "all": "All rows",
    }


def filter_comparison_rows(comparison: Comparison, filter_key: str) -> pd.DataFrame:
    """Return the rows that match `filter_key`, a key of `list_comparison_filters`, worst move first."""
    rows = comparison.rows
    if filter_key.startswith("by:"):
        return find_score_changes(comparison, filter_key.removeprefix("by:"))
    match filter_key:
        case "moved":
            selected = comparison.moved
        case "spot-check":
            selected = comparison.disputed
        case "doubtful":
            selected = comparison.doubtful
        case "unstable":
            selected = comparison.unstable
        case _:
            return rows
    return rows[selected[rows.index]]


def find_score_changes(comparison: Comparison, metric_name: str) -> pd.DataFrame:
    """Return the rows whose score changed, worst change first, with `before` and `after` columns."""
    before, after = comparison.compute_case_means(metric_name)
    gain = (after - before) * (1 if comparison.candidate.get_metric(metric_name).higher_is_better else -1)
    changed = np.flatnonzero(np.nan_to_num(gain))
    order = changed[np.argsort(gain[changed], kind="stable")]
    return comparison.rows.loc[order].assign(before=before[order], after=after[order])


def filter_by_transition(rows: pd.DataFrame, before: Bucket, after: Bucket) -> pd.DataFrame:
    return rows[(rows["from"] == before.value) & (rows["to"] == after.value)]


def list_variant_filters(variant: ScoredVariant) -> dict[str, tuple[str, Mask]]:
    """Return the title and mask of each row filter for `variant`, by key."""
    return {
        "all": ("All rows", np.ones(len(variant.answers), bool)),
        "incomplete": ("Completeness under 5", variant.completeness < 5),
        "spot-check": ("Disputed", variant.disputed),
        "nothing-retrieved": ("Nothing retrieved", variant.nothing_retrieved),
        **{
            f"below:{name}": (f"Failing {name}", find_failing_rows(variant, name))
            for name in list_metrics([variant])
        },
        **{
            key: (disagreement.title, disagreement.rows)
            for key, disagreement in find_metric_disagreements(variant).items()
        },
    }


def sort_worst_first(variant: ScoredVariant, mask: Mask, bucket: Bucket | None = None) -> Ids:
    rows = np.flatnonzero(mask if bucket is None else mask & (variant.buckets == CODE_BY_BUCKET[bucket]))
    scores = np.where(is_bucketed(variant.buckets[rows]), variant.get_values(GROUNDEDNESS)[rows], np.inf)
    return rows[np.lexsort((variant.completeness[rows], scores, variant.buckets[rows]))]


def find_row_index(variant: ScoredVariant, rows: Ids, name: str | None) -> int:
    """Return the index in `rows` of the row called `name`, else of another sample of its case, else 0."""
    named_rows = variant.find_rows(name or "")
    for targets in (named_rows, *map(variant.get_sample_rows, named_rows[:1])):
        if (matches := np.isin(rows, targets)).any():
            return int(np.argmax(matches))
    return 0
