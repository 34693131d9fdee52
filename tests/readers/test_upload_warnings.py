"""Readers pass warnings to `on_warning`, and an upload's warnings name files without the server's path."""

from groundboard import Groundboard
from groundboard.api.uploads import list_available_judges, plan_result_upload, plan_upload


def test_suite_upload_passes_warnings_to_the_handler(tmp_path, caplog):
    project, warnings = Groundboard(tmp_path / "store.duckdb"), []
    files = [
        ("cases.csv", "id,query,context\n1,Où est le café?,Le café est à côté.\n".encode("cp1252")),
        ("a_responses.csv", b"id,response\n1,<think>Hm.</think>Next door.\n"),
        ("other.csv", b"id\n1\n"),
    ]
    *_, scorer_factory = list_available_judges(project).values()
    plan_upload(
        project, "s", files, scorer_factory, {}, mapping={}, allow_missing=False, on_warning=warnings.append
    )
    unread, encoding, reasoning = dict.fromkeys(warnings)
    assert unread.startswith("other.csv was not read")
    assert encoding.startswith("cases.csv is not UTF-8")
    assert reasoning.startswith("a_responses.csv: the leading reasoning")
    assert caplog.text == ""


def test_result_upload_passes_warnings_to_the_handler(tmp_path, caplog):
    project, warnings = Groundboard(tmp_path / "store.duckdb"), []
    file = "scores.csv", b"variant,query,context,response,groundedness\na,q,c,r,5\nb,q,c,r,4\n"
    plan_result_upload(project, file, "a", mapping={}, on_warning=warnings.append)
    assert warnings == ["scores.csv holds several variants. The 1 rows of 'a' were read."]
    assert caplog.text == ""
