"""The Judge page's trial of other deployments."""

import pytest

from groundboard import Groundboard
from tests.support.suites import write_scripted_suite
from tests.support.tabs import Tab


@pytest.mark.slow
def test_trial_deployment_is_compared_with_the_current_judge(fake_judge):
    project = Groundboard()
    project.score(write_scripted_suite("suite", app=[2] * 8 + [5] * 8), metrics=["groundedness"])
    audit = project.audit("app")
    for row in range(16):
        audit.record_verdict(row, "ungrounded" if row < 8 else "grounded", author="test")
    fake_judge.reset()
    fake_judge.script = lambda call: 5
    tab = Tab("judge").enter_text("Deployment", "lenient").click("Try as judge")
    assert fake_judge.requests == []
    tab.click("Start").wait_for_text("judge agrees best with people")
    assert {call.deployment for call in fake_judge.calls} == {"lenient"}
    assert len(Groundboard().select_suite().setups) == 1
