"""A background run, which callers can wait for, monitor or cancel."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager

from groundboard.clients.threads import run_in_daemon_thread
from groundboard.model.errors import GroundboardError, InputError
from groundboard.runner.executor import Runner
from groundboard.runner.job import Job
from groundboard.runner.progress import Progress

_PROGRESS_INTERVAL_SECONDS = 0.1


class Run:
    """A job that runs on its own thread, starting when this object is created."""

    def __init__(
        self, job: Job, *, author: str, budget: float | None, context_manager: AbstractContextManager[None]
    ) -> None:
        """The run executes inside `context_manager`, which therefore sees any exception."""
        # The job itself is not kept, since a page may show a finished run for hours.
        self.suite, self.command, self.variants = job.suite, job.command, job.variants
        self.author = author
        self.is_interrupted = False
        """Whether SIGINT or SIGTERM arrived during `wait`."""
        runner = Runner(job, author, budget)
        self.progress = runner.progress
        self._stop_event, self._abandon_event = runner.stop_event, runner.abandon_event

        def execute_run() -> None:
            with context_manager:
                is_complete = runner.execute_jobs()
            if not is_complete and self.is_cancelled:
                self.progress.stop_reason = "interrupted" if self.is_interrupted else "cancelled"

        self._future = run_in_daemon_thread(execute_run, "groundboard-run")

    @property
    def is_finished(self) -> bool:
        return self._future.done()

    @property
    def error(self) -> BaseException | None:
        """The exception that `wait` would raise, if any."""
        return self._future.exception() if self.is_finished else None

    @property
    def is_cancelled(self) -> bool:
        return self._stop_event.is_set()

    def cancel(self) -> None:
        """Start no further call. Calls in flight finish, and their outcomes are saved."""
        self._stop_event.set()

    def wait(self, on_progress: Callable[[Progress], None] | None = None) -> Progress:
        """Block until the run ends, calling `on_progress` on this thread ten times a second.

        SIGINT or SIGTERM cancels the run. A second signal also abandons the calls in flight.
        """
        with self._catch_interrupts():
            try:
                is_finished = False
                while not is_finished:
                    is_finished = bool(wait([self._future], _PROGRESS_INTERVAL_SECONDS).done)
                    if on_progress and not self.error:
                        on_progress(self.progress)
            except BaseException:
                self.cancel()
                wait([self._future])
                raise
        self._future.result()
        return self.progress

    def add_done_callback(self, callback: Callable[[Run], None]) -> None:
        self._future.add_done_callback(lambda _: callback(self))

    @contextmanager
    def _catch_interrupts(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handlers = {
            signal_number: signal.signal(signal_number, self._handle_interrupt)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)

    def _handle_interrupt(self, *_: object) -> None:
        if self.is_interrupted:
            self._abandon_event.set()
        self.is_interrupted = True
        self.cancel()


class RunsBySuite:
    """A server's latest run of each suite. It prevents two concurrent runs on one suite."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest_by_suite: dict[str, Run] = {}

    @property
    def runs(self) -> list[Run]:
        return list(self._latest_by_suite.values())

    def has_active_run(self, suite: str) -> bool:
        run = self._latest_by_suite.get(suite)
        return run is not None and not run.is_finished

    def dismiss_run(self, run: Run) -> None:
        with self._lock:
            if run.is_finished and self._latest_by_suite.get(run.suite) is run:
                del self._latest_by_suite[run.suite]

    def start_run(self, suite: str, create_run: Callable[[], Run]) -> Run:
        """Call `create_run` and register its run. Raise `InputError` if `suite` has a run in progress."""
        with self._lock:
            if self.has_active_run(suite):
                raise InputError(f"A run on {suite} is under way. Let it finish, or cancel it.")
            run = self._latest_by_suite[suite] = create_run()
        run.add_done_callback(_log_crash)
        return run


def _log_crash(run: Run) -> None:
    if run.error and not isinstance(run.error, GroundboardError):
        logging.getLogger(__name__).error("A run failed", exc_info=run.error)
