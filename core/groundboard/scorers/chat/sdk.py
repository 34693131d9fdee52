"""An adapter for the SDK's LLM evaluators, which uses their private attributes.

The SDK has no public API to build a request without sending it, or to parse a reply that it did not
fetch. So the evaluator renders its prompt once, and its flow is then replaced by one that returns a
provided reply.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundboard.model.metrics import GROUNDEDNESS, Metric
from groundboard.scorers.installed_sdk import (
    build_sdk_changed_error,
    get_sdk_version,
    silence_experimental_warnings,
)

# An evaluator requires a model configuration, although this one never calls the model.
_PLACEHOLDER_MODEL_CONFIG = {
    "azure_endpoint": "https://unused.invalid",
    "azure_deployment": "unused",
    "api_key": "unused",
}


class SdkEvaluatorAdapter:
    """One of the SDK's LLM evaluators, without network access."""

    def __init__(self, metric: Metric, *, reasoning: bool, inputs: Mapping[str, str]) -> None:
        version = get_sdk_version()
        self._result_key = metric.result_key
        self._inputs = inputs
        self._reply: object = None
        try:
            import azure.ai.evaluation as sdk

            silence_experimental_warnings()
            evaluator = getattr(sdk, metric.evaluator)(
                dict(_PLACEHOLDER_MODEL_CONFIG), is_reasoning_model=reasoning
            )
            if metric.name == GROUNDEDNESS:
                # Only the synchronous public call does this; every other path drops the query.
                evaluator._ensure_query_prompty_loaded()
            flow = evaluator._flow
            rubric_path = Path(flow.path).as_posix()
            self.messages: list[dict[str, Any]] = list(flow.render(**inputs))
            # The JSON round trip converts the YAML parser's number types to built-in ones.
            self.parameters: dict[str, Any] = json.loads(json.dumps(flow._model.parameters))
            self.parameters.pop("extra_headers", None)
            evaluator._flow = self._replay_reply
            self._evaluate = evaluator._do_eval
        except (ImportError, AttributeError, TypeError) as error:
            raise build_sdk_changed_error(f"a part of {metric.evaluator} ({error})", version) from error
        if not rubric_path.endswith(metric.prompty):
            raise build_sdk_changed_error(f"the rubric for {metric.name}", version)

    def parse_reply(self, reply: object) -> tuple[object, object]:
        """Return the score and reason that the SDK parses from `reply`, which is text or a JSON value."""
        self._reply = reply
        # With its flow replaced the coroutine never suspends, so it needs no event loop.
        coroutine = self._evaluate(dict(self._inputs))
        try:
            coroutine.send(None)
        except StopIteration as completion:
            return completion.value[self._result_key], completion.value.get(f"{self._result_key}_reason")
        coroutine.close()
        raise build_sdk_changed_error("how an evaluator calls its model", get_sdk_version())

    async def _replay_reply(self, **_: object) -> dict[str, object]:
        return {"llm_output": self._reply}
