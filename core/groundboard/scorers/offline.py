"""The offline screen as a scorer. It uses word overlap, and needs no account, model or network."""

from collections.abc import Iterable
from dataclasses import dataclass
from threading import Event

from groundboard.clients.service import StatusCallback, ignore_status
from groundboard.model.errors import SettingsError
from groundboard.model.metrics import COMPLETENESS, GROUNDEDNESS, Metric
from groundboard.model.outcomes import NO_USAGE, Failure, Outcome, Usage
from groundboard.model.settings import ScreenSetting
from groundboard.scorers.base import OutcomeCallback, ScoringCall, ScoringMethod
from groundboard.screen import grading
from groundboard.screen.words import is_space_delimited

_UNSUPPORTED_LANGUAGE_FAILURE = Failure(
    cause="unsupported language",
    detail="The offline screen cannot split this script into words. Score it with an LLM judge.",
    permanent=True,
)


@dataclass(frozen=True)
class OfflineScreen:
    setting: ScreenSetting = "standard"

    def get_method(self, metric: Metric) -> ScoringMethod:
        if metric.name not in (GROUNDEDNESS, COMPLETENESS):
            raise SettingsError(
                f"The offline screen cannot score {metric.name}. "
                f"Leave {metric.name} out of --metrics, or use --judge azure or --judge openai.",
            )
        return ScoringMethod(rubric=f"screen-{grading.SCREEN_VERSION}-{self.setting}")

    def estimate_usage(self, metric: Metric, call_count: int, character_count: int) -> Usage:
        return NO_USAGE

    def run(
        self,
        calls: Iterable[ScoringCall],
        deliver: OutcomeCallback,
        stop: Event,
        report_status: StatusCallback = ignore_status,
    ) -> None:
        for call in calls:
            if stop.is_set():
                return
            deliver(call, self._score_call(call))

    def _score_call(self, call: ScoringCall) -> Outcome:
        inputs = call.inputs
        if not is_space_delimited(inputs["response"]):
            return _UNSUPPORTED_LANGUAGE_FAILURE
        if call.metric.name == GROUNDEDNESS:
            return grading.score_groundedness(
                inputs["response"], inputs["context"], inputs["query"], self.setting
            )
        if not is_space_delimited(inputs["ground_truth"]):
            return _UNSUPPORTED_LANGUAGE_FAILURE
        return grading.score_completeness(inputs["response"], inputs["ground_truth"])
