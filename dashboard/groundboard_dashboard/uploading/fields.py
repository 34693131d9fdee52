"""Fields that the upload forms share."""

from collections.abc import Callable

import streamlit as st

from groundboard.api.uploads import SUPPORTED_SUFFIXES, ProvenanceDeclaration, ProvenanceOptions, RubricMode
from groundboard.model.errors import InputError
from groundboard.model.settings import get_settings_mtime
from groundboard.model.warnings import WarningHandler
from groundboard_dashboard import ui, view

FILE_TYPES = [suffix.lstrip(".") for suffix in SUPPORTED_SUFFIXES]
_MAPPABLE_FIELDS = ("id", "query", "context", "response", "ground_truth", "category", "rows")
_MODE_LABELS: dict[RubricMode, str] = {"query": "With the query", "no-query": "Without the query"}
_MAX_NAME_LENGTH = 200
_CACHE_KEY = "upload:read"


def render_text_input(label: str, value: str = "", *, key: str, placeholder: str | None = None) -> str:
    entered = st.text_input(label, value, key=key, placeholder=placeholder, width=220, persist_state="page")
    return entered[:_MAX_NAME_LENGTH].strip()


def render_suite_input(default: str) -> str:
    return render_text_input("Suite", view.get_param("suite") or default, key="upload:suite") or default


def render_mapping_inputs(*extra_fields: str) -> dict[str, str]:
    with st.expander(ui.FIELD_LABELS["--map"]):
        ui.render_caption("A column's name, or a JMESPath into it such as output.answer.")
        with st.container(horizontal=True):
            columns = {
                field: render_text_input(f"Column for `{field}`", key=f"upload:map:{field}")
                for field in (*_MAPPABLE_FIELDS, *extra_fields)
            }
    return {field: column for field, column in columns.items() if column}


def render_provenance_inputs(current: ProvenanceDeclaration, key: str) -> ProvenanceOptions:
    return {
        "sdk_version": render_text_input(
            ui.FIELD_LABELS["--sdk-version"],
            current.sdk_version or "",
            key=f"{key}:sdk",
            placeholder="such as 1.8.0",
        ),
        "deployment": render_text_input(
            ui.FIELD_LABELS["--deployment"], current.deployment or "", key=f"{key}:deployment"
        ),
        "mode": st.selectbox(
            ui.FIELD_LABELS["--mode"],
            list(_MODE_LABELS),
            index=list(_MODE_LABELS).index(current.mode) if current.mode else None,
            format_func=_MODE_LABELS.__getitem__,
            placeholder="Not known",
            key=f"{key}:mode",
            width=220,
            persist_state="page",
        ),
    }


def render_read_warnings(warnings: list[str]) -> None:
    with st.container():
        if warnings:
            ui.render_notice("How the files were read", *dict.fromkeys(warnings), tone="caution")


def read_cached[Result](inputs: object, read: Callable[[WarningHandler], Result]) -> Result:
    """Return the result of `read` or raise its error, and render its warnings.

    All three are cached until `inputs` or the settings change.
    """
    inputs = inputs, get_settings_mtime()
    cached: tuple[object, Result | InputError, list[str]] | None = st.session_state.get(_CACHE_KEY)
    if cached is None or cached[0] != inputs:
        warnings: list[str] = []
        with st.spinner("Reading…"):
            try:
                outcome: Result | InputError = read(warnings.append)
            except InputError as error:
                outcome = error
        cached = st.session_state[_CACHE_KEY] = inputs, outcome, warnings
    _, outcome, warnings = cached
    render_read_warnings(warnings)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome
