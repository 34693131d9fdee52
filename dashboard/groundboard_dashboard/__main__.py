"""Streamlit's command line, as `groundboard serve` starts it."""

import threading

from streamlit import net_util
from streamlit.web.cli import main

from groundboard.api import BackgroundSync
from groundboard_dashboard.workspace import get_project, warm_cache

# On a wildcard address, and for any unexpected Origin, Streamlit requests this machine's IP address from the
# internet. The only setting that disables this also accepts every Origin.
vars(net_util).update(get_external_ip=lambda: None, get_internal_ip=lambda: None)

if __name__ == "__main__":
    background_sync = BackgroundSync(get_project)
    background_sync.start()
    threading.Thread(target=warm_cache, daemon=True).start()
    try:
        main(prog_name="streamlit")
    finally:
        background_sync.stop()
