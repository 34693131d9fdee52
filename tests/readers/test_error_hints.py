import pickle
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.model.errors import InputError
from groundboard.readers.rubrics import RubricEvidence, infer_rubric
from groundboard.readers.suite import read_suite
from tests.support.suites import build_cases, write_suite

FORM_LABELS = {"--map": "Columns", "--allow-missing": "Skip", "--sdk-version": "SDK", "--mode": "Mode"}


@pytest.mark.parametrize(
    ("text", "cli_hint", "form_hint"),
    [
        (
            "query,said\nq,r",
            "add --map response=COLUMN.",
            "name it as the column for response, under “Columns”.",
        ),
        (
            "query,answer,output\nq,a,b",
            "with --map response=answer or --map response=output.",
            "under “Columns”, with answer as the column for response or output as the column for response.",
        ),
        ("query,response\n--map {name}\nq,r", "leave them unscored with --allow-missing.", "tick “Skip”."),
    ],
)
def test_hint_names_a_cli_flag_or_a_form_field(text, cli_hint, form_hint):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError) as raised:
        list(read_suite("a.csv"))
    error = pickle.loads(pickle.dumps(raised.value)).transform_text(
        lambda text: text.replace("a.csv", "Upload")
    )
    assert str(error).startswith("Upload") and str(error).endswith(cli_hint)
    assert error.format_for_form(FORM_LABELS).endswith(form_hint)


def test_user_text_in_an_error_is_not_rewritten():
    Path("a.csv").write_text("query,--map {name}\nq,r")
    with pytest.raises(InputError) as raised:
        list(read_suite("a.csv"))
    assert "'_map_{name}'" in raised.value.format_for_form(FORM_LABELS)


def test_undetermined_rubric_names_the_required_options():
    rubric = infer_rubric(RubricEvidence())
    assert rubric.description.endswith("State --sdk-version and --mode to identify the rubric.")
    assert rubric.format_for_form(FORM_LABELS).endswith("State “SDK” and “Mode” to identify the rubric.")


def test_assistant_settings_in_variants_toml_are_not_stored():
    write_suite("s", [{"id": "1", "query": "Why?"}], a=[{"response": "So.", "context": "So."}])
    Path("s/.a_responses.jsonl").write_text("not an answers file")
    Path("s/variants.toml").write_text(
        '[a]\nretrieval = "top 5"\nurl = "${APP}"\nheaders = { Authorization = "secret-token" }'
    )
    project = Groundboard()
    project.score("s", judge="offline")
    assert project.select_suite().load_variant("a").revision.retrieval == "top 5"
    assert b"secret-token" not in project.store.path.read_bytes()


@pytest.mark.parametrize("line", ['header = { Authorization = "secret-token" }', 'heders = "secret-token"'])
def test_misspelled_key_is_rejected_without_its_value(line):
    write_suite("s", build_cases(1), a=["r"])
    Path("s/variants.toml").write_text(f"[a]\n{line}")
    with pytest.raises(InputError, match="Did you mean headers") as raised:
        list(read_suite("s"))
    assert "secret-token" not in str(raised.value)
