"""Merge another store into the workspace's store, and write a backup that can be merged or restored."""

from pathlib import Path
from typing import NamedTuple

from groundboard.importers.provenance import reconcile_declarations
from groundboard.model.catalog import Catalog
from groundboard.model.variant_changes import VariantChange, find_variant_changes
from groundboard.store.backup import create_backup
from groundboard.store.catalog import read_catalog
from groundboard.store.database import Store
from groundboard.store.merge import merge_stores
from groundboard.store.output_files import stage_output_file
from groundboard.workflows.workspace import Workspace


class MergeReport(NamedTuple):
    added: dict[str, int]
    """The count of new rows by table."""
    variants: list[VariantChange]


def merge_store(workspace: Workspace, source_path: Path | str) -> MergeReport:
    previous_catalog = read_catalog(workspace.store)
    added = merge_stores(workspace.store, Store(Path(source_path)))
    return MergeReport(added, finalize_merge(workspace.store, previous_catalog))


def finalize_merge(store: Store, previous_catalog: Catalog) -> list[VariantChange]:
    """After a merge or a pull, reconcile the provenance of imports, and return the variants that changed."""
    reconcile_declarations(store)
    return find_variant_changes(previous_catalog, read_catalog(store, previous_catalog))


def write_backup(workspace: Workspace, path: Path | str, *, overwrite: bool = False) -> None:
    with stage_output_file(Path(path), workspace.store, overwrite=overwrite) as temporary_path:
        create_backup(workspace.store, temporary_path)
        # DuckDB would replay the write-ahead log of the replaced file into the backup.
        Path(f"{path}.wal").unlink(missing_ok=True)
