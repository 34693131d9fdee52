"""An LLM behind a chat-completions endpoint, as a scorer."""

from collections.abc import Iterable
from itertools import chain
from threading import Event

from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.service import StatusCallback, ignore_status
from groundboard.model.errors import SettingsError
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import Usage, estimate_tokens
from groundboard.scorers.base import OutcomeCallback, ScoringCall, ScoringMethod
from groundboard.scorers.chat.json_prompts import get_prompt_spec
from groundboard.scorers.installed_sdk import compute_rubric_hash, get_sdk_version, read_rubric_text
from groundboard.scorers.stored_judge import SetupReader, find_stored_endpoint

# Rough estimates for English, not measurements.
_TYPICAL_REPLY_TOKENS = 200
_TYPICAL_REASONING_REPLY_TOKENS = 1000


class ChatJudge:
    """The `azure` and `openai` judges."""

    def __init__(self, config: JudgeConfig, read_setups: SetupReader = tuple) -> None:
        config.require_chat_model()
        self.config = config
        self.endpoint = find_stored_endpoint(config, read_setups)
        """The endpoint that identifies this judge's scores. Calls go to `config.endpoint`."""

    def get_method(self, metric: Metric) -> ScoringMethod:
        if metric.kind != "judged":
            raise SettingsError(f"{metric.name} is not scored by an LLM judge.")
        config = self.config
        mode = "reasoning" if config.reasoning else "standard"
        if prompt_spec := get_prompt_spec(metric):
            # This prompt does not use the SDK, so the SDK's version is not part of its cache key.
            judge_key = config.kind, self.endpoint, config.deployment, mode
            return ScoringMethod(rubric=prompt_spec.rubric, scorer=judge_key)
        return ScoringMethod(
            rubric=compute_rubric_hash(metric),
            scorer=(config.kind, get_sdk_version(), self.endpoint, config.deployment, mode),
        )

    def estimate_usage(self, metric: Metric, call_count: int, character_count: int) -> Usage:
        if prompt_spec := get_prompt_spec(metric):
            rubric, reply_tokens = prompt_spec.instructions, prompt_spec.typical_reply_tokens
        else:
            rubric, reply_tokens = read_rubric_text(metric), _TYPICAL_REPLY_TOKENS
        prompt_characters = call_count * len(rubric) + character_count
        reply_tokens = _TYPICAL_REASONING_REPLY_TOKENS if self.config.reasoning else reply_tokens
        return Usage(estimate_tokens(prompt_characters), call_count * reply_tokens)

    def preload_modules(self) -> None:
        import azure.ai.evaluation  # noqa: F401

    def run(
        self,
        calls: Iterable[ScoringCall],
        deliver: OutcomeCallback,
        stop: Event,
        report_status: StatusCallback = ignore_status,
    ) -> None:
        pending_calls = iter(calls)
        if stop.is_set() or (first_call := next(pending_calls, None)) is None:
            return
        # Imported lazily, so that a fully cached run starts quickly.
        from groundboard.scorers.chat.live import score_live

        score_live(self.config, chain([first_call], pending_calls), deliver, stop, report_status)
