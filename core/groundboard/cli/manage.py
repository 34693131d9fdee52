"""The `merge`, `backup`, `export` and `history` commands, and the `variant` group."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from groundboard.cli.options import (
    CommonOptions,
    ConfigOption,
    DbOption,
    ForceOption,
    JsonOption,
    SetupOption,
    create_command_group,
)
from groundboard.cli.sync import format_row_counts, format_variant_changes
from groundboard.model.formatting import format_count, format_list, format_money

if TYPE_CHECKING:
    import pandas as pd

    from groundboard.api import Groundboard
    from groundboard.views.records import JsonRecord

VariantNameArgument = Annotated[str, Argument(help="The variant's name.")]


def create_variant_group() -> typer.Typer:
    commands: dict[str, Callable[..., None]] = {
        "list": list_variants,
        "baseline": set_baseline,
        "describe": describe_variant,
        "rename": rename_variant,
        "archive": archive_variant,
        "restore": restore_variant,
    }
    return create_command_group(
        "List, describe, rename and archive variants, and set the team's baseline.", commands
    )


def merge_store(
    other: Annotated[Path, Argument(help="Another store. It is only read.")],
    db: DbOption = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Merge another store's results and labels into this one. Safe to repeat, in any order.

    Example: groundboard merge ci.duckdb
    """
    common = CommonOptions(db=db, config=config, json=json)
    project = common.open_project()
    row_counts, changes = project.merge_with_report(other)
    lines = [f"Merged {other} into {project.store.path}: {format_row_counts(row_counts)}."]
    if not any(row_counts.values()):
        lines = [f"{project.store.path} already holds everything in {other}."]
    lines += format_variant_changes(changes)
    record = {"db": str(project.store.path), "added": row_counts, "variants": list(map(asdict, changes))}
    _print_result(common, record, *lines)


