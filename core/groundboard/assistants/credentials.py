"""Find the credentials in a variant's settings.

They are redacted from answers, so an ordinary word must not be mistaken for one.
"""

import re
from collections.abc import Mapping
from typing import Any

from groundboard.readers.assistant_sources import AssistantSource

_CREDENTIAL_NAME = (
    r"auth(orization)?|token|secret|password|cookie|credential|signature|(api|access|subscription).?key"
)
_CREDENTIAL_PARAMETER = re.compile(rf"({_CREDENTIAL_NAME})$|^(key|code|sig)$", re.IGNORECASE)
_CREDENTIAL_HEADER_OR_VARIABLE = re.compile(
    rf"({_CREDENTIAL_NAME}|key|_pass|_pat|connection_string)$", re.IGNORECASE
)


def find_parameter_credentials(value: Any, name: str = "") -> set[str]:
    """Return the strings in a body or query `value` whose key names a credential, such as api_key."""
    if isinstance(value, dict):
        return {
            credential for key, item in value.items() for credential in find_parameter_credentials(item, key)
        }
    if isinstance(value, list):
        return {credential for item in value for credential in find_parameter_credentials(item, name)}
    return {value} if isinstance(value, str) and _CREDENTIAL_PARAMETER.search(name) else set()


def find_variable_credentials(variables: Mapping[str, str]) -> set[str]:
    return {value for name, value in variables.items() if _CREDENTIAL_HEADER_OR_VARIABLE.search(name)}


def find_header_credentials(headers: Mapping[str, str]) -> set[str]:
    """Return the credentials in `headers`, and their parts, which an app may echo separately.

    The parts are each TOKEN in "Bearer TOKEN" or "session=TOKEN; other=TOKEN".
    """
    values = find_variable_credentials(headers) | {
        value for value in headers.values() if value.startswith("Bearer ")
    }
    parts = {part for value in values for part in re.split(r"[;,]\s*|^\w+ ", value)}
    return values | parts | {part.partition("=")[2] for part in parts}


def mask_environment_credentials(value: Any, source: AssistantSource) -> Any:
    """Replace each credential in `value` with the name of its environment variable.

    A renewed token then leaves the assistant's definition hash unchanged.
    """
    if isinstance(value, dict):
        return {key: mask_environment_credentials(item, source) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_environment_credentials(item, source) for item in value]
    if isinstance(value, str):
        credentials = find_parameter_credentials([source.headers, source.body, source.arguments])
        for name, variable_value in source.variables.items():
            is_credential = _CREDENTIAL_HEADER_OR_VARIABLE.search(name) or any(
                text.endswith(variable_value) for text in credentials
            )
            # A short value, such as "b" in ARM_KEY, is more likely a setting.
            if is_credential and len(variable_value) >= 8:
                value = value.replace(variable_value, name)
    return value
