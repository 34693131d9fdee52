"""Time the dashboard in Chromium at a million answers, against a minimal Streamlit page."""

import re
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.speed.harness import (
    GROUNDBOARD,
    BenchmarkResult,
    build_isolated_environment,
    compute_medians,
    run_fake_judge,
    run_in_background,
    time_process,
)
from benchmarks.speed.stores import LARGE_CASE_COUNT, get_scored_store
from benchmarks.speed.suites import CATEGORY_COUNT, write_suite
from tests.support.browser import find_free_port, launch_chromium, wait_for_server

LOAD_COUNT, CLICK_COUNT = 3, 8
TIMEOUT_MS = 120_000

_REFERENCE_APP = """
import altair as alt, pandas as pd, streamlit as st
st.session_state.clicks = st.session_state.get("clicks", 0) + st.button("Next", shortcut="J")
st.metric("Clicks", st.session_state.clicks)
rows = pd.DataFrame({"x": range(20), "y": range(20)})
st.altair_chart(alt.Chart(rows).mark_bar().encode(x="x", y="y"))
st.dataframe(rows)
"""
_STREAMLIT_FLAGS = (
    "--server.address=127.0.0.1",
    "--browser.gatherUsageStats=false",
    "--server.fileWatcherType=none",
)
_CHART = '[data-testid="stVegaLiteChart"] :is(svg, canvas).marks'
_ROW, _LIST, _METRIC = ".gb-id", ".gb-list", '[data-testid="stMetricValue"]'
# By page: its path, and the selector and match index of the element that renders last.
_PAGES = {
    "Scoreboard": ("", _CHART, 2),
    "Moved rows": ("moved", ".gb-item", 0),
    "Rows": ("rows", ".gb-item", 0),
    "Slices": ("?by=category", ".gb-slices", 0),
    "One slice": ("moved?where=category%3Dtopic-3", ".gb-item", 0),
    "Grid of cases": ("rows?of=cases", '[aria-label="Cases by variants"]', 0),
    "Case": ("case?row=case-77", ".gb-id", 0),
    "Triage": ("triage", '[aria-label="Failure patterns"]', 0),
    "Judge": ("judge", ".gb-table", 0),
    "Quality": ("quality", ".gb-bars", 0),
    "Versions": ("versions", '[aria-label="Revisions"]', 0),
    "Add data": ("add", '[data-testid="stExpander"]', 0),
    "Manage": ("manage", _CHART, 2),
}
_IS_VISIBLE_SCRIPT = "([selector, match]) => document.querySelectorAll(selector)[match]?.checkVisibility()"
_HAS_CHANGED_SCRIPT = "([selector, old]) => (document.querySelector(selector)?.textContent ?? old) !== old"


@contextmanager
def _run_server(work_directory: Path, *command):
    port = find_free_port()
    variables = {"STREAMLIT_SERVER_HEADLESS": "true", "STREAMLIT_SERVER_PORT": str(port)}
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with run_in_background(
        *command, cwd=work_directory, env=build_isolated_environment() | variables, **redirects
    ) as process:
        yield wait_for_server(process, port), process


def _open_page(browser, url: str, selector: str, match_index: int = 0):
    """Open `url` in a new profile with an empty cache. Return the page and its load time in seconds."""
    page = browser.new_page(viewport={"width": 1440, "height": 1000})
    page.set_default_timeout(TIMEOUT_MS)
    started = time.perf_counter()
    page.goto(url)
    # This polls on every frame. A locator backs off, which would add up to half a second to a load.
    page.wait_for_function(_IS_VISIBLE_SCRIPT, arg=[selector, match_index])
    return page, time.perf_counter() - started


def _time_load(browser, url: str, selector: str, match_index: int = 0) -> float:
    page, seconds = _open_page(browser, url, selector, match_index)
    page.close()
    return seconds


def _time_action(page, watched_selector: str, prepare, iteration: int) -> float:
    perform_action = prepare(page, iteration)
    page.wait_for_timeout(700)
    previous_text = page.locator(watched_selector).first.text_content()
    started = time.perf_counter()
    perform_action()
    page.wait_for_function(_HAS_CHANGED_SCRIPT, arg=[watched_selector, previous_text])
    return time.perf_counter() - started


def _build_key_action(key: str):
    return lambda page, _: partial(page.keyboard.press, key)


def _prepare_cell_click(page, iteration: int):
    return partial(
        page.locator("a.gb-cell").nth(iteration + 1).element_handle().evaluate, "cell => cell.click()"
    )


def _build_input_action(role: str, field: str, text: str):
    def prepare(page, iteration: int):
        page.get_by_role(role, name=field).fill(
            text.format(number=iteration + 1, category=(iteration + 2) % CATEGORY_COUNT)
        )
        return _build_key_action("Enter")(page, iteration)

    return prepare


def _measure_loads(browser, url: str, reference_url: str, names=tuple(_PAGES)):
    _time_load(browser, reference_url, _CHART)
    for name in names:
        path, *last_element = _PAGES[name]
        first_load_seconds = _time_load(browser, f"{url}/{path}", *last_element)
        seconds, reference_seconds = compute_medians(
            (_time_load(browser, f"{url}/{path}", *last_element), _time_load(browser, reference_url, _CHART))
            for _ in range(LOAD_COUNT)
        )
        measured = (
            f"{seconds:.2f} s against {reference_seconds:.2f} s: {seconds / reference_seconds:.1f} times "
            f"(first {first_load_seconds:.1f} s)"
        )
        yield BenchmarkResult(f"Load {name}", measured, "1.5 times", seconds <= 1.5 * reference_seconds)


