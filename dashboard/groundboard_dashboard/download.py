"""Downloads over the user's authenticated session.

Streamlit's download button serves its file at a URL that requires no sign-in.
"""

import base64
from collections.abc import Callable
from uuid import uuid4

import streamlit as st

from groundboard_dashboard import ui

MAX_MEGABYTES = 100


def render_download_button(label: str, file_name: str, build_content: Callable[[], bytes]) -> None:
    """Render a button that downloads the result of `build_content`. `label` is Markdown."""
    if not st.button(label, key=f"download:{label}:{file_name}"):
        return
    with st.spinner("Writing the file…"):
        content = build_content()
    if len(content) > MAX_MEGABYTES * 1024**2:
        ui.render_notice(
            f"The file is over {MAX_MEGABYTES} MB", "Write it with the command line instead.", tone="bad"
        )
        return
    component = st.components.v2.component("groundboard_download", js=ui.read_asset("download.js"))
    component(
        data={"id": uuid4().hex, "name": file_name, "content": base64.b64encode(content).decode()}, width=1
    )
