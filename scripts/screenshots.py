"""Regenerate the README's screenshots from the demo and the example: `python -m scripts.screenshots`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.support.browser import find_free_port, launch_chromium, wait_for_server
from tests.support.row_pages import wait_for_page

CHECKOUT = Path(__file__).resolve().parents[1]
IMAGE_DIRECTORY = CHECKOUT / "docs" / "images"
WIDTH = 1280
GROUNDBOARD = (sys.executable, "-m", "groundboard")
# File name, page title, URL path, number of charts to wait for, and height.
SCREENSHOTS = [
    ("scoreboard.png", "Scoreboard", "", 3, 1510),
    ("moved-rows.png", "Moved rows", "moved?baseline=baseline&candidate=strict-prompt", 0, 1040),
    ("sampled-row.png", "Moved rows", "moved?suite=support&baseline=baseline&candidate=careful", 0, 1140),
]


def main() -> None:
    port = find_free_port()
    # A relative store path keeps the temporary directory out of the commands that the pages show.
    store_flags = ("--db", "demo.duckdb")
    environment = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    with TemporaryDirectory() as directory:
        process_options = {"cwd": directory, "env": environment, "stdout": subprocess.DEVNULL}
        shutil.copytree(CHECKOUT / "examples" / "support", Path(directory) / "support")
        for step in (("ask", "support", "--samples", "5"), ("score", "support", "--judge", "offline")):
            subprocess.run([*GROUNDBOARD, *step, *store_flags], check=True, **process_options)
        with subprocess.Popen(
            [*GROUNDBOARD, "demo", *store_flags, "--port", str(port)], **process_options
        ) as server:
            try:
                _capture_screenshots(wait_for_server(server, port))
            finally:
                server.terminate()


def _capture_screenshots(url: str) -> None:
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for file_name, title, path, chart_count, height in SCREENSHOTS:
            page = browser.new_page(viewport={"width": WIDTH, "height": height}, color_scheme="light")
            page.goto(f"{url}/{path}")
            page.wait_for_function(f"document.querySelectorAll('svg.marks').length === {chart_count}")
            wait_for_page(page, title)
            page.screenshot(path=IMAGE_DIRECTORY / file_name, animations="disabled")


if __name__ == "__main__":
    main()
