"""Stores that several dashboard tests share, through `load_seed`."""

from pathlib import Path

from groundboard import Groundboard
from tests.support.suites import write_scripted_suite

VIEWER = "viewer@elsewhere.test"


def build_team_store():
    """Score `baseline`, in which c000 to c003 of 8 cases fail. Everyone at team.test is an editor."""
    Path("groundboard.toml").write_text(f'[access]\neditors = ["*@team.test"]\nviewers = ["{VIEWER}"]\n')
    Groundboard().score(write_scripted_suite("suite", references=False, baseline=[2] * 4 + [5] * 4))


def build_comparison_store():
    """Score `before` and `after`, between which 13 of 20 rows move."""
    incomplete = {"groundedness": 5, "completeness": 2}
    after = [5] * 10 + [3, 3, 1, incomplete] + [5] * 6
    Groundboard().score(write_scripted_suite("suite", before=[2] * 12 + [5] * 8, after=after))
