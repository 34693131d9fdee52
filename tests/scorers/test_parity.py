"""Parity of the judge's requests and results with the SDK's public evaluators."""

import pytest

from groundboard.model.metrics import METRICS
from tests.support.judging import JUDGED_METRICS, build_call, run_judge

pytestmark = pytest.mark.sdk


@pytest.mark.parametrize("kind", ["azure", "openai"])
@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("name", JUDGED_METRICS)
def test_request_body_and_result_match_the_sdk_evaluator(fake_judge, name, reasoning, kind):
    import azure.ai.evaluation as sdk

    metric = METRICS[name]
    judge_call = build_call(name, response=" Refunds take\r\n5 days. \x7f\x1f\u2028 ")
    model_config = {
        "azure": {"azure_endpoint": fake_judge.url, "azure_deployment": "judge"},
        "openai": {"type": "openai", "base_url": f"{fake_judge.url}/v1", "model": "judge"},
    }[kind]
    evaluator = getattr(sdk, metric.evaluator)(
        model_config | {"api_key": fake_judge.key}, is_reasoning_model=reasoning
    )
    expected = evaluator(**judge_call.inputs)

    score = run_judge(fake_judge, [judge_call], kind=kind, reasoning=reasoning)[0]

    sdk_request, judge_request = fake_judge.requests
    assert judge_request.body == sdk_request.body.replace(b'_tokens":60000', b'_tokens":4000')
    assert judge_request.path.partition("?")[0] == sdk_request.path.partition("?")[0]
    assert score.value == expected[metric.result_key]
    assert score.reason == expected.get(f"{metric.result_key}_reason", "")
    assert fake_judge.calls[1].metric == name
    assert {field: getattr(fake_judge.calls[1], field) for field in metric.inputs} == judge_call.inputs
