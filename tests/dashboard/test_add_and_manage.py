"""The Add data and Manage pages."""

import tempfile
from pathlib import Path

import pytest

from groundboard import Groundboard
from tests.support.fake_judge import FakeJudge
from tests.support.suites import build_answer, build_cases, write_scripted_suite, write_suite
from tests.support.tabs import Tab


def test_upload_is_previewed_priced_and_scored(fake_judge):
    cases = build_cases(3)
    cases[0]["context"] = []
    directory = write_suite("suite", cases, baseline=[build_answer(index) for index in range(3)])
    tab = Tab("add").upload(*directory.iterdir())
    planned_call_count = Groundboard().plan(directory).plan.calls
    assert "Nothing retrieved With reference Unanswerable Categories baseline 3 3 1 3 0 2" in tab.text
    assert f"Judge calls {planned_call_count}" in tab.text and "no price is set" in tab.text
    Path("groundboard.toml").write_text("budget = 9\n[prices.judge]\ninput = 2.5\noutput = 10\n")
    assert "estimated; stops at 9.00" in tab.rerun().text
    assert not fake_judge.requests
    tab.click("Start scoring").wait_for_text("Finished: score of baseline")
    assert len(fake_judge.calls) == planned_call_count
    assert "baseline, the baseline, exists" in tab.text
    assert "One variant so far" in tab.follow_link("Open the scoreboard").text


@pytest.mark.slow
def test_preview_warns_of_an_archived_name_and_of_unrelated_cases(fake_judge):
    project = Groundboard(suite="uploads")
    project.score(write_scripted_suite("suite", baseline=[5], old=[2]))
    project.archive("old")
    directory = write_suite("other", [build_cases(2)[1]], old=[build_answer(1)])
    text = Tab("add").upload(*directory.iterdir()).text
    assert "old is archived" in text and "no case in common" in text


@pytest.mark.slow
def test_upload_error_names_the_form_field_that_fixes_it():
    Path("excel.csv").write_bytes("id,query,context,said\n1,Où?,Le café.,Le café.\n".encode("cp1252"))
    tab = Tab("add").upload(Path("excel.csv"))
    assert "name it as the column for response, under “My columns have other names”" in tab.text
    assert tempfile.gettempdir() not in tab.text
    assert "response ← said" in tab.enter_text("Column for `response`", "said").text
    tab.click("Start scoring").wait_for_text("Finished: score of excel")

    Path("verdicts.csv").write_text("id,verdict\n1,ungrounded\n")
    Tab("add?kind=labels").upload(Path("verdicts.csv")).select_option("Variant", "excel").click(
        "Import labels"
    )
    assert Groundboard().agreement().confusion.false_passes == 1


@pytest.mark.slow
def test_results_are_imported_and_the_form_keeps_its_values(shared_data):
    tab = Tab("add?kind=results").upload(shared_data / "results/ragchat_baseline.jsonl")
    tab.enter_text("Suite", "theirs").enter_text("SDK version", "legacy")
    assert "ragchat_baseline holds this file" in tab.click(tab.app.button[0].label).text
    tab.app.file_uploader[0].clear()
    tab.rerun().upload(shared_data / "results/searchdemo_gpt5.jsonl")
    assert [tab.get_widget("text_input", label).value for label in ("Suite", "SDK version")] == [
        "theirs",
        "legacy",
    ]


@pytest.mark.slow
def test_rescoring_to_match_uses_only_the_servers_judge(fake_judge):
    write_scripted_suite("suite", before=[2, 5, 5], after=[5, 5, 2], later=[4, 4, 4])
    with FakeJudge(key=None, served_model="another-model") as other_judge:
        Groundboard().score("suite", ["before", "after"], endpoint=other_judge.url)
        Groundboard().score("suite", ["later"])
        other_judge.reset()
        tab = Tab().click("Rescore to match").click("Start").wait_for_text("Finished: rescore")
        assert "data-warning" not in tab.html and other_judge.requests == []


@pytest.mark.slow
def test_rejected_key_stops_the_run_and_is_not_displayed(fake_judge):
    key, fake_judge.key = fake_judge.key, "another"
    tab = Tab("add").upload(*write_scripted_suite("suite", before=[2]).iterdir())
    assert "401" in tab.click("Start scoring").wait_for_text("Stopped: score of before").text
    assert key not in tab.html


@pytest.mark.slow
def test_variant_edit_is_atomic(fake_judge):
    project = Groundboard()
    project.score(write_scripted_suite("suite", a=[2, 2], b=[5, 2], c=[4, 4]))
    tab = Tab("manage").follow_link("b")
    assert tab.app.dataframe[0].value["variants"].tolist() == ["a, b, c"]

    def save_variant(name):
        tab.get_widget("text_input", "Name").set_value(name)
        tab.get_widget("text_area", "Description").set_value("Cites")
        return tab.click("Save")

    assert "The action failed" in save_variant("a").text
    assert project.select_suite().entry.get_history("b").description == ""
    save_variant("引用").click("Make it the team's baseline")
    entry = project.select_suite().entry
    assert (entry.baseline, entry.get_history("引用").description) == ("引用", "Cites")
    assert "c archived" in tab.follow_link("c").click("Archive").text
    assert "archived" not in tab.click("Restore").text


@pytest.mark.slow
def test_settle_is_offered_only_where_the_servers_settings_name_the_assistant(fake_judge):
    directory = write_suite("suite", build_cases(10, references=False))
    (directory / "app.py").write_text(
        "import itertools\nturn = itertools.count()\n"
        "def answer_a(query):\n    return f'A {next(turn)} [groundedness=5]'\n"
        "def answer_b(query):\n    return f'B {next(turn)} [groundedness=5]'\n"
    )
    (directory / "variants.toml").write_text(
        '[a]\nfunction = "app.py:answer_a"\n[b]\nfunction = "app.py:answer_b"\n'
    )
    Groundboard().settle(directory, "a", "b", max_samples=1)
    assert "Settle" not in [button.label for button in Tab("moved").app.button]
    Path("groundboard.toml").write_text('[assistants]\nsuite = "suite"\n')
    tab = Tab("moved").click("Settle")
    assert "Further rounds" in tab.text
    # From here on `b` always fails, so that the run stops at an early interim analysis.
    fake_judge.script = lambda call: 2 if call.metric == "groundedness" and call.response[0] == "B" else None
    tab.click("Start").wait_for_text("Finished: settle")
    assert len(Groundboard().rows("b")) > 10