def _measure_actions(
    browser, url: str, reference_urls: list[str], variants: list[str], title_suffix: str = ""
):
    """Time each interaction. Pass unused `variants`, so that the server has not cached their rows."""
    first_variant, second_variant = variants
    filter_category, search_rows = (
        _build_input_action("combobox", "Category", "topic-{category}"),
        _build_input_action("searchbox", "Search", "ticket {number}7"),
    )
    for name, path, watched_selector, prepare in (
        ("Next row", f"moved?candidate={first_variant}", _ROW, _build_key_action("j")),
        ("A cell of the matrix", f"moved?candidate={second_variant}", _LIST, _prepare_cell_click),
        ("A category", f"moved?candidate={second_variant}", _LIST, filter_category),
        ("A label", f"triage?variant={first_variant}", _ROW, _build_key_action("1")),
        ("A search", f"moved?candidate={first_variant}", _LIST, search_rows),
    ):
        dashboard_page = _open_page(browser, f"{url}/{path}", watched_selector)[0]
        reference_pages = [_open_page(browser, reference_url, _METRIC)[0] for reference_url in reference_urls]
        timings = [
            (
                _time_action(dashboard_page, watched_selector, prepare, iteration),
                *(_time_action(page, _METRIC, _build_key_action("j"), iteration) for page in reference_pages),
            )
            for iteration in range(CLICK_COUNT)
        ]
        # Use the mean: a garbage collection doubles a reference click's time, so the median is unstable.
        seconds, reference_seconds, tuned_seconds = map(statistics.mean, zip(*timings, strict=True))
        for page in (dashboard_page, *reference_pages):
            page.close()
        measured = (
            f"{seconds * 1000:.0f} ms against {reference_seconds * 1000:.0f} ms: "
            f"{seconds / reference_seconds:.1f} times "
            f"(tuned: {seconds / tuned_seconds:.1f})"
        )
        yield BenchmarkResult(name + title_suffix, measured, "2 times", seconds <= 2 * reference_seconds)


@contextmanager
def _score_in_background(work_directory: Path, store: Path):
    """Score an eleventh variant into the same suite, against a judge with a latency of one second."""
    suite = write_suite(work_directory / "eleventh", LARGE_CASE_COUNT, first_variant=10)
    command = ("score", suite, "--suite", f"screened-{LARGE_CASE_COUNT}", "--db", store, "--concurrency", 100)
    with run_fake_judge("--latency", 1) as judge:
        environment = build_isolated_environment() | judge.environment
        with run_in_background(
            *GROUNDBOARD,
            *command,
            cwd=work_directory,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            while not judge.pop_counts()["answered"] and process.poll() is None:
                time.sleep(1)
            yield
            if process.poll() is not None:
                raise RuntimeError("The scoring command ended before the measurements did.")


def _read_peak_megabytes(process) -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@contextmanager
def _run_servers(work_directory: Path, store: Path):
    """Yield a browser, the dashboard's URL and process, and the default and tuned reference pages' URLs."""
    (work_directory / "reference_app.py").write_text(_REFERENCE_APP)
    streamlit = (sys.executable, "-m", "streamlit", "run", "reference_app.py", *_STREAMLIT_FLAGS)
    with (
        sync_playwright() as playwright,
        _run_server(work_directory, *streamlit) as (reference_url, _),
        _run_server(work_directory, *streamlit, "--runner.postScriptGC=false") as (tuned_url, _),
        _run_server(work_directory, *GROUNDBOARD, "serve", "--db", store) as (url, server),
    ):
        yield launch_chromium(playwright), url, server, [reference_url, tuned_url]


def measure_dashboard(work_directory: Path):
    store = Path(
        shutil.copy(get_scored_store(work_directory, LARGE_CASE_COUNT)[0], work_directory / "browsed.duckdb")
    )
    with _run_servers(work_directory, store) as (browser, url, server, reference_urls):
        yield from _measure_loads(browser, url, reference_urls[0])
        yield from _measure_actions(browser, url, reference_urls, ["v2", "v3"])
        with _score_in_background(work_directory, store):
            yield from _measure_actions(
                browser, url, reference_urls, ["v4", "v5"], ", while a command scores"
            )
        peak = _read_peak_megabytes(server)
        yield BenchmarkResult("Memory of the server", f"{peak:,.0f} MB", "1,000 MB", peak < 1000)
    store.unlink()


def measure_sampled_dashboard(work_directory: Path):
    """Measure the dashboard at 2,000 cases, 10 samples and 5 variants."""
    suite, store = (
        write_suite(work_directory / "sampled", 2_000, 5, sample_count=10),
        work_directory / "sampled.duckdb",
    )
    time_process(*GROUNDBOARD, "score", suite, "--judge", "offline", "--db", store, cwd=work_directory)
    with _run_servers(work_directory, store) as (browser, url, _, reference_urls):
        yield from _measure_loads(
            browser, url, reference_urls[0], ("Scoreboard", "Moved rows", "Rows", "Triage")
        )
        yield from _measure_actions(browser, url, reference_urls, ["v2", "v3"], ", with samples")
