"""`export`: write variants' rows as one CSV or Parquet table, in chunks."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.secondary_metrics import list_metrics
from groundboard.model.errors import InputError
from groundboard.model.metrics import GROUNDEDNESS, HEADLINE_METRICS
from groundboard.readers.files.spreadsheet import render_csv
from groundboard.store.database import Store
from groundboard.store.details import ROW_TEXT_FIELDS, read_row_texts
from groundboard.store.output_files import stage_output_file
from groundboard.workflows.selection import Selection
from groundboard.workflows.tables import build_rows_table
from groundboard.workflows.workspace import Workspace

type ExportFormat = Literal["csv", "parquet"]

ROWS_PER_CHUNK = 50_000
CHARACTERS_PER_CHUNK = 32_000_000


def export_file(
    workspace: Workspace, file: Path, variants: Sequence[str], *, setup: str | None, overwrite: bool
) -> int:
    """Write the rows of `variants` in the format that the suffix of `file` names. Return the row count."""
    file_format = next((name for name in _WRITER_BY_FORMAT if file.suffix.lower() == f".{name}"), None)
    if file_format is None:
        raise InputError(f"Cannot infer the format of {file}. Use the suffix .csv or .parquet.")
    scored_variants = Selection.from_names(workspace, variants, setup=setup).variants
    with (
        stage_output_file(file, workspace.store, overwrite=overwrite) as temporary_path,
        temporary_path.open("wb") as output,
    ):
        return write_rows(workspace.store, scored_variants, output, file_format)


def export_bytes(selection: Selection, file_format: ExportFormat) -> bytes:
    output = BytesIO()
    write_rows(selection.reader.store, selection.variants, output, file_format)
    return output.getvalue()


def write_rows(
    store: Store, variants: Sequence[ScoredVariant], output: BinaryIO, file_format: ExportFormat
) -> int:
    """Write the rows of `variants` to `output`. Return the row count."""
    schema = _build_schema(variants)
    chunks = (
        chunk.reindex(columns=schema.names) for variant in variants for chunk in _load_chunks(store, variant)
    )
    _WRITER_BY_FORMAT[file_format](chunks, schema, output)
    return sum(len(variant.answers) for variant in variants)


def _build_schema(variants: Sequence[ScoredVariant]) -> pa.Schema:
    """Return one schema that covers the metrics and fields of all `variants`."""
    text_type = pa.large_string()
    columns = {"suite": text_type, "variant": text_type, "revision": pa.int64(), "id": text_type}
    if any(variant.is_sampled for variant in variants):
        columns["sample"] = text_type
    columns |= {
        "category": text_type,
        "answerable": pa.bool_(),
        "bucket": text_type,
        "unscored_cause": text_type,
    }
    for metric in dict.fromkeys([*HEADLINE_METRICS, *list_metrics(list(variants))]):
        columns |= {metric: pa.float64(), f"{metric}_reason": text_type}
    columns |= dict.fromkeys(
        [*ROW_TEXT_FIELDS, "extra", "judge", "sdk_version", "rubric", "deployment"], text_type
    )
    columns |= {"reasoning": pa.bool_(), "setup": text_type, "served_model": text_type}
    numeric_columns = {
        name: pa.float64() for variant in variants for name in variant.numeric_columns if name not in columns
    }
    return pa.schema(columns | numeric_columns)


def _load_chunks(store: Store, variant: ScoredVariant) -> Iterator[pd.DataFrame]:
    revision, setup = variant.revision, variant.setup
    sizes = variant.answers[[f"{field}_size" for field in ROW_TEXT_FIELDS]].to_numpy(np.int64).sum(axis=1)
    row_indexes = np.arange(len(sizes))
    chunk_indexes = row_indexes // ROWS_PER_CHUNK + sizes.cumsum() // CHARACTERS_PER_CHUNK
    for rows in np.split(row_indexes, np.flatnonzero(np.diff(chunk_indexes)) + 1):
        yield build_rows_table(store, variant, rows).assign(
            suite=revision.suite,
            variant=variant.name,
            revision=revision.number,
            extra=read_row_texts(store, variant, rows, ["extra"])["extra"],
            judge=setup.judge,
            sdk_version=setup.sdk_version,
            rubric=setup.rubric,
            deployment=setup.deployment,
            reasoning=setup.reasoning,
            setup=setup.short_id,
            served_model=variant.get_judgements(GROUNDEDNESS)["served_model"].array[rows],
        )


def _write_csv(chunks: Iterator[pd.DataFrame], schema: pa.Schema, output: BinaryIO) -> None:
    output.write(header := render_csv(pd.DataFrame(columns=schema.names)))
    for chunk in chunks:
        output.write(memoryview(render_csv(chunk))[len(header) :])


def _write_parquet(chunks: Iterator[pd.DataFrame], schema: pa.Schema, output: BinaryIO) -> None:
    from pyarrow import parquet

    with parquet.ParquetWriter(output, schema, compression="zstd") as writer:
        for chunk in chunks:
            columns = [
                pa.array(chunk[field.name].astype(object), field.type, from_pandas=True) for field in schema
            ]
            writer.write_table(pa.table(columns, schema=schema))


_WRITER_BY_FORMAT: dict[ExportFormat, Callable[[Iterator[pd.DataFrame], pa.Schema, BinaryIO], None]] = {
    "csv": _write_csv,
    "parquet": _write_parquet,
}
