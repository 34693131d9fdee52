"""The page that shows which judge and SDK version scored each variant."""

from statistics import mode

from groundboard.api import ScoredVariant
from groundboard.model.estimates import MISSING_VALUE_TEXT
from groundboard_dashboard import ui, view, workspace
from groundboard_dashboard.warning_panels import render_warnings


def render_page() -> None:
    with ui.render_header("Versions"):
        suite = workspace.select_suite()
    render_warnings(suite, suite.version_warnings)
    if not suite.version_warnings:
        ui.render_notice(
            "Every variant has the same judge", f"All were scored by {suite.setup.label}.", tone="good"
        )
    by_variant = {variant.name: _format_versions(variant) for variant in suite.variants}
    rows = list(by_variant.values())
    most_common = {column: mode(row[column] for row in rows) for column in rows[0]}
    ui.render_html(ui.load_macros("variants").render_versions(by_variant, most_common))
    ui.render_heading("Revisions")
    ui.render_caption(
        "Changed files make a new revision. Earlier ones stay, and can be picked as a baseline."
    )
    ui.render_html(ui.load_macros("variants").render_suite_revisions(suite.entry, view.build_page_url))


def _format_versions(variant: ScoredVariant) -> dict[str, str]:
    setup, models = variant.setup, variant.headline_models
    served = (f"{model} ({count:,})" if len(models) > 1 else model for model, count in sorted(models.items()))
    values = {
        "Judge": "offline screen" if setup.is_screen else setup.judge,
        "SDK version": setup.sdk_version,
        "Rubric": setup.rubric,
        "Deployment": f"{setup.deployment}, reasoning" if setup.reasoning else setup.deployment,
        "Served model": ", ".join(served),
        "Endpoint": setup.endpoint,
    }
    placeholder = "not known" if setup.is_imported else MISSING_VALUE_TEXT
    return {column: value or placeholder for column, value in values.items()}


render_page()
