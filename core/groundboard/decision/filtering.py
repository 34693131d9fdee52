"""Filter a variant to one slice of its cases."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from groundboard.decision.scored_variant import MISSING_FIELD_LABEL, ScoredVariant
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_list


def format_filter(where: Mapping[str, str]) -> str:
    return format_list(f"{name} is {value}" for name, value in where.items())


def filter_variant(variant: ScoredVariant, where: Mapping[str, str]) -> ScoredVariant:
    """Return `variant` with only the cases whose fields have the values in `where`, ignoring letter case."""
    matches = np.ones(len(variant.answers), bool)
    for name, value in where.items():
        values = variant.get_field_values(variant.find_field(name) or name)
        expected = "" if value == MISSING_FIELD_LABEL else value.strip().casefold()
        matches &= np.isin(values.codes, np.flatnonzero(values.categories.str.casefold() == expected))
    rows = np.flatnonzero(matches)
    if not len(rows):
        raise InputError(
            f"{variant.name} has no case where {format_filter(where)}. "
            f"{_describe_valid_filters(variant, where)}"
        )
    return replace(variant.take(rows), where=tuple(where.items()))


def _describe_valid_filters(variant: ScoredVariant, where: Mapping[str, str]) -> str:
    if not all(names := list(map(variant.find_field, where))):
        return f"The fields are {format_list(variant.field_names, limit=30)}."
    values = {name: sorted(variant.get_field_values(name).unique()) for name in filter(None, names)}
    return " ".join(
        f"{name} is {format_list([value or MISSING_FIELD_LABEL for value in field_values], limit=20)}."
        for name, field_values in values.items()
    )
