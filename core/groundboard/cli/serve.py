"""The `serve` and `demo` commands."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from groundboard.cli.options import CommonOptions, ConfigOption, JsonOption

DEMO_STORE = Path("groundboard-demo.duckdb")
DEMO_SUITE = "sample"
# Scored under the screen's other setting, so that the demo shows a real mismatch warning.
DEMO_MISMATCHED_VARIANT = "smaller-model"

PortOption = Annotated[int | None, Option(min=1, max=65535, help="Default: the first free one from 8501.")]


def serve_dashboard(
    common: CommonOptions,
    port: PortOption = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    proxy_header: Annotated[
        str | None, Option(help="Trust this header to name the user. Only behind an authenticating proxy.")
    ] = None,
) -> None:
    """Open the dashboard. A non-loopback --host requires sign-in.

    Example: groundboard serve --port 8600
    """
    from groundboard.cli.launch import launch_dashboard

    launch_dashboard(common, host=host, port=port, proxy_header=proxy_header)


def run_demo(
    db: Annotated[Path, Option(help="The demo's store.")] = DEMO_STORE,
    serve: Annotated[bool, Option(help="Open the dashboard afterwards.")] = True,
    port: PortOption = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Score the sample suite with the offline screen, and open the dashboard. Needs no account.

    Example: groundboard demo --no-serve
    """
    from groundboard.cli.board import show_board
    from groundboard.cli.launch import launch_dashboard
    from groundboard.cli.output import print_message
    from groundboard.model.formatting import format_command
    from groundboard.model.installation import get_bundled_path

    os.environ["GROUNDBOARD_SYNC"] = ""  # Do not sync the sample to the team's remote.
    common = CommonOptions(db=db, suite=DEMO_SUITE, config=config, json=json)
    project, sample_directory = common.open_project(), get_bundled_path("data")
    variants = project.plan(sample_directory, judge="offline").variants
    standard_variants = [name for name in variants if name != DEMO_MISMATCHED_VARIANT]
    metrics = ["groundedness", "completeness", "numbers", "f1"]
    project.score(sample_directory, standard_variants, judge="offline", screen="standard", metrics=metrics)
    project.score(
        sample_directory, [DEMO_MISMATCHED_VARIANT], judge="offline", screen="strict", metrics=metrics
    )
    show_board(common)
    if serve:
        launch_dashboard(common, host="127.0.0.1", port=port)
    elif not json:
        compare_command = format_command("compare", *variants[:2], "--db", str(db))
        print_message(f"\nNext:\n  {compare_command}\n  {format_command('serve', '--db', str(db))}")
