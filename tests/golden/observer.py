"""The subprocess in which test_golden.py observes the code under test.

Released code wrote expected/*.json and the archives in tests/fixtures. Never regenerate them with later code.
Their generators are in commit 7c22eae, whose tests/support still runs under release 0.2.0.

For the snapshots and format2.tar.xz, let RELEASED name a clone of commit 9f60fba that has a Python 3.14
environment of its own requirements-dev.txt. In a checkout of 7c22eae, run:

    export PYTHONPATH=$RELEASED/core:$RELEASED/dashboard
    $RELEASED/.venv/bin/python -m tests.golden.generate --archive

Then copy the files here. Without `--archive` the store is kept, and only the snapshots named as arguments, or
all, are rewritten. If a new SDK changes a rubric, install it in the released environment and use `--archive`.

For format1.tar.xz, in a checkout of commit 0567ef2 with its requirements, run:

    git show 7c22eae:tests/fixtures/make_format1.py > make_format1.py
    PYTHONPATH=core:. python make_format1.py format1.tar.xz

The cases are invented, the scores are the fake judge's, and the labels are the generators'.
"""

import gc
import json
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

# By snapshot name, the module that defines `observe_NAME`. Modules are imported after `isolate_process`.
SNAPSHOT_MODULES = {
    "hashes": "replay",
    "prompts": "replay",
    "scenario_json_keys": "replay",
    "store_contents": "released_store",
    "store_json_keys": "released_store",
    "written_files": "released_store",
    "demo_json_keys": "released_store",
    "sync": "released_store",
    "merge": "released_store",
    "rescoring": "released_store",
    "command_line": "interface",
    "settings": "interface",
    "python_api": "interface",
    "pages": "pages",
}


def observe_snapshot(name):
    return getattr(import_module(f"tests.golden.{SNAPSHOT_MODULES[name]}"), f"observe_{name}")()


def serve_snapshots():
    """For each snapshot name on stdin, write one JSON line to stdout, with `snapshot` or `traceback`."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin:
            try:
                reply = json.dumps({"snapshot": observe_snapshot(line.strip())})
            except Exception:
                reply = json.dumps({"traceback": traceback.format_exc()})
            print(reply, file=replies, flush=True)


def main():
    gc.set_threshold(100_000)  # As the command line's entry point does, for speed.

    from tests.golden.harness import isolate_process

    with TemporaryDirectory() as directory:
        isolate_process(Path(directory))
        serve_snapshots()


if __name__ == "__main__":
    main()
