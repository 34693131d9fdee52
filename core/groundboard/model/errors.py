"""Errors that a user can fix. Each message states the cause and the fix."""

from collections.abc import Callable, Mapping
from typing import Self, override


class OptionReference:
    """A part of a message that names a flag, so that a form can name its field instead.

    `cli_template` and `form_template` are formatted with `values`. In `form_template`, `{name}` is the
    label of the form's field.
    """

    def __init__(
        self, flag: str, cli_template: str = "", form_template: str = "“{name}”", **values: str
    ) -> None:
        self.flag, self.values = flag, values
        self._cli_template, self._form_template = cli_template or flag, form_template

    @override
    def __str__(self) -> str:
        return self._cli_template.format_map(self.values)

    def format_for_form(self, labels_by_flag: Mapping[str, str]) -> str:
        if self.flag not in labels_by_flag:
            return str(self)
        return self._form_template.format(name=labels_by_flag[self.flag], **self.values)


type ErrorMessageParts = tuple[str | OptionReference, ...]
type ErrorMessage = str | ErrorMessageParts


def get_message_parts(message: ErrorMessage) -> ErrorMessageParts:
    return (message,) if isinstance(message, str) else message


def format_message(message: ErrorMessage, labels_by_flag: Mapping[str, str]) -> str:
    """Format `message`, replacing each flag in `labels_by_flag` with its label. Other flags are kept."""
    return "".join(
        part.format_for_form(labels_by_flag) if isinstance(part, OptionReference) else part
        for part in get_message_parts(message)
    )


class GroundboardError(Exception):
    """The base of every error that is reported without a traceback. Its arguments are the message's parts."""

    exit_code = 2

    @override
    def __str__(self) -> str:
        return self.format_for_form({})

    @property
    def parts(self) -> ErrorMessageParts:
        return tuple(part if isinstance(part, OptionReference) else str(part) for part in self.args)

    @property
    def options(self) -> list[OptionReference]:
        return [part for part in self.args if isinstance(part, OptionReference)]

    def format_for_form(self, labels_by_flag: Mapping[str, str]) -> str:
        """Format the message for a form, given labels such as `{"--map": "Other columns"}`."""
        return format_message(self.parts, labels_by_flag)

    def transform_text(self, transform: Callable[[str], str]) -> Self:
        """Return a copy with `transform` applied to each text part. The options are unchanged."""
        return type(self)(*(transform(part) if isinstance(part, str) else part for part in self.parts))


class InputError(GroundboardError):
    """A file or an argument cannot be used."""


class SettingsError(GroundboardError):
    """A setting is missing or wrong: a key, an endpoint, a deployment, `groundboard.toml`."""


class StoreError(GroundboardError):
    """The store cannot be opened or written."""


class JudgeUnavailableError(GroundboardError):
    """The judge stopped responding during a run. Completed scores are saved."""

    exit_code = 3
