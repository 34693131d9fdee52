"""The `triage`, `labels import`, `labels count` and `labels export` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from groundboard.cli.options import CommonOptions, SetupOption, create_command_group

if TYPE_CHECKING:
    from groundboard.api import Triage

VariantArgument = Annotated[str, Argument(help="NAME@1 is its first revision.")]


def create_group() -> typer.Typer:
    return create_command_group(
        "Import, count and export people's labels.",
        {"import": import_label_file, "count": count_labels, "export": export_labels},
    )


def write_triage_sheet(
    common: CommonOptions,
    variant: VariantArgument,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: VARIANT_triage.csv.")] = None,
    setup: SetupOption = None,
) -> None:
    """Write a variant's failing rows to a spreadsheet, to be labelled.

    Example: groundboard triage baseline --out baseline_triage.csv
    """
    from groundboard.cli.output import print_json, print_message, print_table
    from groundboard.model.formatting import format_command
    from groundboard.views.records import build_triage_record

    project = common.open_project()
    triage = project.triage(variant, setup=setup)
    path = project.select_suite().create_sheets().write_file(triage, out)
    if common.json:
        print_json(build_triage_record(triage.variant, triage.pattern_counts) | {"file": str(path)})
        return
    _print_title(triage)
    print_message(f"Wrote {path}. Fill in its pattern column with these:\n")
    print_table(
        ["Pattern", "Looks like"], ([pattern.name, pattern.looks_like] for pattern in triage.patterns)
    )
    store_flags = ("--suite", triage.variant.revision.suite, "--db", str(project.store.path))
    print_message(f"\nThen run: {format_command('labels', 'import', str(path), *store_flags)}")


def import_label_file(
    common: CommonOptions,
    file: Annotated[Path, Argument(help="A triage file, or one with the columns id, variant and verdict.")],
    variant: Annotated[
        str | None, Option(help="The variant to read. Default: from the variant column or the file's name.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Also overwrite labels that changed after the file was written.")
    ] = False,
) -> None:
    """Read people's patterns or verdicts from a spreadsheet.

    Example: groundboard labels import baseline_triage.csv
    """
    from groundboard.cli.output import print_json, print_message
    from groundboard.views.records import build_label_import_record

    project = common.open_project()
    result = project.import_labels(file, variant, replace=replace)
    suite_name = project.select_suite().name
    if common.json:
        print_json({"suite": suite_name} | build_label_import_record(result))
        return
    print_message(f"Suite {suite_name}: {result.summary}", "bold")
    for warning in result.warnings:
        print_message(warning, "yellow")
    for name in dict.fromkeys(label.variant for label in result.added if label.kind == "pattern"):
        print_message()
        _print_counts(project.triage(name))
    if any(label.kind == "verdict" for label in result.added):
        print_message("`groundboard agreement` compares these verdicts with the judge's.")


def count_labels(common: CommonOptions, variant: VariantArgument, setup: SetupOption = None) -> None:
    """Count a variant's failures by pattern, and name the next step.

    Example: groundboard labels count baseline
    """
    from groundboard.cli.output import print_json
    from groundboard.views.records import build_triage_record

    triage = common.open_project().triage(variant, setup=setup)
    if common.json:
        print_json(build_triage_record(triage.variant, triage.pattern_counts))
    else:
        _print_counts(triage)


def export_labels(
    common: CommonOptions,
    variant: VariantArgument,
    to: Annotated[str | None, Option(help="One destination, such as retrieval. Default: all.")] = None,
    out: Annotated[Path, Option(metavar="FOLDER", help="The output directory.")] = Path(),
    setup: SetupOption = None,
) -> None:
    """Write labelled rows to one spreadsheet for each destination.

    Example: groundboard labels export baseline --to "index owner"
    """
    from groundboard.cli.output import print_json, print_message
    from groundboard.model.formatting import format_count

    project = common.open_project()
    triage = project.triage(variant, setup=setup)
    sheets, row_counts = project.select_suite().create_sheets(), triage.pattern_counts.by_destination
    files = {
        name: sheets.write_file(triage, out / sheets.build_file_name(triage, name), destination=name)
        for name in ([triage.resolve_destination(to)] if to else row_counts)
    }
    if common.json:
        records = [
            {"destination": name, "file": str(path), "rows": row_counts[name]} for name, path in files.items()
        ]
        print_json({"suite": triage.variant.revision.suite, "variant": triage.variant.name, "files": records})
        return
    _print_title(triage)
    for name, path in files.items():
        print_message(f"Wrote {format_count(row_counts[name], 'row')} for {name} to {path}.")


def _print_title(triage: Triage) -> None:
    from groundboard.cli.output import print_message

    print_message(
        f"{triage.variant.name}, in suite {triage.variant.revision.suite}: "
        f"{triage.pattern_counts.progress_text}",
        "bold",
    )


def _print_counts(triage: Triage) -> None:
    from groundboard.cli.output import print_message, print_table
    from groundboard.model.formatting import format_list

    counts = triage.pattern_counts
    _print_title(triage)
    if counts.by_pattern:
        largest_first = sorted(
            counts.by_category_and_pattern.items(), key=lambda cell: (-cell[1], cell[0][0])
        )
        rows = []
        for pattern, total in counts.by_pattern.items():
            categories = (
                f"{category} {row_count:,}"
                for (category, cell_pattern), row_count in largest_first
                if category and cell_pattern == pattern
            )
            rows.append([pattern.name, f"{total:,}", pattern.goes_to, format_list(categories, 6)])
        print_message()
        print_table(["Pattern", "Rows", "Goes to", "By category"], rows, right_aligned=[1])
    print_message(f"\n{counts.next_step.headline}", "bold")
    for warning in counts.next_step.warnings:
        print_message(warning)
