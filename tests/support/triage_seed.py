"""The seed that the tests of `triage` and `agreement` share. Pass it to `load_seed`."""

from groundboard import Groundboard
from tests.support.suites import write_scripted_suite


def score_triage_suite():
    suite = write_scripted_suite(
        "suite",
        references=False,
        v=[2, 2, 5, 5],
        w=[1, 1, 5, 5],
        formula=[{"groundedness": 2, "text": "=cmd|' /c calc'!A1 café"}, 3, 5, 5],
        passing=[5, 5, 5, 5],
        failing=[2, 2, 2, 3],
    )
    Groundboard().score(suite)
