"""Helpers that run a `ChatJudge` against the fake judge."""

from threading import Event

from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.service import ignore_status
from groundboard.model.metrics import METRICS
from groundboard.scorers.base import ScoringCall
from groundboard.scorers.chat.judge import ChatJudge

JUDGED_METRICS = [name for name, metric in METRICS.items() if metric.prompty]
TEXTS = {
    "query": "How long do refunds take?",
    "context": 'Refunds take 5 days.\n\n"Café" orders\tcost €3 \\ 返金 🙂',
    "response": "Refunds take 5 days.",
    "ground_truth": "Refunds take 5 working days.",
}


def build_call(metric="groundedness", input_hash=0, **texts):
    inputs = {name: (TEXTS | texts)[name] for name in METRICS[metric].inputs}
    return ScoringCall(METRICS[metric], inputs, input_hash)


def build_numbered_calls(count):
    return [
        build_call(input_hash=index, response=f"Answer {index} [groundedness={index % 5 + 1}]")
        for index in range(count)
    ]


def build_chat_judge(fake_judge, **settings):
    endpoint = fake_judge.url + ("/v1" if settings.get("kind") == "openai" else "")
    defaults = {"kind": "azure", "endpoint": endpoint, "deployment": "judge", "api_key": fake_judge.key}
    return ChatJudge(JudgeConfig(**defaults | settings))


def run_judge(fake_judge, calls, *, outcomes=None, stop=None, report=ignore_status, **settings):
    """Return the outcomes by input hash. Pass `outcomes` to inspect those delivered before an error."""
    outcomes = {} if outcomes is None else outcomes

    def record_outcome(call, outcome):
        assert call.input_hash not in outcomes
        outcomes[call.input_hash] = outcome

    build_chat_judge(fake_judge, **settings).run(calls, record_outcome, stop or Event(), report)
    return outcomes
