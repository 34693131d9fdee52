"""Replay the scenario in an empty directory, and observe the hashes, prompts and JSON that it produces."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path

import duckdb

from tests.golden.harness import enter_temporary_directory, run_fake_services
from tests.golden.scenario import Scenario
from tests.golden.snapshots import collect_key_types
from tests.support.fake_judge.prompts import parse_judge_call

SDK_METRICS = ("groundedness", "completeness", "relevance", "coherence", "fluency", "similarity", "retrieval")
PROMPT_STEPS = (
    "every metric",
    "openai judge",
    "reasoning judge behind a gateway",
    "conversations",
    "explain",
    "ask",
)

# Each query returns a description and the hashes stored for it. Random ids are excluded. So are the keys
# of claims, notes, decisions and sign-outs, which a migration may move: released_store.py reads those back.
# The content hashes of the suite `assistants` cover measured latencies, so they are excluded too.
_REVISIONS = """(SELECT suite || '/' || variant || '@' || row_number() OVER (
                     PARTITION BY suite, variant ORDER BY created_at) AS name, content FROM revisions)"""
HASH_QUERIES = {
    "texts.id": """
        SELECT text, list(DISTINCT id ORDER BY id) FROM texts
        WHERE text NOT LIKE '%latency%' AND id IN (
            SELECT unnest([query, context, response, ground_truth, documents, extra, chunks, details])
            FROM answers)
        GROUP BY text""",
    "revisions.content": f"SELECT name, content FROM {_REVISIONS} WHERE name NOT LIKE 'assistants/%'",
    "answers: case_key, asked, conversation": f"""
        SELECT DISTINCT name || ' ' || case_id, [case_key, asked, conversation]
        FROM answers JOIN {_REVISIONS} USING (content) WHERE NOT regexp_matches(name, '^support/[^b]')""",
    "numbers.id": f"""
        SELECT revision.name || ' ' || numbers.name, id
        FROM numbers JOIN {_REVISIONS} AS revision USING (content)
        WHERE revision.name NOT LIKE 'assistants/%'""",
    "setups.id": """
        SELECT concat_ws(' ', judge, sdk_version, rubric, endpoint, deployment, reasoning), id FROM setups""",
    "scorings.source": """
        SELECT concat_ws(' ', metric, judge, deployment, scorings.rubric),
               list(DISTINCT source ORDER BY source)
        FROM scorings JOIN setups ON setups.id = setup GROUP BY 1""",
    "judgements.subject": """
        SELECT concat_ws(' ', metric, purpose, source), list(DISTINCT subject ORDER BY subject)
        FROM judgements JOIN (SELECT DISTINCT metric, source FROM scorings) USING (source) GROUP BY 1""",
    "judgements.id of imports": """
        SELECT metric, list(DISTINCT judgements.id ORDER BY judgements.id)
        FROM judgements JOIN scorings USING (source) WHERE suite = 'imported' GROUP BY metric""",
    "rechecks.id": """
        SELECT concat_ws(' ', metric, source, second_source), id FROM rechecks
        WHERE source IN (SELECT source FROM scorings)""",
    "noise_samples: id, pair": """
        SELECT second_source::VARCHAR, [id, pair] FROM noise_samples WHERE size = 3""",
    "labels.answer": """
        SELECT DISTINCT concat_ws(' ', kind, variant, case_id), answer FROM labels
        WHERE kind IN ('pattern', 'verdict')""",
}


def _read_stored_hashes():
    with duckdb.connect("groundboard.duckdb", read_only=True) as connection:
        hashes = {
            name: dict(sorted(connection.execute(query).fetchall())) for name, query in HASH_QUERIES.items()
        }
        directory_hashes = connection.execute("SELECT folder FROM local_events").fetchall()
    # The path differs between runs, so the hash is recomputed here.
    path_digest = hashlib.blake2b(os.fsencode(Path("support").resolve()), digest_size=8).digest()
    path_hash = int.from_bytes(path_digest, "little", signed=True)
    return hashes | {"local_events.folder is the hash of the path": (path_hash,) in directory_hashes}


def _read_answer_fingerprints():
    """Return the cache key of each generated answer, without the checksum, which covers the latency."""
    return {
        f"{path.name} {row['id']}": row["fingerprint"].partition(":")[0]
        for path in sorted(Path("assistants").glob("*_responses.jsonl"))
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines())
    }


def _describe_request(path, body):
    """Return a sort key and a snapshot. The SDK's rubrics are digests, and other messages are lines."""
    if "model" not in body:
        return path, {"path": path, "body": body}
    call = parse_judge_call(body, body["model"])
    if call.metric in SDK_METRICS:
        serialized = json.dumps(body["messages"], sort_keys=True).encode()
        messages = f"sha256:{hashlib.sha256(serialized).hexdigest()}"
    else:
        messages = [message | {"content": message["content"].split("\n")} for message in body["messages"]]
    return call.metric, {"path": path, "body": body | {"messages": messages}}


def _group_requests(requests):
    """Return the distinct `(path, body)` pairs by kind, in an order that does not depend on arrival."""
    groups = {}
    for kind, snapshot in (_describe_request(*request) for request in requests):
        if snapshot not in groups.setdefault(kind, []):
            groups[kind].append(snapshot)
    return {
        kind: sorted(group, key=lambda snapshot: json.dumps(snapshot, sort_keys=True))
        for kind, group in sorted(groups.items())
    }


@cache
def replay_scenario():
    with enter_temporary_directory(), run_fake_services() as (services, foundry):
        scenario = Scenario(services, foundry)
        scenario.run_steps()
        hashes = _read_stored_hashes() | {"ask fingerprints": _read_answer_fingerprints()}
    return scenario, hashes


def _get_batch_lines(scenario):
    (job,) = scenario.services.jobs.values()
    return [json.loads(line) for line in job.lines]


def observe_hashes():
    scenario, hashes = replay_scenario()
    return hashes | {"batch custom_id": sorted(line["custom_id"] for line in _get_batch_lines(scenario))}


def observe_prompts():
    scenario, _ = replay_scenario()
    requests = {
        step: [(request.path, json.loads(request.body)) for request in scenario.requests[step]]
        for step in PROMPT_STEPS
    }
    requests["batch"] = [(line["url"], line["body"]) for line in _get_batch_lines(scenario)]
    requests["foundry"] = [(body["testing_criteria"][0]["name"], body) for body in scenario.foundry.requests]
    return {step: _group_requests(step_requests) for step, step_requests in requests.items()}


def observe_scenario_json_keys():
    scenario, _ = replay_scenario()
    return {step: collect_key_types(result["output"]) for step, result in scenario.results.items()}
