"""Controls that start runs, and their progress on every page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import streamlit as st

from groundboard.api import Job, Run, RunsBySuite
from groundboard.model.errors import GroundboardError
from groundboard.views.runs import render_estimate, render_outcome, render_progress
from groundboard_dashboard import auth, ui, view
from groundboard_dashboard.actions import create_editor_callback
from groundboard_dashboard.workspace import get_project

_PROPOSAL_KEY = "proposal"
_STARTED_JOB_KEY = "started_job"


@dataclass(frozen=True)
class _JobProposal:
    plan_job: Callable[[], Job | None]
    note: str
    follow_setup: bool


@st.cache_resource(show_spinner=False)
def _get_server_runs() -> RunsBySuite:
    return RunsBySuite()


def render_start_panel(job: Job, label: str = "Start", *, follow_setup: bool = False) -> None:
    """Render the estimate of `job` and a start button, which selects the job's setup if `follow_setup`."""
    ui.render_html(render_estimate(job, get_project().settings))
    is_running = has_active_run(job.suite)
    if is_running:
        ui.render_caption("A run on this suite is under way. Let it finish, or cancel it.")

    def start_job(author: str) -> None:
        _clear_proposal()
        # Ignore the second click of a double click instead of reporting an error.
        if has_active_run(job.suite) and st.session_state.get(_STARTED_JOB_KEY) is job:
            return
        _get_server_runs().start_run(job.suite, lambda: get_project().start_job(job, author=author))
        st.session_state[_STARTED_JOB_KEY] = job
        st.toast("Started. Its progress is at the top of every page.")
        if follow_setup:
            view.update_params(setup=job.setup.short_id)

    st.button(
        label,
        type="primary",
        on_click=create_editor_callback(start_job),
        disabled=is_running or not auth.can_edit(),
    )


def render_estimate_button(
    label: str,
    plan_job: Callable[[], Job | None],
    *,
    key: str | None = None,
    note: str = "",
    follow_setup: bool = False,
    disabled: bool = False,
) -> None:
    """Render a button that opens the estimate of `plan_job()`, in a dialog that stays open across reruns."""
    if st.button(label, key=key, disabled=disabled or not auth.can_edit()):
        st.session_state[_PROPOSAL_KEY] = _JobProposal(cache(plan_job), note, follow_setup)


def render_pending_dialog() -> None:
    if _PROPOSAL_KEY in st.session_state:
        _render_estimate_dialog()


def _clear_proposal() -> None:
    st.session_state.pop(_PROPOSAL_KEY, None)


@st.dialog("Confirm the run", on_dismiss=_clear_proposal)
def _render_estimate_dialog() -> None:
    proposal: _JobProposal | None = st.session_state.get(_PROPOSAL_KEY)
    if proposal is None or not auth.can_edit():
        _clear_proposal()
        view.rerun_page()
    try:
        with st.spinner("Counting the calls…"):
            job = proposal.plan_job()
    except GroundboardError as error:
        ui.render_notice("This cannot be started", str(error), tone="bad")
        return
    if job is None:
        ui.render_notice(
            "This cannot be started", "The server's settings name no assistant for these variants."
        )
        return
    if proposal.note:
        ui.render_caption(proposal.note)
    render_start_panel(job, follow_setup=proposal.follow_setup)


def get_run_states() -> list[tuple[int, bool]]:
    """Return `(id(run), run.is_finished)` for each run on this server."""
    return [(id(run), run.is_finished) for run in _get_server_runs().runs]


def has_active_run(suite_name: str) -> bool:
    return _get_server_runs().has_active_run(suite_name)


def render_runs() -> None:
    """Render every user's active runs, and the outcomes of the current user's finished runs."""
    for run in _get_server_runs().runs:
        if not run.is_finished:
            _render_progress(run)
        elif run.author == auth.get_current_user().name:
            _render_outcome(run)


def _render_outcome(run: Run) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.render_html(render_outcome(run, get_project().settings, view.build_scoreboard_url(run.suite)))
        st.button(
            "Dismiss",
            key=f"dismiss:{id(run)}",
            type="tertiary",
            on_click=_get_server_runs().dismiss_run,
            args=(run,),
        )


@st.fragment(run_every=1)
def _render_progress(run: Run) -> None:
    if run.is_finished or not auth.is_authorized():
        view.rerun_page()
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        with st.container(gap=None):
            ui.render_html(render_progress(run))
            st.progress(min(1.0, run.progress.done_count / max(run.progress.total_count, 1)))
        st.button(
            "Cancel",
            key=f"cancel:{id(run)}",
            on_click=create_editor_callback(lambda _: run.cancel()),
            disabled=run.is_cancelled or not auth.can_edit(),
        )
