"""Helpers that build scored suites and spreadsheets for the labeling tests."""

import csv
from pathlib import Path

from groundboard.api import Groundboard
from tests.support.suites import write_scripted_suite


def score_variants(*, references=False, **variants):
    """Score `variants` and return the project. Needs `fake_judge`. See `tests.support.suites` for entries."""
    project = Groundboard(author="ana")
    project.score(write_scripted_suite("suite", references=references, **variants))
    return project


def write_settings(text):
    Path("groundboard.toml").write_text(text, encoding="utf-8")


def read_sheet(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows, *, delimiter=",", encoding="utf-8", format_header=str):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(format_header, rows[0]))
        writer.writerows(row.values() for row in rows)
    return path


def get_patterns_by_case_id(variant):
    table = Groundboard().triage(variant).to_frame()
    return {row.id: row.pattern for row in table.itertuples() if row.pattern}
