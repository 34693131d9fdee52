"""Helpers that run the command line, in this process or in a subprocess."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from typer.main import get_command
from typer.testing import CliRunner

from groundboard.cli import app

# Wide enough that no table or sentence wraps.
_TERMINAL_ENVIRONMENT = {"COLUMNS": "400"}
# Built once: `CliRunner.invoke` would rebuild every command's parser on each call.
_COMMAND = get_command(app)


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def output(self):
        return self.stdout + self.stderr


def run_cli(*args, expect=None):
    """Run a command in this process. An exception, or an exit code other than `expect`, fails the test."""
    with CliRunner().isolation(env=_TERMINAL_ENVIRONMENT) as (stdout, stderr, _):
        try:
            _COMMAND.main(list(map(str, args)), prog_name="groundboard")
        except SystemExit as exit_request:
            exit_code = exit_request.code or 0
        sys.stdout.flush()
        sys.stderr.flush()
        result = CommandResult(exit_code, stdout.getvalue().decode(), stderr.getvalue().decode())
    return check_exit_code(result, expect)


def start_cli_process(*args, env=None, **popen_options):
    """Start a process and return its `Popen`. `env` adds to this process's environment."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen_options
    command = [sys.executable, "-m", "groundboard", *map(str, args)]
    return subprocess.Popen(command, env=os.environ | _TERMINAL_ENVIRONMENT | (env or {}), **options)


def wait_for_exit(process, expect=None):
    try:
        stdout, stderr = process.communicate(timeout=180)
    finally:
        process.kill()
    return check_exit_code(CommandResult(process.returncode, stdout or "", stderr or ""), expect)


def run_cli_process(*args, env=None, expect=None):
    """Run a command in a subprocess, such as under another SDK with `env={"PYTHONPATH": directory}`."""
    return wait_for_exit(start_cli_process(*args, env=env), expect)


def check_exit_code(result, expect):
    assert expect is None or result.exit_code == expect, f"exit code {result.exit_code}\n{result.output}"
    return result
