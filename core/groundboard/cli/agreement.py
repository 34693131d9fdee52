"""The `agreement` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from groundboard.cli.options import CommonOptions, SetupOption

if TYPE_CHECKING:
    from groundboard.api import JudgeCheck


def show_agreement(
    common: CommonOptions,
    variants: Annotated[
        list[str] | None, Argument(help="Default: all that the board's judge scored.")
    ] = None,
    setup: SetupOption = None,
) -> None:
    """Check the judge against people's verdicts, and correct the ungrounded rate for its errors.

    Example: groundboard agreement baseline cite-sources
    """
    from groundboard.cli.output import print_json, print_message
    from groundboard.views.records import build_agreement_record

    project = common.open_project()
    check = project.agreement(variants or (), setup=setup)
    suite_name = project.select_suite().name
    if common.json:
        print_json({"suite": suite_name} | build_agreement_record(check))
        return
    print_message(f"Suite {suite_name}, scored by {check.setup.label}")
    print_message(f"\n{check.summary}", "bold")
    for objection in check.objections:
        print_message(objection, "yellow")
    if not check.objections:
        print_message("That is enough to gate on.", "green")
    _print_agreement_details(check)


def _print_agreement_details(check: JudgeCheck) -> None:
    from groundboard.cli.output import print_message, print_table
    from groundboard.model.formatting import format_list
    from groundboard.views.judges import ERROR_NAMES, format_rate

    if any(check.confusion):
        cells = [f"{count:,}" for count in check.confusion]
        print_message()
        print_table(
            ["", "People: ungrounded", "People: grounded"],
            [["Flagged", *cells[:2]], ["Passed", *cells[2:]]],
            right_aligned=[1, 2],
        )
    print_message()
    print_table(
        ["Variant", "Ungrounded", "Corrected", "From"],
        (
            [rate.variant, format_rate(rate.raw), format_rate(rate.corrected), rate.progress_text]
            for rate in check.rates
        ),
        right_aligned=[1, 2],
    )
    print_message()
    for (variant, error), rows in check.disagreements.groupby(["variant", "error"]):
        print_message(f"{variant}, {ERROR_NAMES[str(error)]}: {format_list(rows['id'], 5)}.")
    for note in check.exclusion_notes:
        print_message(note, "dim")
