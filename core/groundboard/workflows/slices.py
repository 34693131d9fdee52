"""Split a comparison by the values of a case field."""

from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import MISSING_FIELD_LABEL, ScoredVariant, Totals
from groundboard.decision.slices import (
    MAX_SLICES,
    OutlierSlice,
    SliceVerdict,
    compute_slice_verdicts,
    find_outlier_slice,
)
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_list
from groundboard.workflows.selection import Selection


def list_slice_fields(selection: Selection) -> dict[str, list[str]]:
    """Return the fields that partition the suite's cases, each with its values."""
    variant = selection.load_revision(selection.revisions[-1])
    unfiltered = variant.unfiltered[0] if variant.unfiltered else variant
    values = {name: sorted(unfiltered.get_field_values(name).categories) for name in unfiltered.field_names}
    return {
        name: [value or MISSING_FIELD_LABEL for value in field_values]
        for name, field_values in values.items()
        if 1 < len(field_values) < len(unfiltered.case_groups.keys)
    }


def compare_slices(selection: Selection, comparison: Comparison, by: str) -> list[SliceVerdict]:
    """Return a verdict for each value of the field `by`, corrected for multiple comparisons."""
    field = resolve_group_field(selection, by, comparison.candidate, comparison.baseline)
    margins = selection.reader.settings.margins
    return selection.reader.cache.get_or_compute(
        ("slices", comparison, field),
        lambda: compute_slice_verdicts(comparison, field, margins, comparable=comparison.is_comparable),
    )


def resolve_group_field(selection: Selection, name: str, *variants: ScoredVariant) -> str:
    field = next(filter(None, (variant.find_field(name) for variant in variants)), None)
    if field is None:
        fields = format_list(variants[0].field_names, 30)
        raise InputError(f"The cases have no field {name!r} to group by. They have {fields}.")
    if (count := max(len(variant.get_field_values(field).unique()) for variant in variants)) > MAX_SLICES:
        raise InputError(
            f"{field} has {count:,} values, and the limit is {MAX_SLICES}. Pick one with --where."
        )
    return field


def compute_slice_totals(selection: Selection, variant: ScoredVariant, by: str) -> dict[str, Totals]:
    field = variant.find_field(by) or by
    totals = selection.reader.cache.get_or_compute(
        ("totals", variant, field), lambda: variant.compute_totals_by(field)
    )
    return {value or MISSING_FIELD_LABEL: slice_totals for value, slice_totals in totals.items()}


def load_outlier_slice(selection: Selection, comparison: Comparison) -> OutlierSlice | None:
    """Return the slice whose change differs most from the others', if the difference is significant."""
    if not comparison.is_comparable:
        return None
    return selection.reader.cache.get_or_compute(
        ("outlier slice", comparison), lambda: find_outlier_slice(comparison)
    )
