"""Shared page components. User text goes through the templates, never through Markdown."""

from importlib.resources import files
from typing import Any

import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from groundboard.model.errors import GroundboardError
from groundboard.views.html import Templates, load_shared_macros, read_stylesheet
from groundboard_dashboard import view

FIELD_LABELS = {
    "--map": "My columns have other names",
    "--allow-missing": "Leave cases without an answer unscored",
    "--metrics": "Metrics",
    "--variant": "Variant",
    "--sdk-version": "SDK version",
    "--deployment": "Judge's deployment",
    "--mode": "Groundedness was judged",
    "groundboard import": "Results from another tool",
}
"""The form label of each command line option that the core's messages name."""


def read_asset(file: str) -> str:
    return files("groundboard_dashboard").joinpath("assets", file).read_text(encoding="utf-8")


LOGO = read_asset("logo.svg")
_STYLE = f"<style>{read_stylesheet()}{read_asset('dashboard.css')}</style>"
_SCRIPT = f"<script>{read_asset('focus.js')}</script>"
_COMPONENTS = {
    "links": ('<div class="gb-page gb-stack"></div>', read_asset("links.js")),
    "claims": ('<div class="gb-page"></div>', read_asset("claims.js")),
}
"""The root element and the script of each component that reports link clicks, by name."""
_templates = Templates("groundboard_dashboard")


def inject_assets() -> DeltaGenerator:
    """Inject the stylesheet and the script, and return a hidden container."""
    st.html(_STYLE)
    hidden = st.container(key="hidden")
    hidden.html(_SCRIPT, unsafe_allow_javascript=True)
    return hidden


def load_macros(name: str) -> Any:
    return _templates.load_macros(f"{name}.html")


def format_error(error: GroundboardError) -> str:
    return error.format_for_form(FIELD_LABELS)


def render_html(*content: str, classes: str = "") -> None:
    """Render `content`, escaping anything that is not `Markup`."""
    page = Markup('<div class="gb-page {}">{}</div>').format(classes, Markup().join(content))
    # Streamlit dedents its input, which would alter user text, so newlines are sent as entities.
    st.html(str(page).replace("\n", "&#10;"), width="stretch")


def render_linked_html(*content: str, key: str) -> None:
    """Render `content` so that its `view.build_current_url` links rerun only the enclosing fragment."""
    render_component("links", Markup().join(content), key=key)


def render_component(name: str, content: Markup, *, key: str) -> None:
    root, script = _COMPONENTS[name]
    component = st.components.v2.component(f"groundboard_{name}", html=root, js=script, isolate_styles=False)

    def follow_link() -> None:
        if isinstance(link := st.session_state[key].get("link"), str):
            view.open_link(link)

    component(key=key, data=str(content), on_link_change=follow_link)


def render_caption(text: str) -> None:
    render_html(Markup('<p class="gb-muted">{}</p>').format(text))


def render_notice(title: str, *paragraphs: str, tone: str = "plain") -> None:
    render_html(load_shared_macros().render_callout(tone, title, paragraphs))


def render_page_error(error: GroundboardError) -> None:
    render_notice("This page cannot be shown", str(error), tone="bad")


def render_heading(title: str) -> None:
    st.subheader(title, anchor=False)


def create_control_row() -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment="bottom")


def create_detail_pane() -> DeltaGenerator:
    """Return the container for the selected row. Links and shortcuts scroll its top into view."""
    return st.container(key="detail")


def create_panes() -> tuple[DeltaGenerator, DeltaGenerator]:
    """Return a side pane and the detail pane. On a narrow screen the detail pane comes first."""
    aside, main = st.columns([1, 2], gap="medium")
    with main:
        return aside, create_detail_pane()


def render_header(title: str) -> DeltaGenerator:
    """Render `title`, and return its row so that selectors can be added beside it."""
    row = create_control_row()
    row.title(title, anchor=False, width="stretch")
    return row
