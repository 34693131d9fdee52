"""A view has the same content in every output format."""

from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from groundboard import Groundboard
from groundboard.views.rows import render_row
from tests.support.cli import run_cli
from tests.support.injection_suite import NAME, score_injection_suite
from tests.support.suites import build_answer, build_cases, write_scripted_suite, write_suite

pytestmark = pytest.mark.usefixtures("fake_judge", "empty_store")


def parse_html(html):
    return BeautifulSoup(html, "html.parser")


def render_all_formats(baseline, candidate):
    """Return the text of `compare`, `gate`, the gate's Markdown and both reports, keyed by format."""
    outputs = {
        "compare": run_cli("compare", baseline, candidate, expect=0).stdout,
        "gate": run_cli("gate", baseline, candidate, "--markdown", "gate.md").stdout,
    }
    for file in ("report.md", "report.html"):
        run_cli("report", baseline, candidate, "--out", file, expect=0)
    for file in ("gate.md", "report.md", "report.html"):
        text = Path(file).read_text(encoding="utf-8")
        outputs[file] = parse_html(
            MarkdownIt().enable("table").render(text) if file.endswith("md") else text
        ).text
    return {name: " ".join(text.replace("\u2060", "").split()) for name, text in outputs.items()}


@pytest.mark.slow
def test_samples_latency_and_next_step_appear_in_every_format():
    def build_samples(case_index, *scores):
        return [
            {
                "response": build_answer(case_index, score, text=f"Try {index}."),
                "latency": index + 1,
                "cost": 0.00002,
            }
            for index, score in enumerate(scores)
        ]

    baseline = [build_samples(0, 2, 2, 2), build_samples(1, 5, 5, 5), build_samples(2, 5, 5, 5)]
    candidate = [build_samples(0, 5, 5, 5), build_samples(1, 5, 2, 5), build_samples(2, 5, 5, 5)]
    run_cli("score", write_suite("suite", build_cases(3), a=baseline, b=candidate), expect=0)
    result = run_cli("compare", "a", "b", "--json", expect=0).json
    performance = [result["candidate"][key] for key in ("answers", "latency_median", "latency_p95", "cost")]
    assert performance == [9, 2, 3, pytest.approx(0.00002)]
    assert "Of the uncertainty" in result["way_on"]
    outputs = render_all_formats("a", "b")
    regressed_text, fixed_text = (
        "ungrounded 0/3 → 1/3",
        "ungrounded 3/3 → 0/3",
    )
    for name, text in outputs.items():
        for expected_text in (result["summary"], result["way_on"], "Median latency", "2 s", "0.00002 USD"):
            assert expected_text in text, name
        # The gate lists regressed rows first. The other formats list the largest change first.
        assert (text.index(regressed_text) < text.index(fixed_text)) == name.startswith("gate")
    assert "▼ 22.2 pts" in outputs["report.html"]
    assert [outputs[file].count("4 other samples") for file in ("report.md", "report.html")] == [2, 2]


@pytest.mark.slow
def test_single_sample_output_does_not_mention_samples():
    run_cli("score", write_scripted_suite("suite", a=[2] * 12 + [5] * 68, b=[5] * 80), expect=0)
    for name, text in render_all_formats("a", "b").items():
        assert "12 fewer ungrounded answers" in text, name
        assert "How long is the warranty on model 0?" in text, name
        assert "sample" not in text.lower() and "latency" not in text, name


@pytest.mark.slow
def test_notebook_html_shows_the_verdict_with_escaped_text():
    score_injection_suite()
    gate = Groundboard().gate("before", NAME)
    for html in (gate.comparison._repr_html_(), gate._repr_html_()):
        document = parse_html(html)
        assert gate.comparison.verdict.summary in document.text and f"{NAME} against before" in document.text
        assert document.style and not document.select("script, img, a")
    assert gate.headline in document.h2.text


def test_verdict_criterion_has_an_id_in_json_and_a_short_detail_in_text():
    run_cli("score", write_scripted_suite("suite", a=[5, 5], b=[5, 2]), expect=0)
    result = run_cli("gate", "a", "b", "--json").json
    (criterion,) = (criterion for criterion in result["criteria"] if criterion["id"] == "verdict")
    assert f"{criterion['name']} ({result['verdict']})" in run_cli("gate", "a", "b").stdout


def render_single_row(query, response="Yes."):
    write_suite("suite", build_cases(1, query=query, context="One.\r\nTwo."), a=[response])
    run_cli("score", "suite", "--judge", "offline", expect=0)
    suite = Groundboard().select_suite()
    return render_row(suite.load_row_details(suite.load_variant("a"), [0]))


def test_conversation_is_rendered_as_turns_ending_with_the_query():
    document = parse_html(
        render_single_row("User: A?\nAssistant: B.\nUser: C?\nAssistant: D.\nStill D.\nUser: E?")
    )
    assert [element.text for element in document.select(".gb-turns details [dir]")] == ["A?", "B."]
    assert [element.text for element in document.select(".gb-turns > .gb-turn [dir]")] == [
        "C?",
        "D.\nStill D.",
    ]
    assert document.select_one(".gb-query").text == "E?"


def test_windows_line_endings_are_one_line_break():
    html = render_single_row("Which?\r\nSay.", "One.\r\nGiraffes <juggle>.")
    assert "\r" not in html
    texts = [element.text for element in parse_html(html).select(".gb-text")]
    assert texts[:3] == ["Which?\nSay.", "One.\nGiraffes <juggle>.", "One.\nTwo."]
