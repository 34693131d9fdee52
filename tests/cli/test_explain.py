"""The `explain` command, which shows only claims and quotes that occur in the answer and context."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundboard import Groundboard
from groundboard.decision.claims import verify_claims
from groundboard.decision.row_details import RowDetail
from groundboard.views.claims import build_explained_answers
from groundboard.views.rows import RowPanel
from groundboard.workflows.explain import explain_answers
from tests.support.cli import run_cli
from tests.support.fake_judge import CONTENT_FILTER
from tests.support.suites import write_suite

REFUNDS = {"title": "Refunds", "content": "We’re quick. Refunds take 15 days.", "url": "help/refunds"}
SHIPPING = {"title": "<b>Shipping</b>", "content": "Shipping is free\nabove 1.50 euros."}
RETURNS = {"title": "Returns", "content": "Returns need a receipt."}
ANSWER = "**Refunds** take 5 days. Shipping is free. Gift wrap comes with every parcel."


def build_claim(text, verdict="supported", chunk=1, quote=""):
    return {"claim": text, "verdict": verdict, "chunk": chunk, "quote": quote}


def score_suite():
    baseline_rows = [
        {"response": ANSWER, "context": [REFUNDS, SHIPPING]},
        {"response": "", "context": [REFUNDS]},
    ]
    candidate_rows = [
        {"response": "Returns need a receipt.", "context": [REFUNDS, RETURNS]},
        {"response": "Yes, always."},
    ]
    cases = [{"id": "a", "query": "What are your terms?"}, {"id": "b", "query": "Are you open?"}]
    Groundboard().score(
        write_suite("suite", cases, before=baseline_rows, after=candidate_rows), judge="offline"
    )


@pytest.fixture
def scored_suite(load_seed):
    load_seed(score_suite)


def render_html(explanations, selected_claim=None):
    answers = build_explained_answers(explanations, selected_claim, lambda name: f"?claim={name}")
    return RowPanel([explanation.row for explanation in explanations], explained=answers).render_html()


def test_explain_makes_one_cached_call_and_changes_no_score(scored_suite, fake_judge):
    Path("groundboard.toml").write_text("[prices.judge]\ninput = 1\noutput = 2\n")
    fake_judge.script = lambda call: [
        build_claim("Shipping is free", chunk=2, quote="shipping is free above 1.50 euros"),
        build_claim("Refunds take 5 days.", "Contradicted", "1", "We're quick. Refunds take 15 days"),
        build_claim("Gift wrap comes with every parcel", "unsupported", None),
    ]
    board = run_cli("board", "--json").json
    estimate = run_cli("explain", "before", "a", "b", "--dry-run", "--json", expect=0).json
    assert (estimate["calls"], fake_judge.calls) == (1, [])
    record = run_cli("explain", "before", "a", "b", "--json", expect=0).json
    assert [
        (claim["claim"], claim["verdict"], claim["title"], claim["quote"])
        for claim in record["answers"][0]["claims"]
    ] == [
        ("Refunds** take 5 days.", "contradicted", "Refunds", "We’re quick. Refunds take 15 days"),
        ("Shipping is free", "supported", "<b>Shipping</b>", "Shipping is free\nabove 1.50 euros"),
        ("Gift wrap comes with every parcel", "unsupported", None, None),
    ]
    assert "contradicted" in run_cli("explain", "before", "a", expect=0).stdout
    assert explain_answers(Groundboard(), "before", ["a"], judge="offline")[0].judge == "judge"
    assert len(fake_judge.calls) == 1
    assert run_cli("board", "--json").json == board
    run = Groundboard().history().iloc[0:3].query("calls > 0").iloc[0]
    assert (run["command"], run["calls"], run["cost"]) == ("explain", 1, pytest.approx(record["cost"]))


def test_claims_and_quotes_absent_from_the_texts_are_omitted(scored_suite, fake_judge):
    fake_judge.script = lambda call: [
        build_claim("Unicorns deliver parcels", quote="Refunds take 15 days"),
        build_claim("Refunds take 5 days", quote="Refunds take 5 days, unicorns say"),
        build_claim("take 5 days", quote="5 days"),
        build_claim("Shipping is free", chunk=1, quote="Shipping is free"),
        build_claim("is free", chunk=2, quote="50 euros"),
        build_claim("Gift wrap", "contradicted", chunk=3, quote="Unicorns"),
        build_claim("every", chunk=0, quote="Shipping is free"),
        build_claim("parcel", quote="."),
        build_claim(" ", quote="Refunds"),
    ]
    result = run_cli("explain", "before", "a", "--json", expect=0)
    (record,) = result.json["answers"]
    assert (record["invented_claims"], record["invented_quotes"]) == (2, 7)
    assert {(claim["verdict"], claim["chunk"], claim["quote"]) for claim in record["claims"]} == {
        ("unverified", None, None)
    }
    page = render_html(explain_answers(Groundboard(), "before", ["a"]), "1.1")
    assert "gb-quote" not in page
    assert "Left out: 2 claims not found in the answer" in page
    assert "unicorn" not in (page + result.output + run_cli("explain", "before", "a").output).lower()


def test_word_overlap_is_used_without_a_judge_and_unshared_chunks_are_marked(
    scored_suite, fake_judge, monkeypatch
):
    for name in fake_judge.environment:
        monkeypatch.delenv(name)
    assert "By word overlap" in run_cli("explain", "before", "a", expect=0).stdout
    explanations = [
        *explain_answers(Groundboard(), "before", ["a"]),
        *explain_answers(Groundboard(), "after", ["a"]),
    ]
    assert [(claim.verdict, claim.chunk, claim.quote) for claim in explanations[0].claims] == [
        ("overlap", 1, "Refunds take 15 days."),
        ("overlap", 2, "Shipping is free"),
        ("no_overlap", None, None),
    ]
    assert 'aria-current="true">Refunds take 15 days.</span>' in render_html(explanations, "1.1")
    assert ANSWER in re.sub(r'<a class="gb-claim-sign.*?</a>|<[^>]*>', "", render_html(explanations))
    for page in (
        render_html(explanations),
        RowPanel([explanation.row for explanation in explanations]).render_html(),
    ):
        assert page.count("only in this variant") == 2
        assert "&lt;b&gt;Shipping" in page
        assert "<b>" not in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "exit_code"),
    [(CONTENT_FILTER, 0), ('{"claims": [{"claim": "x", "verdict": "fine"}]}', 3), ("[]", 3)],
)
def test_failed_call_is_reported_and_falls_back_to_word_overlap(scored_suite, fake_judge, reply, exit_code):
    fake_judge.script = lambda call: reply
    (record,) = run_cli("explain", "before", "a", "--json", expect=exit_code).json["answers"]
    assert record["method"] == "word_overlap"
    assert record["failure"]


def test_unknown_case_id_is_rejected_before_any_call(scored_suite, fake_judge):
    assert "has no case 'z'" in run_cli("explain", "before", "a", "z", expect=2).stderr
    assert fake_judge.requests == []


TEXT_STRATEGY = st.text("ab 15.*\n’ßﬁ返\0", max_size=14)


@given(
    TEXT_STRATEGY,
    TEXT_STRATEGY,
    st.lists(st.tuples(TEXT_STRATEGY, TEXT_STRATEGY), max_size=4),
    st.integers(0, 14),
)
def test_segments_claims_and_quotes_are_substrings_of_the_texts(response, context, claim_pairs, split_index):
    fields = dict.fromkeys(RowDetail.__dataclass_fields__) | {"response": response, "context": context}
    claim_pairs = [*claim_pairs, (response, context), (response[split_index:], context[:split_index])]
    explanation = verify_claims(
        RowDetail(**fields), [build_claim(text, quote=quote) for text, quote in claim_pairs], "judge"
    )
    (answer,) = build_explained_answers([explanation], "1.1", str)
    assert "".join(segment.text for segment in answer.segments) == response
    assert all(claim.text in response and (claim.quote or "") in context for claim in explanation.claims)
