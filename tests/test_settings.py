from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.model.settings import get_local_user
from tests.support.cli import run_cli


def write_settings(text, file="groundboard.toml"):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(text, encoding="utf-8")


def test_flags_override_environment_which_overrides_file(monkeypatch):
    write_settings(
        'db = "file.duckdb"\n[judge]\nendpoint = "http://127.0.0.1:1"\n'
        'deployment = "file"\nreasoning = true\n'
    )

    def resolve_settings(db=None, **flags):
        project = Groundboard(db)
        setup = project.resolve_scorer_factory(**flags).setup
        return project.store.path.stem, setup.deployment, setup.reasoning

    assert resolve_settings() == ("file", "file", True)
    monkeypatch.setenv("GROUNDBOARD_DB", "environment.duckdb")
    monkeypatch.setenv("AZURE_OPENAI_DEPLOYMENT", "environment")
    assert resolve_settings() == ("environment", "environment", True)
    assert resolve_settings("flag.duckdb", deployment="flag", reasoning=False) == ("flag", "flag", False)


def test_endpoint_of_one_judge_kind_is_not_used_for_another(monkeypatch):
    write_settings('[judge]\nkind = "openai"\nendpoint = "http://127.0.0.1:1/v1"\ndeployment = "llama"\n')
    assert Groundboard().resolve_scorer_factory().config.deployment == "llama"
    assert Groundboard().resolve_scorer_factory(judge="azure").config.endpoint is None
    monkeypatch.setenv("GROUNDBOARD_JUDGE", "offline")
    assert Groundboard().resolve_scorer_factory().setup.is_screen


def test_paths_are_relative_to_the_settings_file_or_home(monkeypatch):
    write_settings('\ufeffdb = "results.duckdb"\n', "team/settings.toml")
    monkeypatch.setenv("GROUNDBOARD_CONFIG", "team/settings.toml")
    assert Groundboard().store.path == Path("team/results.duckdb")
    write_settings('db = "~/results.duckdb"\n', "team/settings.toml")
    assert Groundboard().settings.resolve_store_path() == Path.home() / "results.duckdb"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[judge\n", "line 1"),
        ('[judge]\ndeploymnet = "x"', "judge.deploymnet: no such setting"),
        ('[judge]\napi_key = "hunter2"', "Keys come only from the environment"),
        ('[judge]\nkind = "hunter2"', "'azure', 'openai' or 'offline'"),
        ("[margins]\nnon_answers = 5", "margins.non_answers: input should be less than 1"),
        ("[prices.judge]\ninput = 1", "prices.judge.output"),
        ("budget = inf", "budget"),
        ("[metrics.relevence]\nthreshold = 4", "metrics.relevence: no such metric"),
        ("[metrics.f1]\nthreshold = 3", "threshold of f1 must lie on its scale, 0 to 1"),
        ("[metrics.groundedness]\nsample = 10", "always scored on every case"),
        ('[checks.fluency]\nfunction = "a.py:f"', "checks.fluency"),
        ('[checks."a,b"]\nfunction = "a.py:f"', "one word"),
        ('[checks.mine]\nfunction = "a.py:f"\nscale = [5, 1]', "[lowest, highest]"),
    ],
)
def test_invalid_file_exits_2_and_names_the_setting_but_not_its_value(text, message):
    write_settings(text)
    stderr = run_cli("board", expect=2).stderr
    assert "groundboard.toml" in stderr and message in stderr and "hunter2" not in stderr


def test_user_name_falls_back_to_unknown(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid"])
    assert get_local_user() == "unknown"
    monkeypatch.setenv("GROUNDBOARD_USER", "ci")
    assert get_local_user() == "ci"
