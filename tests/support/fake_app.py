"""A fake app (or any service that accepts JSON), and helpers for a suite that calls it."""

import asyncio
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

from aiohttp import web

from tests.support.cli import run_cli
from tests.support.fake_judge import FakeJudge
from tests.support.fake_judge.server import Request

SUITE = Path("suite")


def build_azure_reply(answer, chunks=("a.md: Bikes ship free.",)):
    return {"message": {"role": "assistant", "content": answer}, "context": {"data_points": {"text": chunks}}}


@dataclass(kw_only=True)
class FakeApp(FakeJudge):
    reply: object = None
    """A function of the request body that returns JSON or a `web.Response`.

    When it is None or returns None, the app replies in the format of Azure's RAG chat sample.
    """
    answer_text: str = "Bikes ship free."
    bodies: list = field(default_factory=list)

    @property
    def questions(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    @override
    def get_routes(self):
        return [web.post("/{path:.*}", self._handle_request)]

    async def _handle_request(self, request):
        raw_body = await request.read()
        self.requests.append(Request(request.path_qs, request.headers, raw_body))
        self.bodies.append(body := json.loads(raw_body))
        self.stats["in_flight"] += 1
        self.stats["max_in_flight"] = max(self.stats["max_in_flight"], self.stats["in_flight"])
        await asyncio.sleep(self.latency)
        self.stats["in_flight"] -= 1
        reply = self.reply(body) if self.reply else None
        if isinstance(reply, web.Response):
            return reply
        return web.json_response(build_azure_reply(self.answer_text) if reply is None else reply)


def write_questions(variants, cases=4, **fields):
    """Write variants.toml and cases.jsonl. `cases` is a list of rows, or a count of cases with `fields`."""
    if isinstance(cases, int):
        cases = [
            {"id": f"c{index}", "query": f"What is question {index}?", **fields} for index in range(cases)
        ]
    SUITE.mkdir(exist_ok=True)
    (SUITE / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    (SUITE / "variants.toml").write_text(variants)


def read_generated_answers(variant="app"):
    return [json.loads(line) for line in (SUITE / f"{variant}_responses.jsonl").read_text().splitlines()]


def run_ask(*args, expect=0):
    return run_cli("ask", SUITE, *args, expect=expect)
