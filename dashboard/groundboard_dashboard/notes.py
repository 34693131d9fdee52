"""Signed notes on a row, and decisions on a comparison."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from groundboard.api import CommentThread, Comparison, RowDetail, Suite
from groundboard_dashboard import auth, auto_refresh, ui, view
from groundboard_dashboard.actions import create_editor_callback


def build_case_url(case_id: str) -> str:
    return view.build_page_url("case", row=case_id)


def render_row_notes(suite: Suite, answers: Sequence[RowDetail], *, can_add: bool = True) -> None:
    """Render the link to the case's page, and its notes. A new note is about the last of `answers`."""
    detail = answers[-1]
    thread = CommentThread.from_row(suite.workspace, suite.load_variant(detail.variant), detail.row)
    ui.render_html(ui.load_macros("cases").render_case_link(build_case_url(detail.id)))
    render_notes(thread, can_add=can_add)


def render_notes(thread: CommentThread, *, can_add: bool = True) -> None:
    _render_comments(thread, "on")
    if can_add:
        _render_form(thread, "Note", "A signed note on this case. N to write, Enter to save", "Add the note")


def render_decision_panel(suite: Suite, comparison: Comparison) -> None:
    """Render the decisions recorded for these revisions. Reports include them, and they alter no verdict."""
    thread = CommentThread.from_comparison(suite.workspace, comparison)
    with st.container():
        _render_comments(thread, "decided on the verdict")
        if auth.can_edit():
            with st.expander("Record a decision"):
                ui.render_caption(
                    "Reports carry it, with your name. It changes neither the verdict nor the gate."
                )
                _render_form(thread, "Decision", "Shipped despite the trade, because…", "Record it")


def _render_comments(thread: CommentThread, preposition: str) -> None:
    auto_refresh.watch_comments()
    editor = auth.get_current_user().name if auth.can_edit() else None

    def withdraw_comment(comment_id: int, author: str) -> None:
        thread.withdraw_comment(comment_id, author=author)

    if not (comments := thread.comments):
        st.empty()  # Keeps the form's position, and so its text, when another user's note arrives.
        return
    with st.container(gap="xsmall"):
        for comment in comments:
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                ui.render_html(ui.load_macros("cases").render_comment(comment, preposition))
                if comment.author == editor:
                    action = create_editor_callback(partial(withdraw_comment, comment.id))
                    st.button("Withdraw", key=f"withdraw:{comment.id}", type="tertiary", on_click=action)


def _render_form(thread: CommentThread, label: str, placeholder: str, button_label: str) -> None:
    if not auth.can_edit():
        return
    # The key identifies the thread, so that the text cannot be saved on the next row.
    key = f"{thread.kind}:{thread.key}:{thread.about}"

    def save_comment(author: str) -> None:
        if text := st.session_state.get(key, "").strip():
            thread.add_comment(text, author=author)
            st.session_state[key] = ""

    with st.form(f"form:{key}", border=False), ui.create_control_row():
        st.text_input(label, key=key, placeholder=placeholder, label_visibility="collapsed")
        st.form_submit_button(button_label, on_click=create_editor_callback(save_comment))
