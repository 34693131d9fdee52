"""Private Streamlit names that the dashboard depends on."""

import inspect
import re
from importlib.resources import files
from pathlib import Path

import streamlit
from streamlit import net_util
from streamlit.web.cli import main
from streamlit.web.server import server_util


def test_assets_reference_only_names_in_the_streamlit_frontend():
    asset_text = "".join(asset.read_text() for asset in (files("groundboard_dashboard") / "assets").iterdir())
    referenced_names = set(re.findall(r"\bst[A-Z]\w+", asset_text))
    scripts = (Path(streamlit.__file__).parent / "static").rglob("*.js")
    streamlit_names = {
        name.decode() for script in scripts for name in re.findall(rb"st[A-Z]\w+", script.read_bytes())
    }
    assert referenced_names and referenced_names <= streamlit_names


def test_streamlit_resolves_ip_addresses_only_through_the_patched_functions():
    assert "run" in main.commands
    source = inspect.getsource(server_util)
    for name in ("get_external_ip", "get_internal_ip"):
        assert callable(vars(net_util)[name]) and f"net_util.{name}" in source
    assert set(re.findall(r"net_util\.(\w+)", source)) == {"get_external_ip", "get_internal_ip"}
