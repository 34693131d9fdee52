"""Observe what the code under test reads from the store and sync directory in format2.tar.xz."""

import csv
import hashlib
import json
import re
from functools import cache
from pathlib import Path

import pyarrow.parquet

from groundboard import Groundboard
from tests.golden import inputs
from tests.golden.harness import (
    enter_temporary_directory,
    run_fake_services,
    run_json_command,
    set_environment,
)
from tests.golden.scenario import PAID_COMMANDS, PENDING_BATCH_COMMAND, score_every_metric
from tests.golden.snapshots import collect_key_types, remove_prose
from tests.support.fake_judge.batches import BatchFile, BatchJob
from tests.support.stores import dump_tables

STORE = Path("groundboard.duckdb")
SUITES = ("support", "assistants", "batched", "chats", "edge", "imported", "metrics")
READ_COMMANDS = (
    "variant list",
    "history",
    "board --by language",
    "compare baseline cite --by category",
    "compare cite@1 proposal~pr12 --where language=en",
    "gate baseline cite --block billing",
    "agreement",
    "labels count baseline",
    "cases fix support --dry-run",
    # With no judge to call, this finds the stored claims by their link in the table `rechecks`.
    "explain baseline c01 --judge offline",
    "batches",
)
# The commands and modes whose JSON no other snapshot covers.
OTHER_COMMANDS = (
    "score support --dry-run",
    "rescore baseline",
    "recheck baseline cite --dry-run",
    "explain baseline c00 --dry-run",
    "judges judge other-judge --dry-run",
    "import results.jsonl --variant new --dry-run",
    "report baseline cite --out report.md",
    "triage baseline",
    "labels export baseline --out routed",
    "export --out rows.csv",
    "variant restore broken",
    "cases update support --dry-run",
    "cases update support",
    "cases add traces.jsonl support",
    "compare baseline no-such-variant",
)
_SYNC_FILE_NAME = re.compile(r"pieces/\d{8}T\d{12}-f\d+-(?P<size>\d+)-(?P<checksum>[0-9a-f]{32})\.piece")


def _read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _read_export(project, path="export.csv"):
    """Return each row's identifying columns and scores, and a digest of its texts and reasons."""
    project.export(path, overwrite=True)
    rows = {}
    for row in _read_csv(path):
        text_columns = [name for name in row if name.endswith("_reason")]
        text_columns += ["query", "context", "response", "ground_truth", "extra"]
        texts = json.dumps([row.pop(name) for name in sorted(text_columns)]).encode()
        key = f"{row['variant']}@{row['revision']} {row['id']} {row.pop('sample', '')}".strip()
        for name in ("suite", "variant", "revision", "id"):
            del row[name]
        row["has_unscored_cause"] = bool(row.pop("unscored_cause"))
        rows[key] = row | {"texts_sha256": hashlib.sha256(texts).hexdigest()[:16]}
    return rows


def _transpose_rows(rows):
    """Return `rows` by column, which is shorter. A column with one distinct value becomes that value."""
    columns = {name: [row[name] for row in rows.values()] for name in next(iter(rows.values()))}
    return {"(rows)": list(rows)} | {
        name: values[0] if len(set(values)) == 1 else values for name, values in columns.items()
    }


def _read_history(project):
    columns = ["author", "command", "variants", "calls", "saved", "failures", "prompt_tokens", "cost"]
    return json.loads(project.history()[columns].to_json(orient="values"))


@cache
def _read_store():
    with enter_temporary_directory(extract_archive=True), run_fake_services():
        results = {
            command: run_json_command(command, "--suite", "support", exit_codes=(0, 1, 3))
            for command in READ_COMMANDS
        }
        projects = {suite: Groundboard(suite=suite) for suite in SUITES}
        exports = {suite: _transpose_rows(_read_export(projects[suite])) for suite in SUITES}
        histories = {suite: _read_history(projects[suite]) for suite in ("assistants", "batched", "imported")}
    return results, exports, histories


def observe_store_contents():
    results, exports, histories = _read_store()
    return {"commands": remove_prose(results), "exports": exports, "histories": histories}


def _count_missing_rows(path):
    """Return how many of STORE's rows the store at `path` lacks, both being in the current format."""
    tables, other_tables = dump_tables(STORE), dump_tables(path)
    return sum(row not in other_tables[table] for table, rows in tables.items() for row in rows)


def _describe_copy(path):
    copy, original = Groundboard(path, suite="support"), Groundboard(STORE, suite="support")
    return {
        "missing_row_count": _count_missing_rows(path),
        "export_equals_original": _read_export(copy) == _read_export(original),
        "variants": copy.variants()["variant"].tolist(),
    }


def _collect_keys_without_table_names(output):
    """Return the key types of `output` without the counts by table, which depend on the store's format."""
    types = collect_key_types(output)
    return {path: types[path] for path in types if not path.startswith(("added.", "received.", "sent."))}


