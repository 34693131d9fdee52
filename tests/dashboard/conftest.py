import pytest
import streamlit as st
from streamlit import config
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.runtime.scriptrunner.script_cache import ScriptCache

from groundboard_dashboard import workspace

_SCRIPT_CACHE = ScriptCache()


@pytest.fixture(autouse=True)
def fresh_server(monkeypatch):
    """Report a loopback server address, and clear the store and runs cached by previous tests."""
    workspace.open_project.cache_clear()
    st.cache_resource.clear()
    monkeypatch.setattr(st, "get_option", {"server.address": "127.0.0.1"}.get)


@pytest.fixture(autouse=True)
def disable_app_test_overhead(monkeypatch):
    """By default AppTest scans all packages for components, and recompiles and collects garbage per run."""
    monkeypatch.setattr(BidiComponentManager, "discover_and_register_components", lambda *_, **__: None)
    for module in ("app_test", "local_script_runner"):
        monkeypatch.setattr(f"streamlit.testing.v1.{module}.ScriptCache", lambda: _SCRIPT_CACHE)
    config.set_option("runner.postScriptGC", False)
