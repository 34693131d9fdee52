"""The function behind a `[checks.NAME]` table: its parameters and its source files."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from groundboard.model.errors import SettingsError
from groundboard.readers.suite.columns import FIELD_BY_ALIAS
from groundboard.readers.user_function import FunctionReference, get_signature

STANDARD_PARAMETERS = ("query", "context", "response", "ground_truth")
ROW_PARAMETER = "row"
"""The parameter that receives all standard fields and extra columns, as a dict."""


@dataclass(frozen=True, kw_only=True)
class CheckFunction:
    """A loaded custom check."""

    name: str
    call: Callable[..., object]
    fields: tuple[str, ...]
    """The `STANDARD_PARAMETERS` that it accepts."""
    columns: Mapping[str, inspect.Parameter]
    """Its other parameters: `row`, or the names of extra columns."""
    files: tuple[Path, ...]
    """The referenced file, and the file that defines the function if that differs."""
    sources: tuple[bytes, ...]

    def format_error(self, error: BaseException) -> str:
        """Return `error` with the innermost line of the check's files in its traceback."""
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in self.files
        ]
        location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {error}{location}"


def load_check_function(check_name: str, reference_text: str, directory: Path) -> CheckFunction:
    setting = f'[checks.{check_name}] function = "{reference_text}"'
    reference = FunctionReference.parse(reference_text, directory, setting, example="checks.py:function")
    function, file = reference.load_function()
    if inspect.iscoroutinefunction(function):
        raise SettingsError(
            f"{setting}: {reference.name} is async. Use a synchronous function, which may call asyncio.run."
        )
    defining_file = getattr(inspect.getmodule(inspect.unwrap(function)), "__file__", None)
    files = tuple(dict.fromkeys([file, Path(defining_file or file)]))
    fields, columns = _split_parameters(function, setting)
    return CheckFunction(
        name=reference.name,
        call=function,
        fields=fields,
        columns=columns,
        files=files,
        sources=tuple(path.read_bytes() for path in files),
    )


def _split_parameters(
    function: Callable[..., object], setting: str
) -> tuple[tuple[str, ...], dict[str, inspect.Parameter]]:
    try:
        signature = get_signature(function)
        accepts_kwargs = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()
        )
        fields = tuple(name for name in STANDARD_PARAMETERS if accepts_kwargs or name in signature.parameters)
        columns = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if name not in FIELD_BY_ALIAS
            and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }
        signature.bind(**dict.fromkeys([*fields, *columns]))
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"{setting}: {error}. A check takes any of the keyword arguments "
            f"{', '.join(STANDARD_PARAMETERS)}, "
            f"{ROW_PARAMETER}, and the names of extra columns."
        ) from error
    return fields, columns
