"""Helpers that write the same rows in each file format."""

import csv
import json

import openpyxl
import pyarrow
import pyarrow.parquet

FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet")


def write_rows(path, rows, *, encoding="utf-8", separator=None):
    header = list(dict.fromkeys(key for row in rows for key in row))
    table = [header, *([row.get(key) for key in header] for row in rows)]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2), encoding)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(
            pyarrow.table({key: [row.get(key) for row in rows] for key in header}), path
        )
    elif path.suffix == ".xlsx":
        build_workbook(table).save(path)
    else:
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator or {".csv": ",", ".tsv": "\t"}[path.suffix]).writerows(table)
    return path


def build_workbook(table):
    workbook = openpyxl.Workbook()
    for row in table:
        workbook.active.append(row)
    return workbook
