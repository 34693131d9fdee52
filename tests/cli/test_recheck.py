import pytest

from groundboard.api import Groundboard
from groundboard.model.errors import SettingsError
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.settings import Settings
from groundboard.scorers.stored_judge import resolve_recheck_judge
from tests.labels.helpers import score_variants, write_settings
from tests.support.cli import run_cli
from tests.support.fake_foundry import foundry  # noqa: F401
from tests.support.gate_seeds import seed_regression
from tests.support.suites import write_scripted_suite

pytestmark = pytest.mark.usefixtures("fake_judge")


def run_recheck(*flags, pair=("a", "b"), expect=0):
    return run_cli("recheck", *pair, "--json", *flags, expect=expect).json


def seed_single_moves():
    score_variants(a=[2, 5, 5], b=[5, "", 5], grounded=[5, 5, 5], declining=[{"declines": 1}, 4, 5])


def test_only_moved_rows_and_the_noise_sample_are_rechecked_and_only_once(fake_judge):
    noisy_queries = ("model 2?", "model 3?")
    fake_judge.script = lambda call: (
        2
        if call.metric == "groundedness"
        and "Reworded" in call.response
        and call.query.endswith(noisy_queries)
        else None
    )
    project = score_variants(a=[2] * 2 + [5] * 10, b=[{"text": "Reworded."}] * 12)
    score_counts = project.board()["scores"].tolist()
    fake_judge.script = None
    fake_judge.reset()
    record = run_recheck("--noise-sample", 4)
    assert (record["confirmed"], sorted(record["unstable"])) == (2, ["c002", "c003"])
    case_numbers = [int(call.query.split()[-1][:-1]) for call in fake_judge.calls]
    # One call for each variant, and one more where the second attempt disagrees with the first.
    assert [case_numbers.count(number) for number in range(4)] == [2, 2, 3, 3]
    assert sum(number >= 4 for number in case_numbers) <= record["noise"][0]["size"] == 4
    assert {call.metric for call in fake_judge.calls} == {"groundedness"}
    assert project.board()["scores"].tolist() == score_counts
    assert run_recheck("--noise-sample", 4)["calls"] == 0


@pytest.mark.slow
def test_recheck_marks_noise_unstable_and_confirms_true_moves_with_bounded_calls(fake_judge):
    fake_judge.flip_rate = 0.05
    candidate_entries = [
        {"groundedness": 2 if 40 <= row < 50 else 5, "text": "Reworded."} for row in range(400)
    ]
    project = score_variants(a=[2] * 40 + [5] * 360, b=candidate_entries)
    moved, board = set(project.moved("a", "b")["id"]), run_cli("board", "--json").json
    true_moves = {case for case in moved if case < "c050"}
    fake_judge.reset()
    record = run_recheck("--noise-sample", 100)
    unstable = set(record["unstable"])
    assert len(moved - true_moves) > 20
    assert len(unstable - true_moves) >= 0.8 * len(moved - true_moves)
    assert len(true_moves - unstable) >= 0.95 * len(true_moves)
    called_ids = [f"c{int(call.query.split()[-1][:-1]):03}" for call in fake_judge.calls]
    assert 2 * len(moved) + len(unstable) <= sum(case in moved for case in called_ids) <= 3 * len(moved)
    assert sum(case not in moved for case in called_ids) <= 100
    assert {call.metric for call in fake_judge.calls} == {"groundedness"}
    (noise,) = record["noise"]
    assert noise["size"] == 100
    assert noise["rate"]["low"] < 2 * 0.05 * 0.95 < noise["rate"]["high"]
    counts = [
        [variant["scores"] for variant in board_record["variants"]]
        for board_record in (board, run_cli("board", "--json").json)
    ]
    assert counts[0] == counts[1]
    assert run_recheck("--noise-sample", 100)["calls"] == 0


def test_third_attempt_breaks_a_tie_and_unstable_rows_are_listed(fake_judge, load_seed):
    load_seed(seed_regression)
    fake_judge.script = lambda call: 5
    output = run_cli("recheck", "a", "b", "--noise-sample", 0, expect=0).stdout
    assert "8 rows moved: 8 unstable." in output
    assert "so review: c000, c001" in output and "24 calls" in output
    assert "No change in ungrounded answers" in output


