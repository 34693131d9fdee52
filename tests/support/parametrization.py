"""Parameter tables of which `make test` runs a subset."""

from itertools import product

import pytest


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def combine_parameters(*axes, quick):
    """Return the Cartesian product of `axes`, with every tuple that is not in `quick` marked slow."""
    combinations = list(product(*axes))
    assert all(values in combinations for values in quick), f"quick={quick} is not a subset of the product"
    return [values if values in quick else mark_slow(*values) for values in combinations]
