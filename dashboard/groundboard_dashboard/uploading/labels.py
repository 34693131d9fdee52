"""The upload form for a completed triage sheet, or for human verdicts."""

import streamlit as st

from groundboard.api import LabelImport
from groundboard.api.uploads import import_uploaded_labels
from groundboard.model.errors import InputError
from groundboard_dashboard import auth, ui, workspace
from groundboard_dashboard.uploading import fields

_RESULT_KEY = "upload:labels_imported"


def render_form() -> None:
    if not workspace.get_project().list_suite_names():
        ui.render_notice("There is nothing to label yet", "Add cases and answers first.")
        return
    upload = st.file_uploader(
        "A triage sheet, or a file with `id`, `variant` and `verdict`", type=fields.FILE_TYPES
    )
    with ui.create_control_row():
        project = workspace.select_project()
        names = [history.name for history in project.select_suite().entry.variants]
        variant = st.selectbox("Variant", names, index=None, placeholder="As the file says", width=240)
    is_pressed = st.button("Import labels", type="primary", disabled=upload is None)
    if upload is None:
        return
    # Keep the result in the session, because new results can rerun the page at any time.
    inputs = upload.file_id, project.suite_name, variant
    if is_pressed:
        author = auth.require_editor()
        warnings: list[str] = []
        try:
            outcome: LabelImport | InputError = import_uploaded_labels(
                project, (upload.name, upload.getvalue()), variant, author=author, on_warning=warnings.append
            )
        except InputError as error:
            outcome = error
        st.session_state[_RESULT_KEY] = inputs, outcome, warnings
    cached_inputs, outcome, warnings = st.session_state.get(_RESULT_KEY, (None, None, []))
    if cached_inputs != inputs:
        return
    fields.render_read_warnings(warnings)
    if isinstance(outcome, InputError):
        raise outcome
    ui.render_notice(outcome.summary, *outcome.format_warnings(), tone="good")
