"""Group a variant's rows: the samples of a case, and the rows that are not independent of each other."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from groundboard.model.arrays import Ids
from groundboard.model.hashing import BLANK_HASH, combine_hashes


class CaseGroups(NamedTuple):
    """A variant's rows, grouped by case."""

    keys: Ids
    case_indexes: Ids
    """The index of each row's case in `keys`."""
    sizes: Ids
    order: Ids
    """The row indexes, sorted by case."""
    starts: Ids
    """The offset of each case in `order`."""

    @classmethod
    def from_row_keys(cls, row_keys: Ids) -> Self:
        case_indexes, keys = pd.factorize(row_keys)
        sizes = np.bincount(case_indexes)
        return cls(
            keys, case_indexes, sizes, np.argsort(case_indexes, kind="stable"), np.cumsum(sizes) - sizes
        )


def compute_links(question: Ids, context: Ids, conversation_ids: Ids) -> Ids:
    """Return a key that is equal for the turns of a conversation, and for repeats of a case or conversation.

    Conversations that only start with the same turn get different keys, or a greeting would link them all.
    """
    links = combine_hashes([question, context])
    if len(turns := np.flatnonzero(conversation_ids != BLANK_HASH)):
        conversation_indexes = pd.factorize(conversation_ids[turns])[0]
        is_distinct = ~pd.Index(combine_hashes([conversation_indexes, links[turns]])).duplicated()
        sums = np.zeros(conversation_indexes.max() + 1, np.int64)
        np.add.at(sums, conversation_indexes[is_distinct], links[turns][is_distinct])
        links[turns] = sums[conversation_indexes]
    return links
