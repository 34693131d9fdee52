"""Match the judge of a stored setup with the configured one.

A store is untrusted, so a stored endpoint only identifies scores. It never receives a key.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from groundboard.clients.address import has_redacted_segment, normalize_endpoint
from groundboard.clients.judge_config import JudgeConfig, resolve_judge_config
from groundboard.model.errors import SettingsError
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.network import is_loopback
from groundboard.model.options import JudgeChoice
from groundboard.model.settings import Settings, load_settings

type SetupReader = Callable[[], Iterable[JudgeSetup]]


def build_judge_choice(setup: JudgeSetup) -> JudgeChoice:
    """Return the keyword arguments that select the judge of `setup`, at the configured endpoint."""
    if setup.is_screen:
        return cast(JudgeChoice, {"judge": "offline", "screen": setup.screen_setting})
    return cast(
        JudgeChoice, {"judge": setup.judge, "deployment": setup.deployment, "reasoning": setup.reasoning}
    )


def resolve_stored_judge(settings: Settings, setup: JudgeSetup) -> JudgeConfig:
    """Resolve the judge of `setup`. Unless its endpoint is the configured one, it can only plan calls."""
    config = resolve_judge_config(settings, build_judge_choice(setup))
    if not config.is_same_service(setup.endpoint):
        config = replace(config, endpoint=setup.endpoint, is_from_store=True)
    return replace(config, stored_endpoint=setup.endpoint)


def resolve_recheck_judge(settings: Settings, setup: JudgeSetup, choice: JudgeChoice) -> JudgeConfig:
    """Resolve the judge of `setup`, with the overrides in `choice`, which may select another judge."""
    overrides = cast(JudgeChoice, {name: value for name, value in choice.items() if value is not None})
    if setup.is_screen and not any(map(choice.get, ("judge", "endpoint", "deployment"))):
        return resolve_judge_config(settings, choice | {"judge": "offline"})
    if not setup.is_hosted or overrides.get("judge", setup.judge) != setup.judge:
        return resolve_judge_config(settings, choice)
    defaults = build_judge_choice(setup)
    if overrides.get("deployment", setup.deployment) != setup.deployment:
        del defaults["reasoning"]
    config = resolve_judge_config(settings, defaults | overrides)
    if not choice.get("endpoint") and not config.is_same_service(setup.endpoint):
        raise SettingsError(
            f"The scores came from {setup.endpoint}, which is not the endpoint in your settings. "
            "Specify the endpoint for the recheck with --endpoint."
        )
    return replace(config, stored_endpoint=setup.endpoint)


def find_stored_endpoint(config: JudgeConfig, read_setups: SetupReader) -> str:
    """Return an equivalent stored endpoint, so that cached scores are reused, else `config.base_url`."""
    base_url = config.base_url
    if config.stored_endpoint:
        endpoints = {config.stored_endpoint}
    elif config.address.is_azure or has_redacted_segment(base_url):
        model_key = config.kind, config.deployment, config.reasoning
        endpoints = {
            setup.endpoint
            for setup in read_setups()
            if setup.endpoint and (setup.judge, setup.deployment, setup.reasoning) == model_key
        }
    else:
        return base_url  # Any other endpoint has only one URL, so the store need not be opened.
    if base_url in endpoints:
        return base_url
    canonical_endpoint = normalize_endpoint(config.api, base_url)
    matches = (
        endpoint
        for endpoint in endpoints
        if normalize_endpoint(config.api, endpoint, config.api_key) == canonical_endpoint
    )
    return min(matches, default=base_url)


def build_judge_flags(setup: JudgeSetup, settings: Settings | None = None) -> list[str]:
    """Return the flags that select the judge of `setup`, for a command that the user may paste and run."""
    if setup.is_screen:
        return ["--judge", "offline", "--screen", setup.screen_setting]
    return [
        "--judge",
        setup.judge,
        *_build_endpoint_flag(setup, settings),
        "--deployment",
        setup.deployment or "",
        "--reasoning" if setup.reasoning else "--no-reasoning",
    ]


def _build_endpoint_flag(setup: JudgeSetup, settings: Settings | None) -> list[str]:
    """Suggest the stored endpoint only if it is on this machine and would receive no key."""
    with suppress(SettingsError, ValueError):
        config = resolve_judge_config(settings or load_settings(), build_judge_choice(setup))
        if config.is_same_service(setup.endpoint):
            # The settings have the whole URL, with the query and tokens that the store lacks.
            return []
        endpoint = setup.endpoint or ""
        is_keyless = config.kind == "openai" and not config.api_key
        is_complete = normalize_endpoint("openai", endpoint) == endpoint and not has_redacted_segment(
            endpoint
        )
        if is_keyless and is_complete and is_loopback(urlsplit(endpoint).hostname):
            return ["--endpoint", endpoint]
    return ["--endpoint", "YOUR_ENDPOINT"]
