"""Read suites into variants."""

from groundboard.readers.suite.directory import validate_variant_name
from groundboard.readers.suite.model import Answer, Variant
from groundboard.readers.suite.reading import read_cases, read_frames, read_suite
from groundboard.readers.suite.validation import validate_metric_inputs

__all__ = [
    "Answer",
    "Variant",
    "read_cases",
    "read_frames",
    "read_suite",
    "validate_metric_inputs",
    "validate_variant_name",
]
