"""Guarantees of the fake judge, on which other tests and the benchmarks rely."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

from tests.support.fake_judge import FakeJudge
from tests.support.judging import build_call, build_numbered_calls, run_judge


def test_flips_depend_on_the_seed_and_not_on_the_order():
    def get_score_values(calls, seed):
        with FakeJudge(flip_rate=0.3, seed=seed) as judge:
            return {index: score.value for index, score in run_judge(judge, calls).items()}

    calls = build_numbered_calls(40)
    assert get_score_values(calls, 1) == get_score_values(calls[::-1], 1) != get_score_values(calls, 2)


def test_default_scores_follow_the_content(fake_judge):
    answers = ["Refunds take 5 days.", "I don't know.", "Penguins enjoy winter."]
    outcomes = run_judge(
        fake_judge, [build_call(input_hash=index, response=text) for index, text in enumerate(answers)]
    )
    assert [outcomes[index].value for index in range(3)] == [5, 3, 1]


def test_fake_judge_runs_as_a_separate_process():
    command = [sys.executable, "-m", "tests.support.fake_judge"]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            run_judge(SimpleNamespace(url=url, key="any"), build_numbered_calls(3))
            with urlopen(f"{url}/stats") as stats:
                assert json.load(stats)["answered"] == 3
        finally:
            server.terminate()