@pytest.mark.slow
def test_recheck_uses_the_original_judge_unless_another_is_specified(fake_judge, load_seed, monkeypatch):
    load_seed(seed_single_moves)
    monkeypatch.setenv("AZURE_OPENAI_DEPLOYMENT", "todays")
    assert run_recheck("--noise-sample", 0, "--dry-run")["calls"] == 3
    assert fake_judge.calls == []
    assert run_recheck("--noise-sample", 0)["confirmed"] == 2
    assert run_recheck("--noise-sample", 0, "--deployment", "second")["second_opinions"][0]["asked"] == 2
    assert [call.deployment for call in fake_judge.calls] == ["judge"] * 3 + ["second"] * 3


@pytest.mark.slow
def test_recheck_repeats_the_refusal_call_and_skips_a_change_from_5_to_4(fake_judge, load_seed):
    load_seed(seed_single_moves)
    fake_judge.script = lambda call: 0 if call.metric == "declines" else None
    assert run_recheck("--noise-sample", 0, pair=("grounded", "declining"))["unstable"] == ["c000"]
    assert sorted(call.metric for call in fake_judge.calls) == ["declines"] * 3 + ["groundedness"] * 3


@pytest.mark.slow
def test_a_failed_call_leaves_the_row_for_the_next_run(fake_judge, load_seed):
    load_seed(seed_single_moves)
    pair = "a", "grounded"
    fake_judge.script = lambda call: "not a score" if "=2]" in call.response else None
    assert run_recheck("--noise-sample", 0, pair=pair, expect=3)["not_rechecked"] == 1
    fake_judge.script = None
    assert run_recheck("--noise-sample", 0, pair=pair).items() >= {"calls": 1, "confirmed": 1}.items()


@pytest.mark.slow
@pytest.mark.sdk
def test_groundedness_pro_rechecks_only_groundedness_moves(request, monkeypatch):
    service = request.getfixturevalue("foundry")
    monkeypatch.setenv("AZURE_AI_PROJECT", service.endpoint)
    write_settings("[metrics.groundedness_pro]\nsample = 1")
    score_variants(a=[{"groundedness": 2, "groundedness_pro": 0}, 2, 4], b=[5, 5, 5])
    project = Groundboard(credential=service.credential)
    result = project.recheck("a", "b", metric="groundedness_pro", noise_sample=0)
    (opinion,) = result.second_opinions
    assert (result.confirmed_count, opinion.asked, opinion.disagrees, len(service.requests)) == (
        0,
        2,
        ["c001"],
        4,
    )


@pytest.mark.slow
def test_offline_screen_cannot_recheck_but_a_judge_can_recheck_its_moves():
    run_cli("score", write_scripted_suite("suite", a=[2], b=[5]), "--judge", "offline", expect=0)
    assert "cannot confirm a move" in run_recheck(expect=2)["error"]
    assert run_recheck("--judge", "azure")["calls"] == 2


@pytest.mark.slow
def test_incomparable_variants_are_rejected_before_any_call(fake_judge, load_seed):
    load_seed(seed_single_moves)
    fake_judge.served_model = "stand-in-2"
    Groundboard().score(write_scripted_suite("suite", references=False, later=[1, 1, 1]), ["later"])
    fake_judge.reset()
    assert "not comparable" in run_recheck(pair=("a", "later"), expect=2)["error"]
    assert fake_judge.requests == []


def test_stored_endpoint_is_used_only_if_it_matches_the_settings(monkeypatch):
    setup = JudgeSetup(judge="azure", endpoint="https://theirs.invalid", deployment="judge")
    with pytest.raises(SettingsError, match="not the endpoint in your settings"):
        resolve_recheck_judge(Settings(), setup, {})
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://theirs.invalid/")
    assert resolve_recheck_judge(Settings(), setup, {}).stored_endpoint == setup.endpoint
