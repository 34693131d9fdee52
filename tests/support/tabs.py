"""The dashboard without a browser: one `Tab` is one session of Streamlit's AppTest."""

import html
import json
import re
import time
from importlib.resources import files
from urllib.parse import parse_qsl

from streamlit.testing.v1 import AppTest

from groundboard_dashboard import runs

TIMEOUT_SECONDS = 60


class Tab:
    def __init__(self, url="", *, user=None):
        self.app = AppTest.from_file(
            files("groundboard_dashboard") / "app.py", default_timeout=TIMEOUT_SECONDS
        )
        if user:
            self.app.secrets["auth"] = {"redirect_uri": "http://127.0.0.1/oauth2callback"}
            self.app.user = {"is_logged_in": True, "email": user}
        self.open(url if url.partition("?")[0] else f"./{url}")

    def open(self, url):
        page, _, query = url.partition("?")
        if page:
            self.app.switch_page(f"screens/{page.strip('./') or 'scoreboard'}.py")
        self.app.query_params = dict(parse_qsl(query, keep_blank_values=True))
        return self.rerun()

    def rerun(self):
        self.app.run()
        assert not self.app.exception, self.app.exception[0].stack_trace
        return self

    @property
    def query_parameters(self):
        return dict(self.app.query_params)

    @property
    def html(self):
        component_data = (json.loads(component.proto.json) for component in self.app.get("bidi_component"))
        parts = [
            *(element.value for element in self.app.html),
            *(data for data in component_data if isinstance(data, str)),
        ]
        return "\n".join(part for part in parts if not part.startswith(("<style", "<script")))

    @property
    def text(self):
        return " ".join([_extract_text(self.html), *(element.value for element in self.app.text)])

    @property
    def row(self):
        return html.unescape(re.search(r'data-row="([^"]*)"', self.html)[1])

    def follow_link(self, link_text):
        """Open the first link whose text is `link_text`, or whose aria-label starts with it."""
        for attributes, content in re.findall(r"<a\s([^>]*)>(.*?)</a>", self.html, re.DOTALL):
            if _extract_text(content) == link_text or f'aria-label="{link_text}' in attributes:
                return self.open(html.unescape(re.search(r'href="([^"]*)"', attributes)[1]))
        raise AssertionError(f"No link has the text {link_text!r}. The page has: {self.text}")

    def follow_page_link(self, label):
        link = next(element.proto for element in self.app.page_link if element.value.startswith(label))
        return self.open(f"{link.page or './'}?{link.query_string}")

    def get_widget(self, kind, label):
        return next(widget for widget in getattr(self.app, kind) if widget.label == label)

    def click(self, label):
        self.get_widget("button", label).click()
        return self.rerun()

    def select_option(self, label, value):
        self.get_widget("selectbox", label).set_value(value)
        return self.rerun()

    def enter_text(self, label, text):
        self.get_widget("text_input", label).set_value(text)
        return self.rerun()

    def upload(self, *paths):
        for path in paths:
            self.app.file_uploader[0].upload(path.name, path.read_bytes())
        return self.rerun()

    def wait_for_text(self, expected_text):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while expected_text not in self.rerun().text:
            assert time.monotonic() < deadline, self.text
            _wait_for_runs(deadline)
        return self


def _wait_for_runs(deadline):
    """Block until background runs finish or `deadline` passes: rerunning the page would slow them down."""
    while True:
        time.sleep(0.02)
        if all(is_finished for _, is_finished in runs.get_run_states()) or time.monotonic() >= deadline:
            return


def _extract_text(markup):
    inline = re.sub(r"</?(a|bdi|span|strong|code|ins|del|mark)\b[^>]*>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())
