"""Metrics that a Foundry project's evaluation service scores."""

import asyncio
from collections.abc import Iterable
from functools import cached_property, partial
from threading import Event
from typing import TYPE_CHECKING

from groundboard.clients.address import parse_http_url
from groundboard.clients.dispatch import Dispatcher
from groundboard.clients.service import StatusCallback, ignore_status
from groundboard.clients.threads import run_in_daemon_thread
from groundboard.model.errors import SettingsError
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import NO_USAGE, Outcome, Usage
from groundboard.scorers.base import OutcomeCallback, ScoringCall, ScoringMethod
from groundboard.scorers.installed_sdk import get_sdk_version

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

    from groundboard.scorers.foundry_service import FoundryClient, FoundryRequest

# Fewer attempts than a judge gets, since azure-core repeats some failures within each.
MAX_ATTEMPTS = 6
# A blocking call cannot be cancelled, so this is high enough for azure-core's own timeouts to apply first.
_TIMEOUT_SECONDS = 3600

_PROJECT_HINT = "Set AZURE_AI_PROJECT, or `project` under [judge] in groundboard.toml, to its endpoint"
_ENDPOINT_FORMAT = "https://RESOURCE.services.ai.azure.com/api/projects/NAME"


class FoundryScorer:
    """The scorer of Foundry metrics. It raises `SettingsError` if `project` is not a valid endpoint."""

    def __init__(
        self, project: str, credential: TokenCredential | None = None, *, concurrency: int = 16
    ) -> None:
        self.endpoint = _normalize_project_endpoint(project)
        self._credential = credential
        self._concurrency = concurrency

    def get_method(self, metric: Metric) -> ScoringMethod:
        return ScoringMethod(rubric=f"foundry-{metric.name}", scorer=(get_sdk_version(), self.endpoint))

    def estimate_usage(self, metric: Metric, call_count: int, character_count: int) -> Usage:
        """Return no usage: the service runs its own models, and bills the project."""
        return NO_USAGE

    def check_prerequisites(self, metric: Metric) -> None:
        """Raise `SettingsError` if the installed SDK cannot score `metric`. Nothing is sent."""
        self._client.get_evaluators(metric)

    def run(
        self,
        calls: Iterable[ScoringCall],
        deliver: OutcomeCallback,
        stop: Event,
        report_status: StatusCallback = ignore_status,
    ) -> None:
        client = self._client
        dispatcher: Dispatcher[FoundryRequest, Outcome, Outcome] = Dispatcher(
            f"The Foundry project at {self.endpoint}",
            send=lambda request: asyncio.wrap_future(
                run_in_daemon_thread(partial(client.send_request, request))
            ),
            parse_reply=lambda _, outcome: outcome,
            deliver=lambda request, outcome: deliver(request.call, outcome),
            timeout=_TIMEOUT_SECONDS,
            concurrency=self._concurrency,
            is_adaptive=False,  # A row takes one service call or four, so its latency does not measure load.
            stop=stop,
            report_status=report_status,
            max_attempts=MAX_ATTEMPTS,
        )
        asyncio.run(dispatcher.run(map(client.build_request, calls)))

    @cached_property
    def _client(self) -> FoundryClient:
        from groundboard.scorers.foundry_service import FoundryClient

        return FoundryClient(self.endpoint, self._credential)


def _normalize_project_endpoint(project: str) -> str:
    if not project.strip():
        raise SettingsError(
            f"groundedness_pro and content_safety need a Foundry project. {_PROJECT_HINT}: {_ENDPOINT_FORMAT}"
        )
    url = parse_http_url(project)
    # The error does not quote the value, since it may contain a key.
    if url is None or url.scheme != "https" or "@" in url.netloc or url.query or url.fragment:
        raise SettingsError(
            f"The Foundry project is not an https URL without user, query or fragment. "
            f"{_PROJECT_HINT}: {_ENDPOINT_FORMAT}"
        )
    return f"https://{url.netloc.lower()}{url.path.rstrip('/')}"