def _is_valid_sync_file(path):
    match = _SYNC_FILE_NAME.fullmatch(path.relative_to("new-remote").as_posix())
    content = path.read_bytes()
    checksum = hashlib.sha256(content).hexdigest()[:32]
    return bool(match) and (int(match["size"]), match["checksum"]) == (len(content), checksum)


def observe_sync():
    with enter_temporary_directory(extract_archive=True):
        released_files = set(Path("remote").rglob("*"))
        with set_environment(GROUNDBOARD_DB="synced.duckdb", GROUNDBOARD_SYNC="remote"):
            result = run_json_command("sync")
        has_uploaded_again = set(Path("remote").rglob("*")) != released_files
        copy = _describe_copy("synced.duckdb")
        Groundboard("synced.duckdb").sync("new-remote")
        new_files = [path for path in Path("new-remote").rglob("*") if path.is_file()]
        return copy | {
            "uploads_what_it_downloaded": has_uploaded_again,
            "file_names_have_size_and_checksum": bool(new_files) and all(map(_is_valid_sync_file, new_files)),
            "json_keys": _collect_keys_without_table_names(result["output"]),
        }


def observe_merge():
    with enter_temporary_directory(extract_archive=True):
        released_bytes = STORE.read_bytes()
        inputs.write_jsonl("own.jsonl", [inputs.build_case(30) | {"response": "Yes.", "groundedness": 5}])
        Groundboard("merged.duckdb", suite="own").import_results("own.jsonl", "own")
        result = run_json_command(f"merge {STORE} --db merged.duckdb")
        is_source_unchanged = STORE.read_bytes() == released_bytes
        return _describe_copy("merged.duckdb") | {
            "source_is_unchanged": is_source_unchanged,
            "own_row_count": len(Groundboard("merged.duckdb", suite="own").rows("own")),
            "json_keys": _collect_keys_without_table_names(result["output"]),
        }


def _restore_pending_batch(services):
    state = json.loads(Path("pending_batch.json").read_text())
    services.files[state["input_file_id"]] = BatchFile(state["input_file_name"], b"")
    services.files["file-output"] = BatchFile("results.jsonl", state["output"].encode(), "batch_output")
    services.jobs[state["id"]] = BatchJob(
        state["id"],
        state["input_file_id"],
        [],
        is_azure=True,
        status="completed",
        output_file_id="file-output",
    )


def observe_rescoring():
    """Repeat the paid commands on the released store and files, and count the requests that they send."""
    with enter_temporary_directory(extract_archive=True), run_fake_services() as (services, foundry):
        # Restore it first, because any other run would abandon a batch that the service does not have.
        _restore_pending_batch(services)
        request_counts, results = {}, {}
        for step, command in {"pending batch": PENDING_BATCH_COMMAND, **PAID_COMMANDS}.items():
            results[step] = run_json_command(command)["output"]
            request_counts[step] = len(services.requests) + services.stats["create"]
            services.reset()
        score_every_metric(foundry)
        request_counts["every metric"] = len(services.requests) + len(foundry.requests)

        return {
            "request_counts": request_counts,
            "files_left_at_batch_service": len(services.files),
            "revision_counts": {
                suite: Groundboard(suite=suite).variants().set_index("variant")["revisions"].to_dict()
                for suite in ("support", "chats", "metrics")
            },
            "stored_results": remove_prose(
                {step: results[step] for step in ("recheck", "explain", "judges")}
            ),
            "json_keys": {step: collect_key_types(results[step]) for step in ("judges", "pending batch")},
        }


@cache
def _run_other_commands():
    with enter_temporary_directory(extract_archive=True), run_fake_services():
        results = {"backup": run_json_command("backup backup.duckdb")}
        for command in OTHER_COMMANDS:
            results[command] = run_json_command(command, "--suite", "support", exit_codes=(0, 2))
        Groundboard(suite="metrics").export("rows.parquet")
        columns = {
            "export, CSV": list(_read_csv("rows.csv")[0]),
            "export, Parquet, every metric": pyarrow.parquet.read_schema("rows.parquet").names,
            "triage": list(_read_csv("baseline_triage.csv")[0]),
            **{f"labels export, {path.name}": list(_read_csv(path)[0]) for path in Path("routed").iterdir()},
        }
        contents = {
            "triage rows": [
                [row[name] for name in ("id", "answer_key", "pattern", "note")]
                for row in _read_csv("baseline_triage.csv")
            ],
            "report has the decision": inputs.DECISION in Path("report.md").read_text(encoding="utf-8"),
        }
    return results, columns, contents


def observe_store_json_keys():
    results = _read_store()[0] | _run_other_commands()[0]
    return {
        command: {"(exit code)": result["exit_code"]} | collect_key_types(result["output"])
        for command, result in results.items()
    }


def observe_written_files():
    """Map each column to its index, so that a column may be appended but not inserted or moved."""
    _, columns, contents = _run_other_commands()
    indexes = {file: {name: index for index, name in enumerate(columns[file])} for file in sorted(columns)}
    return {"columns": indexes, **contents}


def observe_demo_json_keys():
    with enter_temporary_directory(), set_environment():
        return collect_key_types(run_json_command("demo --no-serve")["output"])
