"""The warning and suggested command for each setup mismatch, on in-memory variants.

test_versions.py runs the suggested commands.
"""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.model.judge_setup import NO_JUDGE
from tests.support.built_variants import build_suite, build_variant, compare_variants
from tests.support.fake_judge import Fault
from tests.support.suites import write_scripted_suite

OTHER_ENDPOINT = "http://127.0.0.1:9"
METRICS_WITH_FLUENCY = ["groundedness", "completeness", "fluency"]


@pytest.fixture(autouse=True)
def setup(fake_judge):
    """Write the suite, and return the configured judge's setup under the installed SDK."""
    write_scripted_suite("suite", before=[2, 2, 5, 5, 5], after=[5] * 5)
    return Groundboard().resolve_scorer_factory().setup


def compare_setups(baseline_setup, candidate_setup, served_models=("stand-in-1", "stand-in-1")):
    return compare_variants(
        build_variant("before", setup=baseline_setup, served_model=served_models[0]),
        build_variant("after", setup=candidate_setup, served_model=served_models[1]),
    )


def get_screen_setup(**options):
    return Groundboard().resolve_scorer_factory(judge="offline", **options).setup


def get_rescored_names(warning):
    return [revision.name for revision in warning.rescoring.revisions]


def test_sdk_versions_with_the_same_rubrics_are_comparable(setup):
    (warning,) = compare_setups(replace(setup, sdk_version="1.99.0"), setup).warnings
    assert (warning.kind, warning.comparable) == ("sdk_version", True)
    assert f"1.99.0 for before; {setup.sdk_version} for after" in warning.message
    assert "rubrics are the same" in warning.message
    assert get_rescored_names(warning) == ["before"]


def test_sdk_versions_with_different_rubrics_are_not_comparable(setup):
    comparison = compare_setups(replace(setup, sdk_version="1.16.5", rubric="older"), setup)
    assert {warning.kind for warning in comparison.warnings} == {"rubric", "sdk_version"}
    assert comparison.verdict.kind == "not_comparable"


@pytest.mark.parametrize(
    ("sdk_version", "expected_names"),
    [(None, ["before"]), ("1.99.0", ["before", "after"])],
    ids=["installed SDK", "other SDK"],
)
def test_unscored_rows_rescore_every_variant_only_under_another_sdk(setup, sdk_version, expected_names):
    options = {
        "setup": replace(setup, sdk_version=sdk_version or setup.sdk_version),
        "script": lambda call: Fault(400) if "groundedness=2" in call.response else None,
    }
    (warning,) = build_suite(
        build_variant("before", **options), build_variant("after", **options)
    ).list_warnings()
    assert (warning.kind, warning.variants) == ("unscored", ("before",))
    assert get_rescored_names(warning) == expected_names


@pytest.mark.parametrize(
    ("changes", "served_models", "is_comparable"),
    [
        ({"deployment": "second"}, ("stand-in-1", "stand-in-2"), False),
        ({"deployment": "second"}, ("stand-in-1", "stand-in-1"), True),
        ({"reasoning": True}, ("stand-in-1", "stand-in-1"), False),
    ],
)
def test_another_judge_is_comparable_only_if_it_served_the_same_model(
    setup, changes, served_models, is_comparable
):
    candidate_setup = replace(setup, **changes)
    comparison = compare_setups(setup, candidate_setup, served_models)
    (warning,) = comparison.warnings
    assert (warning.kind, warning.comparable) == ("judge", is_comparable)
    assert (comparison.verdict.kind != "not_comparable") == is_comparable
    assert "judge for before" in warning.message
    assert (get_rescored_names(warning), warning.rescoring.setup) == (["before"], candidate_setup)


@pytest.mark.parametrize(
    "served_models", [("stand-in-2", "stand-in-1"), ("judge", "judge")], ids=["other model", "echoed name"]
)
def test_the_same_deployment_name_at_another_endpoint_is_not_comparable(setup, served_models):
    comparison = compare_setups(replace(setup, endpoint=OTHER_ENDPOINT), setup, served_models)
    (warning,) = comparison.warnings
    assert (warning.kind, comparison.verdict.kind) == ("judge", "not_comparable")
    assert OTHER_ENDPOINT in warning.message
    assert get_rescored_names(warning) == ["before"]


