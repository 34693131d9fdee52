"""The version and rubrics of the installed SDK, read from its files because importing it is slow."""

import logging
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from groundboard.model.errors import SettingsError
from groundboard.model.installation import format_install_command
from groundboard.model.metrics import Metric
from groundboard.readers.rubrics.sdk_releases import hash_rubric_text

PACKAGE = "azure-ai-evaluation"
TESTED_VERSION = "1.18.12"
INSTALL_COMMAND = format_install_command(f"{PACKAGE}=={TESTED_VERSION}")

# Previous releases ignore the reasoning flag, and most define a groundedness of 3 differently.
_MIN_VERSION = (1, 14)


@cache
def get_sdk_version() -> str:
    try:
        version = metadata.version(PACKAGE)
    except metadata.PackageNotFoundError:
        raise SettingsError(f"{PACKAGE} is not installed. Run: {INSTALL_COMMAND}") from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_VERSION:
        raise SettingsError(
            f"{PACKAGE} {version} is too old: Groundboard needs 1.14 or later. Run: {INSTALL_COMMAND}"
        )
    return version


@cache
def read_rubric_text(metric: Metric) -> str:
    """Return the content of the prompty file of the judged `metric`."""
    version = get_sdk_version()
    path = metadata.distribution(PACKAGE).locate_file(f"azure/ai/evaluation/_evaluators/{metric.prompty}")
    try:
        return Path(str(path)).read_text(encoding="utf-8")
    except OSError:
        raise build_sdk_changed_error(f"the rubric for {metric.name}", version) from None


def compute_rubric_hash(metric: Metric) -> str:
    return hash_rubric_text(read_rubric_text(metric))


def silence_experimental_warnings() -> None:
    """Silence the SDK's warning for each experimental evaluator, which would disrupt the progress bar."""
    logging.getLogger("azure.ai.evaluation._common._experimental").setLevel(logging.ERROR)


def build_sdk_changed_error(component: str, version: str) -> SettingsError:
    return SettingsError(
        f"{PACKAGE} {version} has moved or changed {component}, which Groundboard relies on. "
        f"Upgrade Groundboard, or run: {INSTALL_COMMAND}"
    )
