"""Small stores for the end-to-end tests of the gate. Pass the functions to `load_seed`."""

from pathlib import Path

from groundboard import Groundboard
from tests.support.suites import REFUSAL, write_scripted_suite

WIDE_MARGINS = "[margins]\nungrounded = 0.45\nnon_answers = 0.45\ncompleteness = 2\n"
"""Settings under which 8 unchanged cases pass the gate. With the default margins it takes about 80."""


def widen_margins(extra_settings=""):
    Path("groundboard.toml").write_text(WIDE_MARGINS + extra_settings, encoding="utf-8")


def seed_regression():
    """Score 8 cases that are all grounded in `a` and all ungrounded in `b`."""
    widen_margins()
    Groundboard().score(write_scripted_suite("suite", references=False, a=[5] * 8, b=[2] * 8))


def seed_verdicts():
    """Score `baseline`, in which 8 of 16 cases are ungrounded, and variants with different verdicts."""
    widen_margins()
    variants = {
        "baseline": [2] * 8 + [5] * 8,
        "fixed": [5] * 16,
        "declines": [3] * 8 + [5] * 8,
        "one-flip": [5] + [2] * 7 + [5] * 8,
        "only-refuses": [2] * 8 + [REFUSAL] * 8,
    }
    Groundboard().score(write_scripted_suite("suite", references=False, **variants))
