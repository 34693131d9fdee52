"""Rewrite the output blocks in docs/quickstart.md by running the commands that precede them.

An output block follows a `sh` block that has one command, and one of these markers:

    <!-- Generated output -->
    <!-- Generated output: the first 7 paragraphs -->

The commands run in order, in a temporary directory, with no judge configured.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "quickstart.md"

_OUTPUT_BLOCK = re.compile(
    r"(?P<prefix>```sh\ngroundboard (?P<arguments>[^\n]+)\n```\n\n"
    r"<!-- Generated output(?:: the first (?P<paragraph_count>\d+) paragraphs)? -->\n```text\n).*?```",
    re.DOTALL,
)
_IGNORED_VARIABLE_PREFIXES = ("AZURE_", "OPENAI_", "GROUNDBOARD_", "FORCE_COLOR", "TTY_")


def _copy_suites(directory: Path) -> None:
    shutil.copytree(ROOT / "data", directory / "data")
    generated_files = shutil.ignore_patterns(".*", "__pycache__", "*_responses.jsonl")
    shutil.copytree(ROOT / "examples/support", directory / "examples/support", ignore=generated_files)


def _run_command(arguments: str, directory: Path) -> str:
    """Return the standard output of `groundboard ARGUMENTS`, without trailing whitespace."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLE_PREFIXES)
    }
    stdout = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-m", "groundboard", *shlex.split(arguments, comments=True)],
        cwd=directory,
        env=environment,
        encoding="utf-8",
    )
    return "\n".join(line.rstrip() for line in stdout.splitlines())


def _truncate_output(output: str, paragraph_count: int) -> str:
    return "\n\n".join(output.split("\n\n")[:paragraph_count]) + "\n..."


def render_page() -> str:
    """Return the text of `PAGE`, with each output block regenerated."""
    page = PAGE.read_text(encoding="utf-8")
    with TemporaryDirectory() as directory:
        _copy_suites(Path(directory))

        def render_block(match: re.Match[str]) -> str:
            output = _run_command(match["arguments"], Path(directory))
            if match["paragraph_count"]:
                output = _truncate_output(output, int(match["paragraph_count"]))
            return f"{match['prefix']}{output}\n```"

        rendered_page, block_count = _OUTPUT_BLOCK.subn(render_block, page)
    if block_count != (expected_count := page.count("```text\n")):
        raise ValueError(
            f"{PAGE} has {expected_count} text blocks, but only {block_count} follow a command and a marker."
        )
    return rendered_page


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
