"""The functions and types for the dashboard's upload forms."""

from groundboard.importers.provenance import ProvenanceDeclaration
from groundboard.readers.files import SUPPORTED_SUFFIXES
from groundboard.readers.rubrics import RubricMode
from groundboard.workflows.import_results import IMPORTED_SUITE, ProvenanceOptions
from groundboard.workflows.uploads import (
    find_upload_warnings,
    import_uploaded_labels,
    list_available_judges,
    list_available_metrics,
    plan_result_upload,
    plan_upload,
)

__all__ = [
    "IMPORTED_SUITE",
    "SUPPORTED_SUFFIXES",
    "ProvenanceDeclaration",
    "ProvenanceOptions",
    "RubricMode",
    "find_upload_warnings",
    "import_uploaded_labels",
    "list_available_judges",
    "list_available_metrics",
    "plan_result_upload",
    "plan_upload",
]
