"""Time `ask` and `score` against promptfoo's HTTP provider with a model-graded assertion.

Both use one app and one judge on loopback, at the same concurrency. For each case promptfoo makes one
short judge call and Groundboard makes two, one with the SDK's long rubric, which favors promptfoo. Run
as a module, this file serves the app.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import orjson
from aiohttp import web

from benchmarks.speed import peers
from benchmarks.speed.harness import (
    CHECKOUT,
    GROUNDBOARD,
    BenchmarkResult,
    FakeServer,
    TimedRun,
    run_fake_judge,
    run_in_background,
    time_process,
)
from benchmarks.speed.scoring import CALLS_PER_CASE
from benchmarks.speed.suites import write_suite

CASE_COUNT = 10_000
CONCURRENCY = 64
TARGET_SPEEDUP = 5


def measure_generation(work_directory: Path, case_count: int = CASE_COUNT):
    source_suite = write_suite(work_directory / "app", case_count)
    suite = work_directory / "generated"
    suite.mkdir()
    questions = [
        {"id": row["id"], "query": row["query"]} for row in _read_jsonl(source_suite / "cases.jsonl")
    ]
    (suite / "cases.jsonl").write_bytes(b"\n".join(map(orjson.dumps, questions)))
    serve_command = (sys.executable, "-m", __name__, source_suite)
    with (
        run_fake_judge() as judge,
        run_in_background(*serve_command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process,
    ):
        app = FakeServer(process.stdout.readline().strip())
        (suite / "variants.toml").write_text(f'[app]\nurl = "{app.url}/chat"\n')
        flags = ("--concurrency", CONCURRENCY, "--db", "generated.duckdb")
        ask_run = time_process(*GROUNDBOARD, "ask", suite, *flags, cwd=work_directory)
        score_run = time_process(
            *GROUNDBOARD, "score", suite, *flags, cwd=work_directory, env=judge.environment
        )
        app.check_call_count(case_count, ask_run)
        judge.check_call_count(CALLS_PER_CASE * case_count, score_run)
        total_seconds = ask_run.seconds + score_run.seconds
        measured = (
            f"{total_seconds:.1f} s: ask {ask_run.seconds:.1f} ({case_count / ask_run.seconds:,.0f} calls/s)"
        )
        yield BenchmarkResult(
            f"{case_count:,} cases, {CONCURRENCY} at once", f"{measured}, score {score_run.seconds:.1f}"
        )
        if "promptfoo" in peers.find_available_runners():
            promptfoo_run = _run_promptfoo(work_directory / "promptfoo", questions, app, judge)
            app.check_call_count(case_count, promptfoo_run)
            judge.check_call_count(case_count, promptfoo_run)
            measured = (
                f"{promptfoo_run.seconds:.1f} s, {promptfoo_run.seconds / total_seconds:.1f} times as long"
            )
            yield BenchmarkResult(
                "  against promptfoo",
                measured,
                f"{TARGET_SPEEDUP} times",
                promptfoo_run.seconds >= TARGET_SPEEDUP * total_seconds,
            )


def _run_promptfoo(directory: Path, questions: list[dict], app: FakeServer, judge: FakeServer) -> TimedRun:
    request = {
        "url": f"{app.url}/chat",
        "method": "POST",
        "headers": {"Content-Type": "application/json"},
        "body": {"messages": [{"role": "user", "content": "{{prompt}}"}]},
        "transformResponse": "json.context.data_points.text.join(' ') + ' ANSWER: ' + json.message.content",
    }
    rubric = {"type": "llm-rubric", "value": "The text after ANSWER: is supported by the text before it."}
    config = {
        "prompts": ["{{query}}"],
        "providers": [{"id": "http", "config": request}],
        "defaultTest": {"assert": [rubric], "options": {"provider": peers.build_promptfoo_provider(judge)}},
        "tests": "file://tests.json",
    }
    directory.mkdir()
    (directory / "tests.json").write_text(json.dumps([{"vars": row} for row in questions]))
    return peers.run_promptfoo_eval(directory, config, CONCURRENCY)


def _read_jsonl(file: Path) -> list[dict]:
    return list(map(orjson.loads, file.read_bytes().splitlines()))


async def _serve_app(source_suite: Path) -> None:
    """Serve the answers of `source_suite`, in the protocol of Azure's RAG chat samples."""
    replies = {
        case["query"]: orjson.dumps(
            {"message": {"content": row["response"]}, "context": {"data_points": {"text": [case["context"]]}}}
        )
        for case, row in zip(
            _read_jsonl(source_suite / "cases.jsonl"),
            _read_jsonl(source_suite / "v0_responses.jsonl"),
            strict=True,
        )
    }
    counts = {"answered": 0}

    async def handle_request(request: web.BaseRequest) -> web.Response:
        if request.method == "GET":
            return web.json_response({"answered": counts.pop("answered", 0)})
        reply = replies[orjson.loads(await request.read())["messages"][-1]["content"]]
        counts["answered"] = counts.get("answered", 0) + 1
        return web.Response(body=reply, content_type="application/json")

    runner = web.ServerRunner(web.Server(handle_request, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve_app(Path(sys.argv[1])))
