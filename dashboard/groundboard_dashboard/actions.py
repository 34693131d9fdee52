"""Wrappers for write callbacks and fragments. Both check the user's role, and show errors on the page."""

import threading
from collections.abc import Callable
from functools import wraps

import streamlit as st

from groundboard.model.errors import GroundboardError
from groundboard_dashboard import auth, ui, view

_ERROR_KEY = "action_error"
_RENDERED_ERROR_KEY = "action_error_shown"


def create_editor_callback(action: Callable[[str], object]) -> Callable[[], None]:
    """Return a callback that calls `action` with the editor's name, at most once.

    Under load Streamlit can deliver one click twice, which must not undo two labels.
    """
    once_lock = threading.Lock()

    def callback() -> None:
        if not once_lock.acquire(blocking=False):
            return
        try:
            action(auth.require_editor())
            st.session_state[_ERROR_KEY] = None
        except GroundboardError as error:
            st.session_state[_ERROR_KEY] = ui.format_error(error)

    return callback


def render_action_error() -> None:
    message = st.session_state[_RENDERED_ERROR_KEY] = st.session_state.pop(_ERROR_KEY, None)
    if message:
        ui.render_notice("The action failed", message, tone="bad")
        st.toast("The action failed. See the top of the page for the reason.")


def _has_error_changed() -> bool:
    return _ERROR_KEY in st.session_state and bool(
        st.session_state[_ERROR_KEY] or st.session_state.get(_RENDERED_ERROR_KEY)
    )


def guard_fragment[**P](render: Callable[P, None]) -> Callable[P, None]:
    """Apply `st.fragment` to `render`, with the access check and error handling of a full page."""

    @st.fragment
    @wraps(render)
    def render_checked(*args: P.args, **kwargs: P.kwargs) -> None:
        if not auth.is_authorized() or _has_error_changed():
            view.rerun_page()
        try:
            render(*args, **kwargs)
        except GroundboardError as error:
            ui.render_page_error(error)

    return render_checked
