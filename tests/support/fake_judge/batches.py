"""The fake judge with a Batch API, written from the documentation of Azure OpenAI and OpenAI.

Under /openai/v1 it behaves as Azure does: a capitalized status, null counts, "" for no file, an empty
error file after a success, and a required batch deployment.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import override

import orjson
from aiohttp import web

from tests.support.fake_judge.prompts import parse_judge_call
from tests.support.fake_judge.replies import Fault
from tests.support.fake_judge.server import FakeJudge

_RUNNING_STATUSES = ("validating", "in_progress")


@dataclass
class BatchFile:
    name: str
    content: bytes
    purpose: str = "batch"


@dataclass
class BatchJob:
    id: str
    input_file_id: str
    lines: list[bytes]
    is_azure: bool
    status: str = "validating"
    error: tuple[str, str] | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    answered_count: int = 0
    poll_count: int = 0

    @property
    def token_count(self):
        return sum(map(len, self.lines)) // 4


@dataclass(kw_only=True)
class FakeBatchJudge(FakeJudge):
    hold: bool = False
    """Whether batches stay in progress. Otherwise a batch ends at its second poll."""
    final_status: str = "completed"
    answered_proportion: float = 1
    """The proportion of a batch's lines that are answered before it ends."""
    batch_deployments: Collection[str] | None = None
    max_lines: int = 50_000
    max_bytes: int = 200_000_000
    max_enqueued_tokens: int | None = None
    fails_fast: bool = False
    """Whether a batch above `max_enqueued_tokens` is rejected at creation, as in some Azure regions."""
    before: Callable[[str], Fault | None] = lambda operation: None
    """A hook that takes the operation's name, such as "upload". A returned fault replaces the operation."""
    after: Callable[[str], Fault | None] = lambda operation: None
    """A hook like `before`, called after the operation. A returned fault replaces only the reply."""

    files: dict[str, BatchFile] = field(default_factory=dict, init=False, repr=False)
    jobs: dict[str, BatchJob] = field(default_factory=dict, init=False, repr=False)
    api_requests: list[web.Request] = field(default_factory=list, init=False, repr=False)
    """Every request to the files and batches routes."""
    _id_counter: itertools.count = field(default_factory=itertools.count, init=False)

    @property
    def submitted_lines(self):
        """The lines of every batch that has not failed validation."""
        return [line for job in self.jobs.values() if not job.error for line in job.lines]

    @override
    def get_routes(self):
        operations = [
            ("upload", "POST", "files", self._upload_file),
            ("list_files", "GET", "files", self._list_files),
            ("file", "GET", "files/{id}", self._retrieve_file),
            ("download", "GET", "files/{id}/content", self._download_file),
            ("delete", "DELETE", "files/{id}", self._delete_file),
            ("create", "POST", "batches", self._create_batch),
            ("list", "GET", "batches", self._list_batches),
            ("retrieve", "GET", "batches/{id}", self._retrieve_batch),
            ("cancel", "POST", "batches/{id}/cancel", self._cancel_batch),
        ]
        return super().get_routes() + [
            web.route(method, f"{root}/{path}", self._wrap_handler(operation, handler))
            for root in ("/openai/v1", "/v1")
            for operation, method, path, handler in operations
        ]

    def _wrap_handler(self, operation, handler):
        """Return `handler` with request counting, authentication and the `before` and `after` hooks."""

        async def handle_request(request):
            self.stats[operation] += 1
            self.api_requests.append(request)
            reply = self._check_key(request.headers) or await asyncio.to_thread(self.before, operation)
            if not reply:
                try:
                    reply = await handler(request)
                except KeyError:
                    reply = Fault(404, "not_found", "The stand-in has no such object.")
                reply = await asyncio.to_thread(self.after, operation) or reply
            if isinstance(reply, Fault):
                return await self._send_fault(request, reply)
            return web.Response(body=reply) if isinstance(reply, bytes) else web.json_response(reply)

        return handle_request

    def _add_file(self, file):
        self.files[file_id := f"file-{next(self._id_counter)}"] = file
        return file_id

    def _describe_file(self, file_id, status="processed"):
        file = self.files[file_id]
        return {
            "id": file_id,
            "object": "file",
            "filename": file.name,
            "purpose": file.purpose,
            "status": status,
        }

    async def _upload_file(self, request):
        form = await request.post()
        with form["file"].file as upload:
            file = BatchFile(form["file"].filename, upload.read(), form["purpose"])
        if file.purpose != "batch" or not file.name.endswith(".jsonl") or len(file.content) > self.max_bytes:
            return Fault(400, "invalid_file", "A batch's file is JSONL, and within the limit.")
        return self._describe_file(self._add_file(file), "pending" if _is_azure(request) else "processed")

    async def _retrieve_file(self, request):
        return self._describe_file(request.match_info["id"])

    async def _list_files(self, request):
        return _paginate(request, list(map(self._describe_file, self.files)))

    async def _download_file(self, request):
        return self.files[request.match_info["id"]].content

    async def _delete_file(self, request):
        del self.files[request.match_info["id"]]
        return {"id": request.match_info["id"], "object": "file", "deleted": True}

    async def _create_batch(self, request):
        body, is_azure = await request.json(), _is_azure(request)
        endpoint = "/chat/completions" if is_azure else "/v1/chat/completions"
        if (body["endpoint"], body["completion_window"]) != (endpoint, "24h"):
            return Fault(400, "invalid_value", "Another endpoint or window.")
        file_id = body["input_file_id"]
        job = BatchJob(
            f"batch_{next(self._id_counter)}", file_id, self.files[file_id].content.splitlines(), is_azure
        )
        job.error = self._validate_job(job)
        if self.fails_fast and job.error and job.error[0] == "token_limit_exceeded":
            return Fault(400, *job.error)
        self.jobs[job.id] = job
        return _describe_job(job)

    async def _list_batches(self, request):
        return _paginate(request, list(map(_describe_job, self.jobs.values())))

    async def _retrieve_batch(self, request):
        job = self.jobs[request.match_info["id"]]
        job.poll_count += 1
        if job.status == "validating":
            job.status = "failed" if job.error else "in_progress"
        if job.status == "in_progress" and job.poll_count > 1 and not self.hold:
            self.finish_job(job)
        elif job.status == "cancelling":
            self.finish_job(job, "cancelled")
        return _describe_job(job)

    async def _cancel_batch(self, request):
        job = self.jobs[request.match_info["id"]]
        if job.status not in _RUNNING_STATUSES:
            return Fault(409, "conflict", "The batch is not running.")
        job.status = "cancelling"
        return _describe_job(job)

    def _validate_job(self, job):
        custom_ids, models = set(), set()
        for line in map(orjson.loads, job.lines):
            if (line["method"], line["url"]) != ("POST", "/v1/chat/completions"):
                return "url_mismatch", "A line names another URL."
            custom_ids.add(line["custom_id"])
            models.add(line["body"]["model"])
        enqueued_token_count = sum(
            other_job.token_count
            for other_job in self.jobs.values()
            if other_job.status in _RUNNING_STATUSES and not other_job.error
        )
        checks = {
            ("empty_file", "The file has no line."): not job.lines,
            ("too_many_tasks", "The file has too many lines."): len(job.lines) > self.max_lines,
            ("duplicate_custom_id", "Two lines have one id."): len(custom_ids) < len(job.lines),
            ("model_mismatch", "The lines name several models."): len(models) > 1,
            ("model_not_found", "No such model."): self.deployments and not models <= set(self.deployments),
            ("invalid_request", "The SKU is not globalbatch."): job.is_azure
            and self.batch_deployments is not None
            and not models <= set(self.batch_deployments),
            (
                "token_limit_exceeded",
                f"Limit: {self.max_enqueued_tokens} enqueued tokens.",
            ): self.max_enqueued_tokens and enqueued_token_count + job.token_count > self.max_enqueued_tokens,
        }
        return next((error for error, has_failed in checks.items() if has_failed), None)

    def finish_job(self, job, final_status=None):
        """Finish `job` with `final_status`, and write its results in reverse order."""
        final_status = final_status or self.final_status
        job.answered_count = round(self.answered_proportion * len(job.lines))
        unprocessed_error = {"code": f"batch_{final_status}", "message": "The batch ended before this line."}
        output, errors = [], []
        for index, raw_line in reversed(list(enumerate(job.lines))):
            line = orjson.loads(raw_line)
            response = (
                self._build_line_response(line["body"], len(raw_line) // 4)
                if index < job.answered_count
                else None
            )
            result = {
                "custom_id": line["custom_id"],
                "response": response,
                "error": None if response else unprocessed_error,
            }
            if response or final_status != "failed":
                (output if response and response["status_code"] == 200 else errors).append(
                    orjson.dumps(result) + b"\n"
                )
        job.output_file_id, job.error_file_id = (
            self._add_file(BatchFile("results.jsonl", b"".join(lines), "batch_output"))
            if lines or job.is_azure
            else None
            for lines in (output, errors)
        )
        job.status = final_status

    def _build_line_response(self, body, prompt_tokens):
        call = parse_judge_call(body, body["model"])
        reply = self._check_request(body, call) or self._select_reply(call)
        if isinstance(reply, Fault):
            error = {"code": reply.code, "message": reply.message}
            return {"status_code": reply.status or 500, "body": {"error": error}}
        return {"status_code": 200, "body": self.record_completion(call, body, reply, prompt_tokens)}


def _is_azure(request):
    return request.path.startswith("/openai/")


def _paginate(request, objects):
    """Return two objects per page, whatever limit was requested, so that pagination is exercised."""
    ids = [item["id"] for item in objects]
    start = ids.index(request.query["after"]) + 1 if "after" in request.query else 0
    return {"object": "list", "data": objects[start : start + 2], "has_more": start + 2 < len(objects)}


def _describe_job(job):
    is_validating = job.status == "validating"
    no_file, initial_count = ("", None) if job.is_azure else (None, 0)
    error = job.status == "failed" and job.error
    return {
        "id": job.id,
        "object": "batch",
        "created_at": int(time.time()),
        "input_file_id": job.input_file_id,
        "status": job.status.capitalize() if job.is_azure and is_validating else job.status,
        "output_file_id": job.output_file_id or no_file,
        "error_file_id": job.error_file_id or no_file,
        "errors": {"object": "list", "data": [{"code": error[0], "message": error[1]}]} if error else None,
        "request_counts": {
            "total": initial_count if is_validating else len(job.lines),
            "completed": initial_count if is_validating else job.answered_count,
            "failed": initial_count,
        },
    }
