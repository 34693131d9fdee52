"""Cost accounting, estimates and `--budget` in the `score` command."""

import json
from pathlib import Path

import pytest

from groundboard import Groundboard
from tests.support.batching import run_score
from tests.support.cli import run_cli
from tests.support.parametrization import combine_parameters
from tests.support.suites import write_scripted_suite

PRICE_SETTINGS = "[prices.judge]\ninput = 2.0\noutput = 8.0\n"

pytestmark = pytest.mark.usefixtures("empty_store")


def test_cost_is_computed_from_the_configured_prices(fake_judge):
    Path("groundboard.toml").write_text(f'currency = "EUR"\n{PRICE_SETTINGS}cached_input = 0.5\n')
    write_scripted_suite("suite", baseline=[5] * 5)
    fake_judge.cached_tokens = 100
    assert "EUR" in run_cli("score", "suite", "--dry-run").stdout
    run = run_score()
    uncached_tokens = run["prompt_tokens"] - 1500
    assert run["cost"] == pytest.approx(
        (uncached_tokens * 2 + 1500 * 0.5 + run["completion_tokens"] * 8) / 1e6
    )


def test_budget_stops_the_run_and_the_next_run_resumes(fake_judge):
    write_scripted_suite("suite", baseline=[5] * 20)
    assert "price" in run_score("--budget", "0.05", expect=2)["error"]
    assert not fake_judge.requests

    Path("groundboard.toml").write_text(PRICE_SETTINGS)
    run = run_score("--budget", "0.05", expect=3)
    assert run["stopped"] == "budget"
    assert 0.025 < run["cost"] <= 0.05
    assert run_score()["calls"] == run["remaining"]
    assert len(fake_judge.calls) == 60


def compute_billed_cost(fake_judge, reply):
    """Return the cost that the service would bill at PRICE_SETTINGS."""
    return (fake_judge.stats["prompt_tokens"] * 2 + len(fake_judge.calls) * (len(reply) // 4 + 1) * 8) / 1e6


@pytest.mark.parametrize(
    ("reports_usage", "word_count"), combine_parameters([True, False], [1, 4000], quick=[(False, 4000)])
)
def test_budget_is_respected_when_replies_are_long_or_lack_usage(
    fake_judge, monkeypatch, reports_usage, word_count
):
    Path("groundboard.toml").write_text(PRICE_SETTINGS)
    write_scripted_suite("suite", baseline=[5] * 60)
    reply = json.dumps({"reason": "why " * word_count, "score": 5, "declines": False})
    fake_judge.script, fake_judge.latency, build_completion = (
        lambda call: reply,
        0.01,
        fake_judge.record_completion,
    )
    if not reports_usage:
        monkeypatch.setattr(
            fake_judge, "record_completion", lambda *request: build_completion(*request) | {"usage": None}
        )
    budget = 0.3 if word_count == 1 else 3
    run = run_score("--budget", budget, expect=3)
    assert run["stopped"] == "budget"
    # Without usage, prompt tokens are estimated from the prompt's length.
    assert 0.85 * budget < compute_billed_cost(fake_judge, reply) <= budget * (1 if reports_usage else 1.1)
    assert bool(run["notices"]) != reports_usage
    assert Groundboard().history()["cost"].sum() == pytest.approx(run["cost"])


def test_estimate_uses_the_length_of_previous_replies(fake_judge):
    write_scripted_suite("suite", baseline=[5] * 3, other=[4] * 3)
    fake_judge.script = lambda call: json.dumps({"reason": "why " * 900, "score": 5, "declines": False})
    first_run = run_score("baseline")
    assert run_score("--dry-run")["completion_tokens"] == first_run["completion_tokens"] > 8000
