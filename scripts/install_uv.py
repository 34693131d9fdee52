"""Install uv as DIRECTORY/bin/uv.

    python3 scripts/install_uv.py DIRECTORY

This runs before Python 3.14 is available, so it uses the standard library only, on Python 3.9 or later.
"""

import os
import subprocess
import sys
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path
from urllib.request import urlretrieve

PIP_ZIPAPP_URL = "https://bootstrap.pypa.io/pip/pip.pyz"


def get_pip_command(temporary_directory: Path) -> list[str]:
    """Return a command that runs pip. Debian's minimal Python has neither pip nor ensurepip."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if find_spec("ensurepip"):
        builder = venv.EnvBuilder(with_pip=True, symlinks=sys.platform != "win32")
        builder.create(temporary_directory)
        return [builder.ensure_directories(temporary_directory).env_exe, "-m", "pip"]
    zipapp, _ = urlretrieve(PIP_ZIPAPP_URL, str(temporary_directory / "pip.pyz"))
    return [sys.executable, zipapp]


def install_uv(directory: str) -> int:
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = ["--quiet", "--disable-pip-version-check", "--no-user", "--upgrade", "--target", directory]
        command = [*get_pip_command(Path(temporary_directory)), "install", *options, "uv"]
        # `--target` changes no environment, so pip's guards for the system's do not apply.
        overrides = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_ROOT_USER_ACTION": "ignore"}
        return subprocess.call(command, env=os.environ | overrides)


if __name__ == "__main__":
    sys.exit(install_uv(sys.argv[1]))
