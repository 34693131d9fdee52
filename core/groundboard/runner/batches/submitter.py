"""Submit, poll and collect one batch. Every step is recoverable if the process is killed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from tempfile import TemporaryFile, gettempdir
from typing import IO, Literal

import numpy as np

from groundboard.clients.batch import QUEUE_FULL_CODE, BatchRejectedError, RemoteBatch
from groundboard.model.clock import get_utc_now
from groundboard.model.errors import JudgeUnavailableError, SettingsError, StoreError
from groundboard.model.formatting import format_count
from groundboard.model.hashing import combine_hashes
from groundboard.model.outcomes import Score
from groundboard.runner.recorder import RunRecorder
from groundboard.scorers.chat.batch import BatchJudge, BatchResult
from groundboard.store.batches import StoredBatch, add_batch, add_batch_step
from groundboard.store.judgements import NewJudgement, add_judgements

# How long to wait for an interrupted submission to appear in the service's list of batches.
SUBMISSION_TIMEOUT_SECONDS = 180
_RESULTS_PER_WRITE = 10_000


@dataclass(frozen=True)
class BatchStatus:
    """The state of a batch at its last poll."""

    state: Literal["validating", "running", "collected", "incomplete", "queue_full", "dropped"]
    """The calls of a `queue_full` or `dropped` batch can be submitted again."""
    answered_count: int = 0
    error: str = ""
    """For `incomplete`, an error that every batch would have, with a hint."""

    @property
    def is_active(self) -> bool:
        return self.state in ("validating", "running")


@contextmanager
def open_temporary_file() -> Iterator[IO[bytes]]:
    """Open an anonymous temporary file, so that a killed process leaves no request text on disk."""
    try:
        with TemporaryFile() as file:
            yield file
    except OSError as error:
        raise StoreError(
            f"Cannot write a batch's file in {gettempdir()} ({error.strerror}). "
            "Free some space there or set TMPDIR, then run the same command again."
        ) from None


class BatchSubmitter:
    """Performs and records the steps of a batch. The caller must hold the lock on the batch's id."""

    def __init__(
        self, recorder: RunRecorder, judge: BatchJudge, on_results: Callable[[list[BatchResult]], None]
    ) -> None:
        self._recorder, self._store, self._on_results = recorder, recorder.store, on_results
        self._judge, self._client = judge, judge.client

    def submit_batch(self, batch: StoredBatch, file: IO[bytes]) -> BatchStatus:
        with self._store.transaction():
            self._recorder.write_history_entry()
            add_batch(self._store, batch)
        try:
            file_id = self._client.upload_file(batch.file_name, file)
        except BatchRejectedError:
            add_batch_step(self._store, batch, "cleared")
            raise
        add_batch_step(self._store, batch, "uploaded", file_id)
        try:
            remote = self._client.submit_batch(file_id)
        except BatchRejectedError as error:
            self._end_batch(batch)
            if QUEUE_FULL_CODE in error.service_message:
                return BatchStatus("queue_full", error=error.service_message)
            raise
        add_batch_step(self._store, batch, "submitted", remote.id)
        return BatchStatus("running" if remote.status == "in_progress" else "validating")

    def poll_batch(self, batch: StoredBatch) -> BatchStatus:
        if "ended" in batch.steps:
            self._delete_files(batch)
            return BatchStatus("dropped")
        if "submitted" in batch.steps:
            remote = self._fetch_remote_batch(batch)
        elif "uploaded" in batch.steps:
            uploaded_at, file_id = batch.steps["uploaded"]
            has_timed_out = get_utc_now() - uploaded_at > timedelta(seconds=SUBMISSION_TIMEOUT_SECONDS)
            if remote := self._client.find_batch_by_input_file(file_id):
                add_batch_step(self._store, batch, "submitted", remote.id)
            elif not has_timed_out:
                return BatchStatus("validating")
        else:
            remote = None
        if remote is None:
            self._end_batch(batch)
            return BatchStatus("dropped")
        if remote.has_ended:
            return self._collect_results(batch, remote)
        return BatchStatus(
            "validating" if remote.status == "validating" else "running", remote.finished_count
        )

    def _fetch_remote_batch(self, batch: StoredBatch) -> RemoteBatch | None:
        remote_id = batch.get_step_detail("submitted")
        remote = self._client.get_batch(remote_id)
        if remote is None and "missing" not in batch.steps:
            add_batch_step(self._store, batch, "missing")
            raise SettingsError(
                f"The service does not know the batch {remote_id}, which holds "
                f"{format_count(batch.call_count, 'call')}. If it was sent with another project's key, "
                "run the command "
                "with that key. Otherwise, the next run abandons the batch and pays for its calls again."
            )
        return remote

    def _collect_results(self, batch: StoredBatch, remote: RemoteBatch) -> BatchStatus:
        result_count, fatal_error = 0, ""
        for results in self._download_results(batch, remote):
            self._save_results(batch, results)
            result_count += len(results)
            fatal_error = fatal_error or next((result.hint for result in results if result.hint), "")
        self._end_batch(batch, remote.result_file_ids)
        if not result_count and QUEUE_FULL_CODE in remote.error_message:
            return BatchStatus("queue_full", error=remote.error_message)
        if not result_count and remote.status == "failed" and remote.error_message:
            return BatchStatus("incomplete", error=self._client.format_rejection(remote.error_message))
        if result_count < batch.call_count:
            cause = f" ({remote.error_message})" if remote.error_message else ""
            self._recorder.progress.add_warning(
                f"The batch {remote.id} ended as {remote.status}{cause}, "
                f"with no reply to {batch.call_count - result_count:,} of its "
                f"{format_count(batch.call_count, 'call')}."
            )
        return BatchStatus(
            "incomplete" if fatal_error or result_count < batch.call_count else "collected", error=fatal_error
        )

    def _download_results(self, batch: StoredBatch, remote: RemoteBatch) -> Iterator[list[BatchResult]]:
        pending_hashes = {metric: set(hashes.tolist()) for metric, hashes in batch.input_hashes.items()}

        def is_first_result(result: BatchResult) -> bool:
            hashes = pending_hashes.get(result.metric, set())
            is_pending = result.input_hash in hashes
            hashes.discard(result.input_hash)
            return is_pending

        for file_id in remote.result_file_ids:
            with open_temporary_file() as file:
                if self._client.download_file(file_id, file):
                    file.seek(0)
                    results = filter(is_first_result, self._judge.read_results(file, batch.input_hashes))
                    while chunk := list(islice(results, _RESULTS_PER_WRITE)):
                        yield chunk

    def _save_results(self, batch: StoredBatch, results: list[BatchResult]) -> None:
        timestamp = get_utc_now()
        judgements = [
            NewJudgement(batch.scorer_hashes[result.metric], result.input_hash, result.outcome, timestamp)
            for result in results
        ]
        keys = np.array([judgement.scorer_hash ^ judgement.input_hash for judgement in judgements], np.int64)
        # Deterministic ids make it safe to repeat an interrupted collection.
        ids = combine_hashes([np.full_like(keys, batch.id), keys])
        has_score = any(isinstance(result.outcome, Score) for result in results)
        with self._recorder.open_transaction(record_manifest=has_score):
            add_judgements(self._store, judgements, run_id=batch.run_id, purpose="score", ids=ids)
        self._on_results(results)

    def _end_batch(self, batch: StoredBatch, result_file_ids: tuple[str, ...] = ()) -> None:
        add_batch_step(self._store, batch, "ended", result_file_ids)
        self._delete_files(batch)

    def _delete_files(self, batch: StoredBatch) -> None:
        """Delete the batch's remote files. A failure is only a warning, and the next run retries."""
        try:
            uploaded_id = batch.get_step_detail("uploaded")
            input_file_ids = [uploaded_id] if uploaded_id else self._client.find_file_ids(batch.file_name)
            for file_id in (*input_file_ids, *batch.get_step_detail("ended")):
                self._client.delete_file(file_id)
        except (SettingsError, JudgeUnavailableError) as error:
            self._recorder.progress.add_warning(
                f"The files of {batch.file_name} are still at the service. {error}"
            )
        else:
            add_batch_step(self._store, batch, "cleared")