@pytest.mark.parametrize("sdk_version", [None, "1.99.0"], ids=["installed SDK", "other SDK"])
def test_served_model_change_in_a_secondary_metric_keeps_variants_comparable(setup, sdk_version):
    options = {
        "setup": replace(setup, sdk_version=sdk_version or setup.sdk_version),
        "metrics": METRICS_WITH_FLUENCY,
    }
    comparison = compare_variants(
        build_variant("before", **options),
        build_variant(
            "after",
            served_model=lambda metric, index: "stand-in-2" if metric == "fluency" else "stand-in-1",
            **options,
        ),
    )
    (warning,) = comparison.warnings
    assert (warning.kind, warning.comparable) == ("served_model", True)
    assert comparison.verdict.kind == "inconclusive" and "fluency was not scored alike" in warning.message
    # The installed SDK cannot extend another version's scores, so the command rescores every metric.
    assert warning.rescoring.metrics == (() if sdk_version else ("fluency",))
    assert warning.rescoring.outdated


@pytest.mark.parametrize(("deployment", "case_count"), [("model-router", 4), ("judge", 40)])
def test_model_router_warning_suggests_a_fixed_model(setup, deployment, case_count):
    def get_routed_model(metric, index):
        return ("small", "large")[index % 2]

    write_scripted_suite("suite", references=False, before=[2] * case_count, after=[5] * case_count)
    router_setup = replace(setup, deployment=deployment)
    (warning,) = compare_setups(router_setup, router_setup, (get_routed_model, get_routed_model)).warnings
    assert "Pick a fixed model" in warning.message and not warning.comparable
    assert "--deployment FIXED_MODEL" in warning.command


def test_a_served_model_that_changes_within_a_variant_is_not_comparable(setup):
    def get_upgraded_model(metric, index):
        return "stand-in-2" if index else "stand-in-1"

    comparison = compare_setups(setup, setup, (get_upgraded_model, "stand-in-2"))
    (warning,) = comparison.warnings
    assert (warning.kind, comparison.verdict.kind) == ("served_model", "not_comparable")
    assert "--outdated" in warning.command


def test_screened_variant_is_rescored_with_the_judge(setup):
    comparison = compare_setups(setup, get_screen_setup())
    assert comparison.verdict.kind == "not_comparable"
    assert {warning.kind for warning in comparison.warnings} == {"rubric", "judge"}
    for warning in comparison.warnings:
        assert (get_rescored_names(warning), warning.rescoring.setup) == (["after"], setup)


def test_two_settings_of_the_screen_are_different_rubrics():
    (warning,) = compare_setups(get_screen_setup(), get_screen_setup(screen="strict")).warnings
    assert warning.kind == "rubric" and "--judge offline --screen strict" in warning.command


def test_only_the_variant_with_the_minority_setup_is_rescored(setup):
    write_scripted_suite("suite", before=[2] * 5, after=[5] * 5, third=[4] * 5, fourth=[1] * 5)
    majority_variants = [build_variant(name, setup=setup) for name in ("before", "third", "fourth")]
    suite = build_suite(*majority_variants, build_variant("after", setup=replace(setup, deployment="second")))
    (warning,) = suite.list_warnings()
    assert warning.command.startswith("groundboard rescore after --")


def test_unjudged_variant_is_rescored_with_the_other_variants_judge(setup):
    second_setup = replace(setup, deployment="second")
    (warning,) = compare_variants(
        build_variant("before", setup=second_setup),
        build_variant("after", setup=NO_JUDGE, metrics=["numbers"]),
    ).warnings
    assert (get_rescored_names(warning), warning.rescoring.setup) == (["after"], second_setup)


def test_suggested_command_quotes_names_and_includes_the_settings_file(setup, monkeypatch):
    name = "-it's $new"
    Path("team.toml").touch()
    monkeypatch.setenv("GROUNDBOARD_CONFIG", "team.toml")
    write_scripted_suite("suite", before=[2], after=[5], **{name: [4]})
    (warning,) = build_suite(
        build_variant("before", setup=setup),
        build_variant("after", setup=setup),
        build_variant(name, setup=replace(setup, deployment="second")),
    ).list_warnings()
    assert shlex.split(warning.command)[-4:] == ["--config", "team.toml", "--", name]


def test_self_judging_model_raises_a_warning(setup):
    Path("suite/variants.toml").write_text('[after]\nmodel = "GPT-4o"\n[before]\nmodel = "gpt-4o-mini"\n')
    (warning,) = compare_setups(setup, setup, ["gpt-4o-2024-11-20"] * 2).warnings
    assert (warning.kind, warning.variants, warning.comparable) == ("self_judged", ("after",), True)
    assert "--deployment ANOTHER_MODEL" in warning.command


def test_archived_baseline_is_included_in_warnings(setup):
    (warning,) = build_suite(
        build_variant("before", setup=setup),
        build_variant("after", setup=replace(setup, deployment="second")),
        archived=["before"],
    ).list_warnings("before")
    assert "judge for before" in warning.message and get_rescored_names(warning) == ["before"]
