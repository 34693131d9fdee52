"""Encode calls as a batch's input file, and decode its result file into outcomes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from threading import Event
from typing import IO, NamedTuple

from groundboard.clients.batch import BatchClient
from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.retry import ErrorKind
from groundboard.clients.service import StatusCallback
from groundboard.model.errors import SettingsError
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import Outcome
from groundboard.scorers.base import Scorer, ScoringCall
from groundboard.scorers.chat.judge import ChatJudge
from groundboard.scorers.chat.prompt import JudgePrompt, create_prompt

# OpenAI's limit. Azure's is twice that, but with the SDK's prompts a file reaches the byte limit first.
MAX_BATCH_CALLS = 50_000
MAX_BATCH_BYTES = 200_000_000

_REQUEST_LINE_FORMAT = b'{"custom_id":"%s_%d","method":"POST","url":"/v1/chat/completions","body":%s}\n'
_NOT_EXECUTED_CODES = ("batch_expired", "batch_cancelled")


class BatchResult(NamedTuple):
    metric: str
    input_hash: int
    outcome: Outcome
    hint: str = ""
    """How to fix the failure if it is fatal, or an empty string."""


def get_batch_config(judge: Scorer, deployment: str | None = None) -> JudgeConfig:
    """Return the judge's configuration for batches, with `deployment` as an override."""
    if not isinstance(judge, ChatJudge):
        raise SettingsError("Only the azure and openai judges have batches. Name one with --judge.")
    return replace(judge.config, deployment=deployment) if deployment else judge.config


class BatchJudge:
    """The writer of a batch's requests and the reader of its results."""

    def __init__(
        self,
        config: JudgeConfig,
        get_metric: Callable[[str], Metric],
        stop: Event,
        report_status: StatusCallback,
    ) -> None:
        @cache
        def get_prompt(metric_name: str) -> JudgePrompt:
            # Live calls use `max_reply_tokens`, but a batch cannot repeat a truncated call.
            return create_prompt(
                get_metric(metric_name),
                model=config.deployment,
                reasoning=config.reasoning,
                reply_tokens=config.reply_tokens,
            )

        self._get_prompt = get_prompt
        self.client = BatchClient(config, stop, report_status)

    def write_requests(self, calls: Iterable[ScoringCall], file: IO[bytes]) -> Iterator[ScoringCall]:
        """Write `calls` to `file`, and yield each once it is written. Stop at `MAX_BATCH_BYTES`."""
        byte_count = 0
        for call in calls:
            metric_name = call.metric.name
            line = _REQUEST_LINE_FORMAT % (
                metric_name.encode(),
                call.input_hash,
                self._get_prompt(metric_name).build_request(call.inputs),
            )
            if byte_count and byte_count + len(line) > MAX_BATCH_BYTES:
                return
            byte_count += file.write(line)
            yield call

    def read_results(self, file: IO[bytes], metrics: Collection[str]) -> Iterator[BatchResult]:
        """Yield the results for `metrics`. Skip unexecuted calls, and lines with an invalid `custom_id`."""
        for line in map(self.client.decode_body, file):
            if not isinstance(line, dict):
                continue
            metric, _, input_hash = str(line.get("custom_id")).rpartition("_")
            response, error = line.get("response") or {}, line.get("error")
            if metric not in metrics or not input_hash.removeprefix("-").isdecimal():
                continue
            if isinstance(error, dict) and error.get("code") in _NOT_EXECUTED_CODES:
                continue
            status, body = response.get("status_code"), response.get("body")
            if status == 200 and isinstance(body, dict) and not error:
                yield BatchResult(metric, int(input_hash), self._get_prompt(metric).parse_reply(body))
                continue
            call_error = self.client.classify_error(status or 400, error or body, {})
            hint = call_error.detail if call_error.kind is ErrorKind.FATAL else ""
            yield BatchResult(metric, int(input_hash), call_error.failure, hint=hint)
