"""Helpers that read a suite's answers or its error message."""

import pytest

from groundboard.model.errors import InputError
from groundboard.readers.suite import read_suite


def read_variant_answers(path, **options):
    (variant,) = read_suite(path, **options)
    return variant.answers


def get_error_message(path, **options):
    with pytest.raises(InputError) as error:
        list(read_suite(path, **options))
    return str(error.value)
