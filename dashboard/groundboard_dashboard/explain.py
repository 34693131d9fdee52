"""A row with its Explain button. The view's `explain` names the case, and `claim` the selected claim."""

import threading
from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from groundboard.api import Job, MovedRow, RowDetail, Suite, load_explanations, plan_explain
from groundboard.model.errors import GroundboardError
from groundboard.views.claims import build_explained_answers
from groundboard.views.rows import RowPanel
from groundboard_dashboard import auth, ui, view
from groundboard_dashboard.workspace import get_project

_PRESSED_KEY = "explain_pressed"
_TIMEOUT_SECONDS = 120


def render_explain_panel(
    suite: Suite,
    answers: Sequence[RowDetail],
    move: MovedRow | None = None,
    *,
    name: str | None = None,
    missing_row: str | None = None,
    for_labeling: bool = False,
    buttons: DeltaGenerator | None = None,
) -> None:
    """Render the Explain button and the row. Only a click by an editor calls the judge.

    `name` is the view's name for the row, and `missing_row` is a row that the URL requested and that
    was not found. With `for_labeling`, the button has no shortcut, because patterns use the letter
    keys. The button is added to `buttons` if that is set.
    """
    case_id = answers[-1].id
    is_open = view.get_param("explain") == case_id
    is_pressed = st.session_state.pop(_PRESSED_KEY, None) == case_id
    explanations = load_explanations(suite, answers) if is_open else []
    job = _plan_and_run_job(
        suite,
        [explanation.row for explanation in explanations if explanation.judge is None],
        should_run=is_pressed,
    )
    if job and is_pressed:
        explanations = load_explanations(suite, answers, job)
    # Opening a link never calls the judge, so an open row may still lack the judge's claims.
    hides_on_click = is_open and (is_pressed or job is None)

    def toggle_claims() -> None:
        st.session_state[_PRESSED_KEY] = None if hides_on_click else case_id
        # Include the row, so that the URL still opens it when the row order changes.
        view.update_params(
            explain=None if hides_on_click else case_id, claim=None, row=name or view.get_param("row")
        )

    (buttons or st).button(
        "Hide claims" if hides_on_click else "Explain",
        key="explain",
        shortcut=None if for_labeling else "E",
        on_click=toggle_claims,
        help="Splits each answer into claims, with one cached judge call. It alters no score.",
    )
    explained = build_explained_answers(
        explanations, view.get_param("claim"), lambda claim: view.build_current_url(claim=claim)
    )
    html = RowPanel(answers, move, explained=explained).render_html()
    detail_html = ui.load_macros("rows").render_detail(html, name or case_id, missing_row, for_labeling)
    if is_open:
        ui.render_component("claims", detail_html, key="claims")
    else:
        ui.render_html(detail_html)


def _plan_and_run_job(suite: Suite, answers: Sequence[RowDetail], *, should_run: bool) -> Job | None:
    """Return the job that explains `answers`, or None if this user cannot run one. Run it if `should_run`."""
    if not answers or not auth.can_edit():
        return None
    try:
        job = plan_explain(suite, answers)
        if not job or not job.plan.request_count:
            return None
        if should_run:
            _run_job_with_timeout(job)
    except GroundboardError as error:
        if should_run:
            ui.render_notice("The judge gave no claims", ui.format_error(error), tone="caution")
        return None
    return job


def _run_job_with_timeout(job: Job) -> None:
    run = get_project().start_job(job, author=auth.require_editor())
    timer = threading.Timer(_TIMEOUT_SECONDS, run.cancel)
    timer.daemon = True
    timer.start()
    try:
        with st.spinner("Asking the judge…"):
            progress = run.wait()
    finally:
        timer.cancel()
    if progress.stop_reason:
        reason = "The budget does not cover it." if progress.stop_reason == "budget" else "It took too long."
        ui.render_notice("The judge did not finish", reason, tone="caution")
