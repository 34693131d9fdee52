"""Regenerate core/groundboard/readers/rubrics/table.json from every released wheel of the SDK.

    python scripts/rubric_table.py [--wheels DIRECTORY]

Wheels are downloaded with pip and read, never installed or run. Only hashes are stored.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from groundboard.model.metrics import GROUNDEDNESS, METRICS
from groundboard.readers.rubrics.sdk_releases import (
    LEVELS_BY_DIGEST,
    hash_level_definitions,
    hash_rubric_text,
)

TABLE_PATH = Path(__file__).resolve().parents[1] / "core/groundboard/readers/rubrics/table.json"
# Each package with the prefix of its versions. The first is the SDK under its earlier name.
PACKAGES = {"promptflow-evals": "promptflow-evals-", "azure-ai-evaluation": ""}
MODES = {
    "groundedness_with_query": "query",
    "groundedness_without_query": "no-query",
    "groundedness": "no-query",
}
SOURCE_FILES = ("_groundedness.py", "_base_prompty_eval.py", "_base_model_eval.py")
# By result key that identifies a range of releases, its pattern in the evaluator's source.
RESULT_KEY_PATTERNS = {
    "gpt": r'"gpt_(groundedness|\{self\._result_key\})"',
    "reason": r'result_key\}_reason"',
    "result": r'result_key\}_result"',
    "tokens": r'result_key\}_prompt_tokens"',
    "status": r'result_key\}_status"',
}


def run_pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def list_versions(package: str) -> list[str]:
    """Return the released versions of `package`, oldest first."""
    listing = run_pip("index", "versions", "--pre", package)
    return listing.split("Available versions: ")[1].splitlines()[0].split(", ")[::-1]


def download_wheel(package: str, version: str, directory: Path) -> Path:
    pattern = f"{package.replace('-', '_')}-{version}-*.whl"
    if not any(directory.glob(pattern)):
        run_pip("download", "--no-deps", "--only-binary=:all:", "-d", str(directory), f"{package}=={version}")
    return next(directory.glob(pattern))


def describe_release(path: Path, definitions: dict[str, str]) -> dict[str, Any]:
    """Return the table entry for the wheel at `path`.

    Add the digest of each groundedness rubric's level definitions to `definitions`.
    """
    with zipfile.ZipFile(path) as archive:
        texts = {
            Path(name).name: archive.read(name).decode().replace("\r\n", "\n")
            for name in archive.namelist()
            if "evaluators/" in name and name.endswith((".prompty", *SOURCE_FILES))
        }
    modes = {}
    for name, mode in MODES.items():
        if text := texts.get(f"{name}.prompty"):
            modes[mode] = hash_rubric_text(text)
            definitions[hash_rubric_text(text)] = hash_level_definitions(text)
    source = "".join(texts.get(name, "") for name in SOURCE_FILES)
    files = {name: Path(metric.prompty).name for name, metric in METRICS.items() if name != GROUNDEDNESS}
    return {
        "groundedness": modes,
        "marks": [mark for mark, pattern in RESULT_KEY_PATTERNS.items() if re.search(pattern, source)],
        "others": {name: hash_rubric_text(texts[file]) for name, file in files.items() if file in texts},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate the table of the SDK's rubrics.")
    parser.add_argument("--wheels", type=Path, help="keep the wheels in this directory, for the next run")
    wheel_directory = parser.parse_args().wheels
    definitions: dict[str, str] = {}
    releases = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for package, prefix in PACKAGES.items():
            for version in list_versions(package):
                release = describe_release(
                    download_wheel(package, version, wheel_directory or Path(temporary_directory)),
                    definitions,
                )
                if release["groundedness"]:  # Early placeholders have no rubric.
                    releases[prefix + version] = release
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in releases.items())
    table = f'{{\n"definitions": {json.dumps(definitions, indent=2)},\n"releases": {{\n{lines}\n}}\n}}\n'
    TABLE_PATH.write_text(table, encoding="utf-8")
    print(f"{len(releases)} releases, {len(definitions)} groundedness rubrics")
    if versions_without_keys := [version for version, release in releases.items() if not release["marks"]]:
        sys.exit(
            f"No result keys were found in {', '.join(versions_without_keys)}. "
            "Add their new source file to SOURCE_FILES."
        )
    if unknown_digests := sorted(set(definitions.values()) - set(LEVELS_BY_DIGEST)):
        sys.exit(
            f"New level definitions: {', '.join(unknown_digests)}. Review and add them to LEVELS_BY_DIGEST."
        )


if __name__ == "__main__":
    main()
