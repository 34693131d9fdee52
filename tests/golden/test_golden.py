"""The code under test behaves as the released commit did. observer.py says how the snapshots were made.

A removed key or a changed value fails, and an added key passes.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.golden.observer import SNAPSHOT_MODULES
from tests.golden.snapshots import collect_key_types, find_differences, remove_prose
from tests.support.parametrization import mark_slow

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
EXPECTED_DIRECTORY = Path(__file__).resolve().with_name("expected")
# Snapshots that share one run of commands are one test, so that two xdist workers never both make that run.
SHARED_RUNS = [
    ("hashes", "prompts", "scenario_json_keys"),
    ("store_contents", "store_json_keys", "written_files"),
]
SNAPSHOT_GROUPS = SHARED_RUNS + [
    (name,) for name in SNAPSHOT_MODULES if not any(name in group for group in SHARED_RUNS)
]
SLOW_SNAPSHOTS = ("demo_json_keys", "merge", "pages", "rescoring")


@pytest.fixture(scope="session")
def observe_snapshot():
    """Observe in one subprocess, because a process caches the SDK's version, which the observer replaces."""
    command = [sys.executable, "-m", "tests.golden.observer"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, text=True, **pipes) as process:

        def request_snapshot(name):
            print(name, file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, f"The observer process exited with code {process.wait()}."
            reply = json.loads(line)
            if "traceback" in reply:
                pytest.fail(reply["traceback"], pytrace=False)
            return reply["snapshot"]

        yield request_snapshot


def read_expected(name):
    return json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "names",
    [mark_slow(names) if names[0] in SLOW_SNAPSHOTS else pytest.param(names) for names in SNAPSHOT_GROUPS],
    ids="+".join,
)
def test_snapshots_match_the_release(names, observe_snapshot):
    lines = []
    for name in names:
        if differences := list(find_differences(read_expected(name), observe_snapshot(name))):
            lines += [f"{len(differences)} differences from expected/{name}.json:", *differences[:30]]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


def test_expected_snapshots_require_no_paid_call_and_no_lost_row():
    assert set(read_expected("rescoring")["request_counts"].values()) == {0}
    for name in ("sync", "merge"):
        assert read_expected(name)["missing_row_count"] == 0
        assert read_expected(name)["export_equals_original"]


def test_expected_snapshots_require_every_query_key_to_have_an_effect():
    pages = read_expected("pages")
    assert not pages["unknown key has an effect"]
    assert all(probe.get("has_effect", True) for probe in pages["queries"].values())


@pytest.mark.parametrize(
    ("observed", "differences"),
    [
        ({"a": [1, 0.5], "b": 2}, []),
        ({"b": [1, 0.5]}, ["removed /a (new keys beside it: b)"]),
        ({"a": [True, 0.5]}, ["changed /a/0: expected 1, observed True"]),
        ({"a": [1, 0.6]}, ["changed /a/1: expected 0.5, observed 0.6"]),
        ({"a": [1]}, ["changed /a: expected [1, 0.5], observed [1]"]),
    ],
)
def test_only_removals_and_changes_are_differences(observed, differences):
    assert list(find_differences({"a": [1, 0.5]}, observed)) == differences


def test_snapshots_keep_data_and_drop_prose():
    output = {"summary": "It holds.", "verdict": "holds", "query": "Why?", "when": "2020-01-01T00:00:00Z"}
    assert remove_prose(output) == {"verdict": "holds", "query": "Why?"}
    assert collect_key_types({"a": [{"b": None}, {"b": 1}]}) == {
        "a": "array",
        "a[]": "object",
        "a[].b": "number",
    }
