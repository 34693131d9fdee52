import json

import altair as alt
import pytest
import vl_convert

from groundboard import Groundboard
from groundboard.model.buckets import Bucket
from groundboard.views import charts
from tests.support.cli import run_cli
from tests.support.suites import REFUSAL, build_cases, write_suite


def score_variants(variant_count):
    cases = build_cases(12)
    cases[0]["category"] = ""
    variants = {
        f"v{index}": ["Giraffes juggle flaming torches."] * 2
        + [REFUSAL] * index
        + [case["context"] for case in cases[index + 2 :]]
        for index in range(variant_count)
    }
    write_suite("suite", cases, **variants)
    run_cli("score", "suite", "--judge", "offline", expect=0)


@pytest.fixture
def single_variant_suite(load_seed):
    load_seed(score_variants, 2)
    return Groundboard().select_suite(["v0"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant_count", "label_limit"),
    [
        (1, charts.MAX_LABELED_POINTS),
        (2, 1),
        (charts.MAX_LABELED_POINTS + 1, charts.MAX_LABELED_POINTS),
    ],
)
def test_every_chart_is_valid_rendered_described_and_selectable(
    load_seed, monkeypatch, variant_count, label_limit
):
    monkeypatch.setattr(charts, "MAX_LABELED_POINTS", label_limit)
    load_seed(score_variants, max(variant_count, 2))
    variants = Groundboard().select_suite([f"v{index}" for index in range(variant_count)]).variants
    built_charts = [
        charts.draw_trade_chart(variants, ("holds",) * (variant_count - 1)),
        charts.draw_buckets_chart(variants),
        charts.draw_category_chart(variants, Bucket.UNGROUNDED),
    ]
    for index, chart in enumerate(built_charts):
        spec = json.loads(json.dumps(chart.spec, allow_nan=False))
        (alt.LayerChart if "layer" in spec else alt.Chart).validate(spec)
        assert "v0" in chart.description
        assert ">v0</text>" in vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        (selection,) = spec["params"]
        assert selection["name"] == charts.SELECTION_NAME
        assert selection["select"]["fields"] == ["variant", "bucket", "category"][: index + 1]
    assert "v0: 2 ungrounded, 10 grounded" in built_charts[1].description


def test_uncategorized_cell_selects_the_empty_category(single_variant_suite):
    chart = charts.draw_category_chart(single_variant_suite.variants, Bucket.UNGROUNDED)
    cell = chart.spec["data"]["values"][0]
    assert (cell["category"], cell["label"], cell["rows"]) == ("", "(none)", 1)


def test_chart_is_cached_for_the_same_scores(single_variant_suite):
    suite = single_variant_suite
    first, second = (suite.draw_cached(charts.draw_buckets_chart, suite.variants) for _ in range(2))
    assert first is second
