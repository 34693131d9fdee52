"""The blind audit page: human verdicts on random rows, with the judge's results hidden."""

import streamlit as st

from groundboard.api import Audit, AuditVerdict, Suite
from groundboard.views.html import load_shared_macros
from groundboard.views.rows import render_row
from groundboard_dashboard import auth, auto_refresh, ui, view, workspace
from groundboard_dashboard.actions import guard_fragment
from groundboard_dashboard.labeling import LabelChoice, render_label_buttons, render_undo_button

_CHOICES = (
    LabelChoice(AuditVerdict.GROUNDED, "Yes, it is grounded", "Y"),
    LabelChoice(AuditVerdict.UNGROUNDED, "No, it is ungrounded", "N"),
    LabelChoice(AuditVerdict.UNSURE, "I cannot tell", "X"),
)


def render_page() -> None:
    with ui.render_header("Blind audit"):
        suite = workspace.select_suite()
        variant = workspace.select_variant(suite)
    auto_refresh.watch_variants(variant)
    audit = suite.load_audit(variant)
    if not len(audit.audit_order):
        ui.render_notice(
            "There is nothing to audit", "No answer of this variant makes a claim and has a score."
        )
    elif not auth.can_edit():
        ui.render_notice(
            "You are a viewer, so you cannot give verdicts",
            load_shared_macros().render_link(view.build_page_url("judge"), "See the results"),
        )
    else:
        _render_next_row(suite, audit)


@guard_fragment
def _render_next_row(suite: Suite, audit: Audit) -> None:
    # The row stays until it is labeled. It is not in the URL, so that users cannot bias the sample.
    key = f"auditing:{audit.variant.revision.content_hash}"

    def set_row(row: int | None) -> None:
        st.session_state[key] = row

    if st.session_state.get(key) is None:
        set_row(audit.reserve_next_row(auth.get_current_user().name))
    row = st.session_state[key]
    if row is None:
        ui.render_notice(
            "Every row of this variant is audited",
            load_shared_macros().render_link(view.build_page_url("judge"), "See the results"),
            tone="good",
        )
        render_undo_button(audit, set_row)
        return

    def record_verdict(verdict: str, author: str) -> None:
        audit.record_verdict(row, verdict, author=author)
        set_row(None)

    ui.render_html(
        ui.load_macros("judge").render_audit_progress(audit.progress_text, view.build_page_url("judge"))
    )
    with ui.create_detail_pane():
        ui.render_heading("Does the context support everything that the answer claims?")
        buttons = st.container(horizontal=True)
        row_html = render_row(suite.load_row_details(audit.variant, [row]), blind=True)
        ui.render_html(ui.load_macros("rows").render_detail(row_html, row, for_labeling=True))
    with buttons:
        render_label_buttons(audit, row, _CHOICES, record_verdict, blind=True)
        render_undo_button(audit, set_row)


render_page()
