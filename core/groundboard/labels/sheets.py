"""Export triage rows to a spreadsheet, and import the labels of one."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from groundboard.labels.label_file import TRIAGE_FILE_SUFFIX, LabelReader, SheetKey
from groundboard.labels.label_import import LabelImport, plan_label_import
from groundboard.labels.triage import Triage
from groundboard.model.buckets import Bucket
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_command, format_count
from groundboard.model.warnings import WarningHandler, log_warning
from groundboard.readers.files.spreadsheet import render_csv
from groundboard.store.details import read_reasons, read_row_texts
from groundboard.store.labels import Label, LabelRepository
from groundboard.store.output_files import write_output_file


@dataclass(frozen=True)
class TriageSheets:
    reader: LabelReader
    repository: LabelRepository

    def build_file_name(self, triage: Triage, destination: str | None = None) -> Path:
        suffix = (
            f"_{triage.resolve_destination(destination).replace(' ', '-')}"
            if destination
            else TRIAGE_FILE_SUFFIX
        )
        return Path(re.sub(r'[<>:"/\\|?*\x00-\x1f]', "-", f"{triage.variant.name}{suffix}.csv"))

    def render_csv(self, triage: Triage, destination: str | None = None) -> bytes:
        """Return a CSV of the failing rows in suite order, or of those routed to `destination`."""
        # Read labels before the table, so a concurrent label can only make a key older than its row.
        labels, queue, variant = triage.labels, triage.to_frame().sort_index(), triage.variant
        if destination is not None:
            queue = queue[queue["goes_to"] == triage.resolve_destination(destination)]
        rows = queue.index.to_numpy(np.int64)
        queue = queue.reset_index(drop=True)
        sheet_keys = (
            SheetKey(key, labels[key].id if key in labels else None)
            for key in triage.answer_keys[rows].tolist()
        )
        sheet = queue[["id", "category", "score"]].assign(
            bucket=[Bucket(bucket).label for bucket in queue["bucket"]],
            judge_reason=np.array(read_reasons(self.reader.store, variant, rows), object),
            pattern=queue["pattern"],
            note=queue["note"],
        )
        sheet = pd.concat([sheet, read_row_texts(self.reader.store, variant, rows)], axis="columns")
        choices = pd.Series([" | ".join(pattern.name for pattern in triage.patterns)])
        return render_csv(
            sheet.assign(
                variant=variant.name,
                answer_key=list(map(str, sheet_keys)),
                patterns_to_choose_from=choices.head(len(sheet)),
            )
        )

    def write_file(
        self, triage: Triage, output_path: Path | str | None = None, *, destination: str | None = None
    ) -> Path:
        """Write the triage file. Raise InputError if it would replace labels that are not yet imported."""
        path = Path(output_path or self.build_file_name(triage, destination))
        if path.suffix.lower() != ".csv":
            raise InputError(f"A triage file is CSV, which Excel opens. Name it {path.stem or 'FILE'}.csv.")
        if path.is_file() and path.stat().st_size:
            self._require_labels_imported(path, triage.variant.name)
        write_output_file(path, self.render_csv(triage, destination), self.reader.store)
        return path

    def import_labels(
        self,
        path: Path,
        variant: str | None = None,
        *,
        replace: bool = False,
        on_warning: WarningHandler = log_warning,
    ) -> LabelImport:
        entries = self.reader.read_entries(path, variant, on_warning=on_warning)
        label_import = LabelImport()

        def build_new_rows() -> list[Label]:
            nonlocal label_import
            label_import = plan_label_import(entries, self.repository, replace=replace)
            return label_import.store_rows

        self.repository.add_labels(build_new_rows)
        return label_import

    def _require_labels_imported(self, path: Path, variant: str) -> None:
        try:
            entries = self.reader.read_entries(path, default_variant=variant)
        except InputError as error:
            raise InputError(
                f"{path} may hold labels, so it was left as it is. Pass another --out.\n{error}"
            ) from None
        self.repository.refresh()
        if pending_labels := plan_label_import(entries, self.repository).added:
            store_arguments = ("--suite", self.reader.suite.name, "--db", str(self.reader.store.path))
            names = {label.variant for label in pending_labels}
            variant_arguments = ("--variant", names.pop()) if len(names) == 1 else ()
            command = format_command("labels", "import", str(path), *variant_arguments, *store_arguments)
            raise InputError(
                f"{path} holds {format_count(len(pending_labels), 'label')} not yet imported, "
                f"so it was left as it is. Pass another --out, or first run: {command}"
            )
