"""Run a blocking function in a daemon thread."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread


def run_in_daemon_thread[T](function: Callable[[], T], name: str | None = None) -> Future[T]:
    """Return a future of `function()`. Unlike with `asyncio.to_thread`, a hang does not delay exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=resolve_future, name=name, daemon=True).start()
    return future
