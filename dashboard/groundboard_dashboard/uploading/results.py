"""The upload form for scores from another tool."""

from pathlib import PurePath

import streamlit as st

from groundboard.api import PendingImport
from groundboard.api.uploads import IMPORTED_SUITE, ProvenanceDeclaration, plan_result_upload
from groundboard.model.metrics import GROUNDEDNESS
from groundboard.model.warnings import WarningHandler
from groundboard.views.html import load_shared_macros
from groundboard_dashboard import ui, view, workspace
from groundboard_dashboard.actions import create_editor_callback
from groundboard_dashboard.uploading import fields


def render_form() -> None:
    upload = st.file_uploader(
        "A file from `evaluate()`, Foundry, DeepEval, promptfoo, MLflow or Bedrock, or a flat file of scores",
        type=fields.FILE_TYPES,
    )
    if upload is None:
        return
    with ui.create_control_row():
        suite = fields.render_suite_input(IMPORTED_SUITE)
        variant = fields.render_text_input(
            "Variant", PurePath(upload.name).stem, key=f"upload:variant:{upload.file_id}"
        )
        declared = fields.render_provenance_inputs(ProvenanceDeclaration(), "upload")
    ui.render_caption("Result files do not record their SDK version, and what a score means depends on it.")
    mapping = fields.render_mapping_inputs(GROUNDEDNESS)

    def plan_import(on_warning: WarningHandler) -> PendingImport:
        project, file = workspace.get_project().copy_for_suite(suite), (upload.name, upload.getvalue())
        return plan_result_upload(project, file, variant, mapping=mapping, on_warning=on_warning, **declared)

    generation = workspace.get_project().reader.generation
    plan = fields.read_cached((upload.file_id, suite, variant, declared, mapping, generation), plan_import)
    ui.render_heading("Preview")
    report = plan.preview
    present_fields = [field for field, count in report.summary.fields.items() if count]
    ui.render_html(
        ui.load_macros("uploads").render_results_preview(
            report, present_fields, report.provenance.rubric.format_for_form(ui.FIELD_LABELS)
        )
    )
    if report.effect == "unchanged":
        scoreboard_link = load_shared_macros().render_link(
            view.build_scoreboard_url(suite), "Open the scoreboard"
        )
        ui.render_notice(f"{variant} holds this file", scoreboard_link, tone="good")
    else:
        st.button(
            f"Import as {report.effect}", type="primary", on_click=create_editor_callback(plan.write_to_store)
        )
