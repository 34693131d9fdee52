from importlib.metadata import distribution

import pytest

from groundboard.importers.provenance import Provenance, ProvenanceDeclaration
from groundboard.importers.results import read_results
from groundboard.model.buckets import CURRENT_LEVELS, Bucket
from groundboard.model.errors import InputError
from groundboard.model.metrics import METRICS
from groundboard.readers.rubrics import RubricEvidence, get_rubric_hash, get_rubric_levels, infer_rubric
from groundboard.readers.rubrics.sdk_releases import hash_rubric_text, load_releases

BUCKET_LETTERS = {
    Bucket.UNGROUNDED: "U",
    Bucket.NON_ANSWER: "N",
    Bucket.PARTIAL: "P",
    Bucket.GROUNDED: "G",
    Bucket.AMBIGUOUS: "?",
}


def format_levels(levels):
    return "".join(BUCKET_LETTERS[level] for level in levels)


@pytest.mark.parametrize(
    ("version", "mode", "rubric", "levels"),
    [
        ("1.18.10", "query", "5f46d89dffa9", "UUNPG"),
        ("1.16.5", "no-query", "e2889606385f", "UUPPG"),
        ("1.11.2", "query", "b15a9185c095", "UUNPG"),
        ("v1.12", "query", "bfb4ce9bbe43", "UNUPG"),
        ("azure-ai-evaluation==1.8.0", "no-query", "f2435285d7f1", "UUUPG"),
        ("1.8.0", None, None, "U?UPG"),
        ("1.18.10", None, None, "UU?PG"),
        ("1.0.0b1", None, "743725a7f628", "UUUUG"),
        (None, "query", None, "U??PG"),
        (None, None, None, "U???G"),
    ],
)
def test_declared_version_and_mode_determine_rubric_and_levels(version, mode, rubric, levels):
    inferred = infer_rubric(RubricEvidence(), sdk_version=version, mode=mode)
    assert (inferred.id, format_levels(inferred.levels)) == (rubric, levels)
    assert ("State --" in inferred.description) == (rubric is None)


@pytest.mark.parametrize(
    ("name", "version", "rubric", "levels"),
    [
        ("searchdemo_gpt4omini.jsonl", None, None, "U??PG"),
        ("searchdemo_gpt4omini.jsonl", "1.8.0", None, "U?UPG"),
        ("ragchat_baseline.jsonl", "legacy", "b27984790582", "UUUUG"),
        ("ragchat_baseline.jsonl", "promptflow-evals 0.3.0", "bd93d1a02b4e", "UUUUG"),
        ("qualitydemos_spanish.jsonl", None, None, "U?UPG"),
        ("evaluate_1.16.5.json", None, "e2889606385f", "UUPPG"),
        ("evaluate_1.18.10.json", "1.18.10", "0b399bc3e48a", "UUPPG"),
    ],
)
def test_rubric_is_inferred_from_public_result_files(shared_data, name, version, rubric, levels):
    evidence = read_results(shared_data / "results" / name, variant="v").evidence
    provenance = Provenance(file_hash=1, file_evidence=evidence, declared=ProvenanceDeclaration())
    assert Provenance.from_json(provenance.to_json()).file_evidence == evidence
    inferred = infer_rubric(evidence, sdk_version=version, mode=None)
    assert (inferred.id, format_levels(inferred.levels)) == (rubric, levels)


@pytest.mark.parametrize(
    ("evidence", "version", "mode", "message"),
    [
        (RubricEvidence(), "9.9.9", None, "not a known release"),
        (RubricEvidence(marks=("status",)), "1.8.0", None, "has groundedness_status.*fit 1.17.0 to"),
        (RubricEvidence(marks=("reason",)), "legacy", None, "has groundedness_reason"),
        (RubricEvidence(modes=("no-query",)), "1.16.5", "query", "judged without the query"),
        (RubricEvidence(), "1.0.0b1", "query", "no groundedness rubric with the query"),
    ],
)
def test_declaration_that_contradicts_the_evidence_is_rejected(evidence, version, mode, message):
    with pytest.raises(InputError, match=message):
        infer_rubric(evidence, sdk_version=version, mode=mode)


def test_mode_of_evaluate_output_is_ambiguous_until_declared():
    evidence = RubricEvidence(from_evaluate=True)
    assert format_levels(infer_rubric(evidence, sdk_version="1.16.5", mode=None).levels) == "UU?PG"
    assert format_levels(infer_rubric(evidence, sdk_version="1.16.5", mode="query").levels) == "UUNPG"


def test_no_known_release_has_ambiguous_levels():
    for version, release in load_releases().items():
        for mode in release.groundedness:
            assert (
                Bucket.AMBIGUOUS not in infer_rubric(RubricEvidence(), sdk_version=version, mode=mode).levels
            )


def read_installed_rubric(metric):
    sdk = distribution("azure-ai-evaluation")
    return sdk.version, sdk.locate_file(f"azure/ai/evaluation/_evaluators/{metric.prompty}").read_text(
        "utf-8"
    )


@pytest.mark.sdk
@pytest.mark.parametrize("name", [name for name, metric in METRICS.items() if metric.prompty])
def test_the_table_has_the_installed_rubrics(name):
    version, text = read_installed_rubric(METRICS[name])
    assert get_rubric_hash(name, version) == hash_rubric_text(text)
    assert get_rubric_hash(name, None) is None


@pytest.mark.sdk
def test_unknown_rubric_is_identified_by_its_level_definitions():
    _, text = read_installed_rubric(METRICS["groundedness"])
    assert get_rubric_levels(hash_rubric_text(text), "") == CURRENT_LEVELS
    assert get_rubric_levels("future", text + "\nOne more example.") == CURRENT_LEVELS
    assert (
        format_levels(get_rubric_levels("future", text.replace("[Groundedness: 3]", "[Groundedness: 3] New")))
        == "U??PG"
    )
