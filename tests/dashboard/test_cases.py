"""The case grid, the Case page, notes and decisions."""

import pytest

from groundboard import Groundboard
from groundboard.workflows.case_edits import load_case_changes
from tests.support.dashboard_seeds import VIEWER, build_team_store
from tests.support.suites import write_scripted_suite
from tests.support.tabs import Tab

EDITOR, OTHER_EDITOR = "editor@team.test", "other@team.test"


@pytest.fixture
def project(load_seed):
    load_seed(build_team_store)
    return Groundboard()


def submit_text(tab, input_label, text, button_label):
    tab.get_widget("text_input", input_label).set_value(text)
    return tab.click(button_label)


@pytest.mark.slow
def test_grid_sorts_filters_and_paginates(fake_judge):
    Groundboard().score(write_scripted_suite("suite", baseline=[5] * 25 + [2, 2], later=[5] * 26 + [[2, 1]]))
    tab = Tab("rows?of=cases")
    assert tab.text.index("c026") < tab.text.index("c025") < tab.text.index("c000")
    assert "c024" not in tab.text and "Cases 26 to 27 of 27" in tab.follow_link("Later cases →").text
    assert "c026" not in tab.follow_link("Case").text and "c000" not in tab.follow_link("Case").text
    text = Tab("rows?of=cases&cases=flipping&row=nonsense").text
    assert "c025" in text and "Cases 1 to 1 of 1" in text


@pytest.mark.slow
def test_note_shows_its_author_and_only_the_author_can_withdraw_it(project):
    tab = submit_text(Tab("rows?row=c001", user=EDITOR), "Note", "<b>Seen</b> live", "Add the note")
    assert f"<b>Seen</b> live {EDITOR}" in tab.text and "<b>" not in tab.html
    for user, can_write in ((OTHER_EDITOR, True), (VIEWER, False)):
        other_tab = Tab("rows?row=c001", user=user)
        labels = [button.label for button in other_tab.app.button]
        assert (
            "Seen" in other_tab.text and "Withdraw" not in labels and ("Add the note" in labels) == can_write
        )
    assert "Seen" not in tab.click("Withdraw").text


def test_bad_case_label_requires_a_reason(project):
    tab = Tab("triage?row=c001", user=EDITOR).click("Bad case")
    assert tab.row == "c001"
    tab.enter_text("Note", "Asks two things")
    assert [change[:3] for change in load_case_changes(project.select_suite())] == [
        ("c001", "retired", "Asks two things")
    ]
