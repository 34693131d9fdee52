"""Runs the command line in a child of a preloaded fork server, which starts in milliseconds."""

import gc
import multiprocessing
import os
import resource
import sys
from pathlib import Path
from signal import SIGINT, SIGKILL
from tempfile import TemporaryDirectory

from groundboard.cli import app
from groundboard.store import migrations
from tests.support.cli import CommandResult, check_exit_code

NOBODY_ID = 65534
_PRELOADED_MODULES = [
    "groundboard.api",
    "groundboard.cli.jobs",
    "groundboard.scorers.chat",
    "azure.ai.evaluation",
    "pyarrow.parquet",
    "pyarrow.dataset",
    "scipy.stats",
]
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload([__name__, *_PRELOADED_MODULES])
gc.set_threshold(100_000)  # As `cli.main` does. The fork server imports this module before the others.


class ForkedCommand:
    """A command in a forked process.

    The process first calls `prepare`, which must be picklable: a module-level function or a partial of
    one.
    """

    def __init__(self, *args, prepare=None):
        self._directory = TemporaryDirectory()
        self._output_paths = [Path(self._directory.name) / name for name in ("stdout", "stderr")]
        ready_receiver, ready_sender = _FORK_CONTEXT.Pipe(duplex=False)
        child_arguments = (dict(os.environ), Path.cwd(), self._output_paths, prepare, ready_sender)
        self._process = _FORK_CONTEXT.Process(
            target=_run_command, args=(list(map(str, args)), *child_arguments), daemon=True
        )
        self._process.start()
        ready_sender.close()
        ready_receiver.recv()

    def kill_after(self, seconds):
        """Kill the process after `seconds`, and return whether it was still running."""
        self._process.join(seconds)
        self._process.kill()
        return self.wait_for_exit().exit_code == -SIGKILL

    def interrupt(self):
        os.kill(self._process.pid, SIGINT)

    @property
    def is_running(self):
        return self._process.is_alive()

    def wait_for_exit(self, expect=None):
        self._process.join(120)
        self._process.kill()
        self._process.join()
        result = CommandResult(
            self._process.exitcode, *(file.read_text(encoding="utf-8") for file in self._output_paths)
        )
        self._directory.cleanup()
        assert "Traceback" not in result.stderr, result.stderr
        return check_exit_code(result, expect)


def _run_command(args, environment, directory, output_paths, prepare, ready_sender):
    gc.freeze()  # A collection would copy every page that is shared with the fork server.
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    sys.stdout, sys.stderr = (file.open("w", encoding="utf-8") for file in output_paths)
    if prepare:
        prepare()
    ready_sender.send(None)
    app(args, prog_name="groundboard")


def attach_terminal(device):
    """Write stderr to the pseudo-terminal at the path `device`."""
    os.environ.update(TERM="xterm", COLUMNS="400")
    sys.stderr = os.fdopen(os.open(device, os.O_WRONLY | os.O_NOCTTY), "w", encoding="utf-8")


def use_ascii_stdout():
    sys.stdout.reconfigure(encoding="ascii", errors="strict")


def limit_file_size(size):
    """Simulate a full disk above `size` bytes. Python ignores SIGXFSZ, so the write raises an error."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def drop_privileges():
    """Switch from root to the user nobody, because root bypasses file permissions."""
    if os.geteuid() == 0:
        os.setgid(NOBODY_ID)
        os.setuid(NOBODY_ID)


_FUTURE_MIGRATION = """
    CREATE TABLE extras AS SELECT id, md5(text) AS digest FROM texts;
    ALTER TABLE labels ADD COLUMN weight DOUBLE DEFAULT 1;
    UPDATE labels SET weight = 2;
    CREATE TABLE padding AS SELECT range AS id, md5(range::VARCHAR) AS digest FROM range({row_count});
"""


def add_future_migration(set_attribute=setattr, padding_row_count=0):
    """Append a migration, as a later release would. `padding_row_count` makes it slower.

    Tests pass `monkeypatch.setattr` as `set_attribute`.
    """
    extended = (*migrations.MIGRATIONS, _FUTURE_MIGRATION.format(row_count=padding_row_count))
    for module in ("groundboard.store.migrations", "groundboard.store.database"):
        set_attribute(sys.modules[module], "MIGRATIONS", extended)
