"""Label buttons for Triage and the audit. They label only the row that is on the screen."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import streamlit as st

from groundboard.api import Adjudication, Audit, Triage
from groundboard.model.errors import InputError
from groundboard.views.markdown import escape_markdown
from groundboard_dashboard import auth
from groundboard_dashboard.actions import create_editor_callback

type LabelingSession = Triage | Audit | Adjudication


class LabelChoice(NamedTuple):
    value: str
    title: str
    shortcut: str | None


def render_label_buttons(
    session: LabelingSession,
    row: int,
    choices: Iterable[LabelChoice],
    save_label: Callable[[str, str], None],
    *,
    blind: bool = False,
) -> None:
    """Render a button for each of `choices`. `save_label` takes the value and the author.

    Render the row first, so that it reaches the browser before its shortcuts.
    """
    rendered_label, is_read_only = session.get_label(row), not auth.can_edit()

    def save_choice(value: str, author: str) -> None:
        current_label = session.get_label(row)
        if (
            current_label
            and current_label != rendered_label
            and current_label.author != author
            and current_label.value not in ("", value)
        ):
            value_suffix = "" if blind else f" {current_label.value.replace('_', '-')}"
            raise InputError(
                f"{current_label.author} has just labelled this row{value_suffix}. "
                "Choose again to replace that."
            )
        save_label(value, author)

    with st.container(key="labels", horizontal=blind, gap="small" if blind else "xsmall"):
        for choice in choices:
            st.button(
                escape_markdown(choice.title),
                # The key identifies the answer, so that a late click cannot label the next row.
                key=f"label:{session.answer_keys[row]}:{choice.value}",
                shortcut=choice.shortcut,
                type="primary"
                if rendered_label and rendered_label.value == choice.value and not blind
                else "secondary",
                width="content" if blind else "stretch",
                on_click=create_editor_callback(partial(save_choice, choice.value)),
                disabled=is_read_only,
            )


def render_undo_button(session: LabelingSession, go_to_row: Callable[[int | None], None]) -> None:
    undo = create_editor_callback(lambda author: go_to_row(session.undo_last_label(author)))
    st.button("Undo my last label", shortcut="U", on_click=undo, disabled=not auth.can_edit())