def back_up_store(
    file: Annotated[Path, Argument(help="The path of the backup.")],
    force: ForceOption = False,
    db: DbOption = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Write a verified copy of the store. Safe while the dashboard and other commands run.

    Example: groundboard backup backups/monday.duckdb
    """
    common = CommonOptions(db=db, config=config, json=json)
    project = common.open_project()
    project.backup(file, overwrite=force)
    size = file.stat().st_size
    message = f"Backed up {project.store.path} to {file} ({size / 1e6:,.1f} MB)."
    _print_result(common, {"db": str(project.store.path), "file": str(file), "bytes": size}, message)


def export_rows(
    common: CommonOptions,
    out: Annotated[Path, Option(help="Ends in .csv or .parquet.")],
    variants: Annotated[list[str] | None, Argument(help="Default: all that are not archived.")] = None,
    setup: SetupOption = None,
    force: ForceOption = False,
) -> None:
    """Write every row with its texts, scores, reasons and judge.

    Example: groundboard export baseline cite-sources --out rows.parquet
    """
    project, suite_name = _open_pinned_suite(common)
    row_count = project.export(out, variants or (), setup=setup, overwrite=force)
    message = f"Wrote {format_count(row_count, 'row')} of suite {suite_name} to {out}."
    _print_result(common, {"suite": suite_name, "file": str(out), "rows": row_count}, message)


def show_history(common: CommonOptions) -> None:
    """List runs: who, when, the calls made and saved, tokens and cost.

    Example: groundboard history --suite support
    """
    from groundboard.cli.output import print_json, print_message, print_table

    project, suite_name = _open_pinned_suite(common)
    runs, currency = _build_records(project.history(), "when"), project.settings.currency
    if common.json:
        print_json({"suite": suite_name, "currency": currency, "runs": runs})
        return
    count_columns = {"Calls": "calls", "Saved": "saved", "Failed": "failures", "Tokens in": "prompt_tokens"}
    count_columns |= {"Cached": "cached_tokens", "Tokens out": "completion_tokens"}
    print_message(f"Runs in suite {suite_name}, newest first\n", "bold")
    print_table(
        ["When (UTC)", "Who", "Command", "Variants", "Judge", *count_columns, "Cost"],
        (
            [
                run["when"][:16].replace("T", " "),
                *(run["author"], run["command"], format_list(run["variants"], limit=4), run["judge"]),
                *(f"{run[column]:,}" for column in count_columns.values()),
                "no price" if run["cost"] is None else format_money(run["cost"], currency),
            ]
            for run in runs
        ),
        right_aligned=range(5, 12),
    )


def list_variants(common: CommonOptions) -> None:
    """List variants in the order they were tried, archived ones too.

    Example: groundboard variant list
    """
    from groundboard.cli.output import print_json, print_message, print_table

    project, suite_name = _open_pinned_suite(common)
    variants = _build_records(project.variants(), "first_scored")
    if common.json:
        print_json({"suite": suite_name, "variants": variants})
        return
    print_message(f"Variants in suite {suite_name}\n", "bold")
    print_table(
        ["Variant", "", "Revisions", "First scored", "Description"],
        (
            [
                record["variant"],
                format_list(state for state in ("baseline", "archived") if record[state]),
                str(record["revisions"]),
                record["first_scored"][:10],
                record["description"],
            ]
            for record in variants
        ),
        right_aligned=[2],
    )


def set_baseline(common: CommonOptions, variant: VariantNameArgument) -> None:
    """Make a variant the one that the team compares against.

    Example: groundboard variant baseline cite-sources
    """
    project, _ = _open_pinned_suite(common)
    project.set_baseline(variant)
    _print_variant_change(common, project, variant, "is now the baseline")


def describe_variant(
    common: CommonOptions,
    variant: VariantNameArgument,
    description: Annotated[str, Argument(help="Empty text removes it.")],
) -> None:
    """Set a variant's description.

    Example: groundboard variant describe v2 "Asks for a source after each claim"
    """
    project, _ = _open_pinned_suite(common)
    project.describe(variant, description)
    _print_variant_change(common, project, variant, "has its new description")


def rename_variant(
    common: CommonOptions, variant: VariantNameArgument, name: Annotated[str, Argument(help="The new name.")]
) -> None:
    """Rename a variant. Its files may keep the old name or take the new one.

    Example: groundboard variant rename v2 cite-sources
    """
    project, _ = _open_pinned_suite(common)
    stored_name = project.select_suite().entry.get_revision(variant).variant
    project.rename(variant, name)
    _print_variant_change(common, project, stored_name, f"is the new name of {variant}")


def archive_variant(common: CommonOptions, variant: VariantNameArgument) -> None:
    """Remove a variant from the scoreboard. It keeps its results.

    Example: groundboard variant archive smaller-model
    """
    project, _ = _open_pinned_suite(common)
    project.archive(variant)
    _print_variant_change(common, project, variant, "is archived")


def restore_variant(common: CommonOptions, variant: VariantNameArgument) -> None:
    """Put an archived variant back on the scoreboard.

    Example: groundboard variant restore smaller-model
    """
    project, _ = _open_pinned_suite(common)
    project.restore(variant)
    _print_variant_change(common, project, variant, "is on the scoreboard")


def _open_pinned_suite(common: CommonOptions) -> tuple[Groundboard, str]:
    """Open the project and pin its suite, so that a concurrent write to another suite cannot switch it."""
    project = common.open_project()
    project.suite_name = project.select_suite().name
    return project, project.suite_name


def _print_variant_change(common: CommonOptions, project: Groundboard, variant: str, outcome: str) -> None:
    suite = project.select_suite()
    name = suite.entry.get_history(variant).name
    record = next(
        record for record in _build_records(project.variants(), "first_scored") if record["variant"] == name
    )
    _print_result(common, {"suite": suite.name} | record, f"{name} {outcome} in suite {suite.name}.")


def _build_records(table: pd.DataFrame, time_column: str) -> list[JsonRecord]:
    from groundboard.views.records import convert_to_records

    return convert_to_records(
        table.assign(**{time_column: table[time_column].dt.strftime("%Y-%m-%dT%H:%M:%SZ")})
    )


def _print_result(common: CommonOptions, record: JsonRecord, *lines: str) -> None:
    from groundboard.cli.output import print_json, print_message

    if common.json:
        print_json(record)
    else:
        for line in lines:
            print_message(line)
