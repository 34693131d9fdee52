"""Select the rows that a metric applies to, and compute the input hash that keys each row's judgement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from groundboard.model.arrays import Ids, Mask
from groundboard.model.hashing import BLANK_HASH, combine_hashes, hash_values
from groundboard.model.metrics import CONVERSATION, InputField, Metric


def get_input_fields(metric: Metric) -> tuple[InputField, ...]:
    return (*metric.inputs, *metric.optional_inputs)


def compute_input_hashes(answers: pd.DataFrame, metric: Metric) -> Ids:
    turn_hashes = combine_hashes([answers[field].to_numpy() for field in get_input_fields(metric)])
    if metric.level != CONVERSATION:
        return turn_hashes
    # A sum is independent of row order. Each turn's query already encodes its position.
    conversation_indexes, sums = compute_conversation_indexes(answers), np.zeros(len(answers), np.int64)
    np.add.at(sums, conversation_indexes, turn_hashes)
    return sums[conversation_indexes]


def compute_conversation_indexes(answers: pd.DataFrame) -> Ids:
    """Return each row's conversation index, from 0.

    A single-turn row is its own conversation, and so is each sample or repeat of a conversation.
    """
    is_turn = answers["conversation"].to_numpy() != BLANK_HASH
    samples = pd.factorize(answers["sample"])[0].astype(np.int64)
    keys = combine_hashes([answers["conversation"].to_numpy(), samples])
    turns = pd.Series(combine_hashes([keys, answers["asked"].to_numpy()])[is_turn])
    repeat_indexes = -1 - np.arange(len(answers), dtype=np.int64)
    repeat_indexes[is_turn] = turns.groupby(turns).cumcount().to_numpy()
    return pd.factorize(combine_hashes([keys, repeat_indexes]))[0]


def has_inputs(answers: pd.DataFrame, metric: Metric) -> Mask:
    required_fields = [field for field in metric.inputs if field not in dict(metric.fallbacks)]
    is_complete: Mask = np.logical_and.reduce(
        [answers[field].to_numpy() != BLANK_HASH for field in required_fields]
    )
    return is_complete


def compute_row_keys(answers: pd.DataFrame) -> Ids:
    """Return a key for each row: its case key, combined with its sample name if it has one."""
    case_keys: Ids = answers["case_key"].to_numpy()
    codes, samples = pd.factorize(answers["sample"])
    sample_keys = np.array(
        [hash_values("sample", sample) if sample else BLANK_HASH for sample in samples], np.int64
    )
    if not sample_keys.any():
        return case_keys
    return np.where(
        sample_keys[codes] == BLANK_HASH, case_keys, combine_hashes([case_keys, sample_keys[codes]])
    )


def select_sample_rows(answers: pd.DataFrame, size: int | None) -> Mask:
    """Return the mask of the rows of the `size` cases whose ids have the lowest hashes.

    Every variant gets the same cases, and a larger sample includes every smaller one.
    """
    keys: Ids = answers["case_key"].to_numpy()
    if size is None or size >= len(cases := pd.unique(keys)):
        return np.ones(len(keys), bool)
    is_selected: Mask = keys <= np.partition(cases, size - 1)[size - 1]
    return is_selected


def get_largest_sample_size(sizes: Sequence[int | None]) -> int | None:
    """Return the largest of `sizes`, where None means all cases."""
    return None if None in sizes else max(filter(None, sizes))
