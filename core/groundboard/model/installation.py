"""Groundboard's installation: its bundled files, and the command that adds a package to its environment."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path


def get_bundled_path(name: str) -> Path:
    """Return the path of `name`, which is inside the package in a wheel, and at the root of a checkout."""
    package_directory = Path(__file__).parents[1]
    packaged_path = package_directory / "_bundled" / name
    return packaged_path if packaged_path.exists() else package_directory.parents[1] / name


def format_install_command(requirement: str) -> str:
    """Return the install command. It names the interpreter, as `pip` on PATH may be another environment's."""
    if find_spec("pip"):  # An environment created by uv has no pip.
        return shlex.join([sys.executable, "-m", "pip", "install", requirement])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, requirement])
