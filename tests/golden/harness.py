"""The controlled environment of every observation: fake services, SDK version and working directory."""

import os
import sys
import tarfile
import threading
from collections import Counter
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import override
from unittest import mock

import trustme
from aiohttp import web
from filelock import FileLock

from tests.support.cli import run_cli
from tests.support.fake_foundry import FakeFoundry
from tests.support.fake_judge import CONTENT_FILTER, FakeBatchJudge
from tests.support.fake_judge.server import Request
from tests.support.nltk_data import write_nltk_data

ARCHIVE = Path(__file__).resolve().parents[1] / "fixtures" / "format2.tar.xz"
SDK_PACKAGE = "azure-ai-evaluation"
RELEASED_SDK_VERSION = "1.18.10"

# Endpoints are part of the cache keys, so the ports are fixed. They are below the ephemeral range, and
# differ from the 18461 of tests/store/test_format1.py.
JUDGE_PORT = 18471
FOUNDRY_PORT = 18472
PORT_LOCK_TIMEOUT_SECONDS = 180
JUDGE_URL = f"http://127.0.0.1:{JUDGE_PORT}"
GATEWAY_PREFIX = "/token-0123456789abcdef"


@dataclass(kw_only=True)
class FakeServices(FakeBatchJudge):
    """The fake judge and Batch API, plus a fake app and Content Safety service, on one port."""

    attempt_counts: Counter = field(default_factory=Counter)

    @override
    def get_routes(self):
        return [
            *super().get_routes(),
            web.post("/app/chat", self._handle_app_request),
            web.post("/contentsafety/{operation}", self._handle_correction_request),
        ]

    def select_reply(self, call):
        """Return the scripted reply to `call`, or None for the score that its marker names."""
        if call.metric == "unknown":
            return "The prompted model's answer. [groundedness=5] [completeness=5]"
        if call.metric != "groundedness":
            return None
        self.attempt_counts[call] += 1
        if "[filtered]" in call.response:
            return CONTENT_FILTER
        if "[malformed]" in call.response:
            return "This reply has no score."
        return 5 if "[unstable]" in call.response and self.attempt_counts[call] == 2 else None

    async def _handle_app_request(self, request):
        self.requests.append(Request(request.path_qs, request.headers, await request.read()))
        answer = "The app's answer. [groundedness=2] [completeness=4]"
        return web.json_response({"text": answer, "passages": ["A passage of the app."], "top_score": 0.5})

    async def _handle_correction_request(self, request):
        self.requests.append(Request(request.path_qs, request.headers, await request.read()))
        answer = "The corrected answer. [groundedness=5] [completeness=4]"
        return web.json_response(
            {"ungroundedDetected": True, "ungroundedPercentage": 0.5, "correctedText": answer}
        )


class FixedPortFoundry(FakeFoundry):
    @override
    def server_bind(self):
        self.server_address = ("127.0.0.1", FOUNDRY_PORT)
        super().server_bind()


def set_environment(**variables):
    """Return a context manager that sets `variables`, and restores all of `os.environ` on exit."""
    return mock.patch.dict(os.environ, variables)


@contextmanager
def run_fake_services():
    """Serve on the fixed ports. A machine-wide file lock serializes xdist workers and concurrent runs."""
    lock = FileLock(Path(gettempdir(), f"groundboard-port-{JUDGE_PORT}.lock"), mode=0o666)
    services = FakeServices(port=JUDGE_PORT)
    services.script = services.select_reply
    services.chat_paths = (*services.chat_paths, GATEWAY_PREFIX + services.chat_paths[0])
    authority = trustme.CA()
    with (
        lock.acquire(timeout=PORT_LOCK_TIMEOUT_SECONDS),
        services,
        FixedPortFoundry(authority) as foundry,
        authority.cert_pem.tempfile() as ca_bundle,
        set_environment(
            **services.environment,
            OPENAI_BASE_URL=f"{JUDGE_URL}/v1",
            OPENAI_API_KEY=services.key,
            CONTENT_SAFETY_ENDPOINT=JUDGE_URL,
            CONTENT_SAFETY_KEY="fake-content-safety-key",
            REQUESTS_CA_BUNDLE=ca_bundle,
            APP_TOKEN="fake-app-token",
        ),
    ):
        threading.Thread(target=foundry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield services, foundry
        finally:
            foundry.shutdown()


@contextmanager
def enter_temporary_directory(*, extract_archive=False):
    with TemporaryDirectory() as directory, chdir(directory):
        if extract_archive:
            with tarfile.open(ARCHIVE) as archive:
                archive.extractall(filter="data")
        yield


def isolate_process(directory):
    """Remove the developer's and CI's variables, and report RELEASED_SDK_VERSION as the installed SDK's.

    The version is part of every judgement's key. A dist-info in `directory` shadows the installed one,
    and a symlink beside it leads to the installed SDK's code and rubrics, which stay in use.
    """
    prefixes = ("AZURE_", "OPENAI_", "GROUNDBOARD_", "CONTENT_SAFETY_", "GITHUB_", "BUILD_", "SYSTEM_")
    for name in list(os.environ):
        if name.startswith(prefixes) or name.lower().endswith("_proxy"):
            del os.environ[name]
    write_nltk_data(directory)
    os.environ.update(GROUNDBOARD_USER="script", XDG_CACHE_HOME=str(directory), NLTK_DATA=str(directory))

    sdk_link = directory / "azure" / "ai" / "evaluation"
    sdk_link.parent.mkdir(parents=True)
    sdk_link.symlink_to(metadata.distribution(SDK_PACKAGE).locate_file("azure/ai/evaluation"))
    dist_info = directory / f"azure_ai_evaluation-{RELEASED_SDK_VERSION}.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Name: {SDK_PACKAGE}\nVersion: {RELEASED_SDK_VERSION}\n")
    sys.path.insert(0, str(directory))


def run_json_command(command, *arguments, exit_codes=(0,)):
    """Run `command`, split at spaces, with `arguments` and `--json`. Return its exit code and output."""
    result = run_cli(*command.split(), *arguments, "--json")
    assert result.exit_code in exit_codes, f"`{command}` exited with {result.exit_code}:\n{result.output}"
    return {"exit_code": result.exit_code, "output": result.json}
