"""Helpers for Chromium and Streamlit servers, restricted to loopback."""

import shutil
import socket
import time
import urllib.request
from contextlib import suppress

# Chromium's background services, and every request of a page, can reach loopback only.
_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_DISABLED_FEATURES = [
    # Each window would render its toolbar and address bar in an additional process.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIReloadButton", "WebUIToolbar"),
    *("WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIOmniboxPopup"),
    "SpareRendererForSitePerProcess",
    # Playwright's defaults: a second --disable-features flag replaces the first.
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding"),
    *("PreconnectToSearch", "ThirdPartyStoragePartitioning"),
]
# These nearly halve the CPU time of a first page load. Not for benchmarks: they disable V8's JIT compilers.
LOW_CPU_FLAGS = [
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    "--js-flags=--no-opt --no-maglev --no-sparkplug",
    "--kiosk",
]
_START_TIMEOUT_SECONDS = 120


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch_chromium(playwright, *extra_flags):
    return playwright.chromium.launch(executable_path=find_chromium(), args=[*_FLAGS, *extra_flags])


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_server(process, port):
    """Wait until the Streamlit server on `port` is healthy, and return its URL."""
    url, opener = f"http://127.0.0.1:{port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), opener.open(f"{url}/_stcore/health", timeout=_START_TIMEOUT_SECONDS):
            return url
        time.sleep(0.1)
    raise RuntimeError(f"The server on port {port} did not start (exit code: {process.poll()}).")
