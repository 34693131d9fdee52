"""`history`: list a suite's runs with their authors, calls and costs."""

import pandas as pd

from groundboard.model.catalog import Catalog
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.outcomes import Usage
from groundboard.model.settings import Settings
from groundboard.runner.batches.task import compute_batch_price
from groundboard.store.database import Store
from groundboard.store.runs import StoredRun, read_runs

_COUNT_COLUMNS = ("calls", "saved", "failures", *Usage._fields)
_COLUMNS = ("when", "author", "command", "variants", "judge", *_COUNT_COLUMNS, "cost", "commit", "branch")


def build_history_table(store: Store, settings: Settings, catalog: Catalog, suite: str) -> pd.DataFrame:
    display_names = {
        name: history.name for history in catalog.suites[suite].variants for name in history.names
    }
    rows = [
        {
            "when": run.created_at,
            "author": run.author,
            "command": f"{run.command} --batch" if run.is_batch else run.command,
            "variants": [display_names.get(name, name) for name in run.variants],
            "judge": catalog.setups[run.setup_id].label,
            "saved": run.cached_count,
            "commit": run.commit,
            "branch": run.branch,
            **_compute_usage_columns(run, catalog.setups, settings),
            # An assistant's tokens and cost are in its answers, where the scoreboard reads them.
            **({} if run.assistant_calls is None else {"calls": run.assistant_calls, "cost": None}),
        }
        for run in read_runs(store, suite)
        if run.setup_id in catalog.setups  # It is missing if the run began after the catalog was read.
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({**dict.fromkeys(_COUNT_COLUMNS, int), "cost": float})
    return table.assign(when=pd.to_datetime(table["when"], utc=True))


def _compute_usage_columns(
    run: StoredRun, setups: dict[int, JudgeSetup], settings: Settings
) -> dict[str, float | None]:
    setup = setups[run.setup_id]
    # An import made no calls here, so its usage is not counted.
    totals = [] if setup.is_imported else run.metric_totals
    remote_kinds = ("service", "judged") if setup.is_hosted else ("service",)
    remote_totals = [total for total in totals if settings.get_metric(total.metric).kind in remote_kinds]
    usage = Usage(*map(sum, zip(*(total.usage for total in remote_totals), strict=True)))
    price = settings.prices.get(setup.deployment or "")
    if price and run.is_batch:
        price = compute_batch_price(price)
    return {
        "calls": sum(total.judgement_count for total in remote_totals),
        "failures": sum(total.failure_count for total in totals),
        **usage._asdict(),
        "cost": price.compute_cost(usage) if price else None if remote_totals else 0.0,
    }
