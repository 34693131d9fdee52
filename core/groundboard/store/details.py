"""Read the texts and the judge's reasons for selected rows, and search them."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from groundboard.decision.comparison import Comparison
from groundboard.decision.row_details import (
    MovedRow,
    RowDetail,
    build_row_detail,
    find_recheck_judgements,
    format_reasons,
)
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.model.arrays import Ids, Mask
from groundboard.model.metrics import GROUNDEDNESS
from groundboard.model.outcomes import Usage
from groundboard.store.answers import find_text_pages, read_texts, search_texts
from groundboard.store.database import Store
from groundboard.store.judgements import read_judgements, search_reasons
from groundboard.store.queries import register_ids
from groundboard.store.reader import StoreReader

ROW_TEXT_FIELDS = ("query", "context", "response", "ground_truth")


def read_row_details(
    reader: StoreReader, variant: ScoredVariant, rows: Ids | Sequence[int]
) -> list[RowDetail]:
    """Return the details of `rows`. They are cached together, so paging among them needs no query."""
    row_indexes = tuple(map(int, rows))
    return reader.cache.get_or_compute(
        ("rows", variant, row_indexes),
        lambda: _load_row_details(reader.store, [(variant, row) for row in row_indexes]),
    )


def read_moved_rows(reader: StoreReader, comparison: Comparison, rows: pd.DataFrame) -> list[MovedRow]:
    """Return the baseline's and the candidate's details for `rows`, a subset of the comparison's."""

    def load_moved_rows() -> list[MovedRow]:
        variants = (
            (comparison.baseline, comparison.baseline_rows),
            (comparison.candidate, comparison.candidate_rows),
        )
        sample_groups = [
            (variant, variant.get_sample_rows(row_by_case[case]))
            for case in rows.index
            for variant, row_by_case in variants
        ]
        details = iter(
            _load_row_details(
                reader.store,
                [(variant, int(row)) for variant, sample_rows in sample_groups for row in sample_rows],
            )
        )
        samples = [list(islice(details, len(sample_rows))) for _, sample_rows in sample_groups]
        return [
            MovedRow.from_comparison(comparison, case, baseline_samples, candidate_samples)
            for case, baseline_samples, candidate_samples in zip(
                rows.index, samples[::2], samples[1::2], strict=True
            )
        ]

    return reader.cache.get_or_compute(("rows", comparison, tuple(rows.index)), load_moved_rows)


def _load_row_details(store: Store, variant_rows: Sequence[tuple[ScoredVariant, int]]) -> list[RowDetail]:
    """Load all `variant_rows` at once, since each lookup scans the ids of a whole table."""
    if not variant_rows:
        return []
    answers = [variant.answers.iloc[row] for variant, row in variant_rows]
    positions = [
        table["position"].iat[row] for variant, row in variant_rows for table in variant.judgements.values()
    ]
    positions += [
        table["position"][row]
        for variant, row in variant_rows
        for *_, table in find_recheck_judgements(variant, row)
    ]
    with store.read_transaction():
        texts_by_id = read_texts(
            store,
            {
                int(answer[field])
                for answer in answers
                for field in (*ROW_TEXT_FIELDS, "chunks", "extra", "details")
            },
        )
        judgements = read_judgements(store, positions, include_raw_reply=True)
    return [
        build_row_detail(variant, row, answer, texts_by_id, judgements)
        for (variant, row), answer in zip(variant_rows, answers, strict=True)
    ]


def read_reasons(
    store: Store, variant: ScoredVariant, rows: Ids, metric: str = GROUNDEDNESS
) -> list[str | None]:
    judgements = read_judgements(store, variant.get_judgements(metric)["position"].to_numpy()[rows])
    return format_reasons(variant, rows, metric, judgements)


def read_total_usage(store: Store, positions: Ids) -> Usage:
    """Return the total usage of the judgements whose rowids are `positions`."""
    sums = ", ".join(f"coalesce(sum({column}), 0)" for column in Usage._fields)
    with store.read_transaction() as connection:
        register_ids(connection, positions)
        (totals,) = connection.execute(
            f"SELECT {sums} FROM judgements WHERE rowid IN (FROM requested_ids)"
        ).fetchall()
    return Usage(*totals)


def read_row_texts(
    store: Store, variant: ScoredVariant, rows: Ids, fields: Sequence[str] = ROW_TEXT_FIELDS
) -> pd.DataFrame:
    ids = variant.answers.iloc[rows][list(fields)]
    texts_by_id = read_texts(store, np.unique(ids.to_numpy()))
    return pd.DataFrame(
        {field: [texts_by_id[text_id] for text_id in ids[field].tolist()] for field in fields}, dtype=object
    )


def search_rows(reader: StoreReader, variants: Sequence[ScoredVariant], phrase: str) -> list[Mask]:
    """Return, for each variant, a mask of the rows with `phrase` in their case id, texts or reasons."""

    def find_pages() -> list[int]:
        ids = np.concatenate(
            [variant.answers[field].to_numpy() for variant in variants for field in ROW_TEXT_FIELDS]
        )
        return find_text_pages(reader.store, ids)

    def search_variants() -> list[Mask]:
        # Search only the pages with these variants' texts, so that other variants and suites cost nothing.
        matching_text_ids = search_texts(
            reader.store, phrase, reader.cache.get_or_compute(("text pages", *variants), find_pages)
        )
        positions = [
            table["position"].to_numpy() for variant in variants for table in variant.judgements.values()
        ]
        matching_positions = search_reasons(reader.store, phrase, np.concatenate(positions))
        return [
            variant.answers[list(ROW_TEXT_FIELDS)].isin(matching_text_ids).to_numpy().any(axis=1)
            | variant.answers["case_id"].str.contains(phrase, case=False, regex=False).to_numpy(bool)
            | np.logical_or.reduce(
                [table["position"].isin(matching_positions) for table in variant.judgements.values()]
            )
            for variant in variants
        ]

    return reader.cache.get_or_compute(
        ("search", *variants, phrase), search_variants, count_rows=lambda masks: len(masks[0]) // 10
    )
