"""Code checks: the built-in `numbers` and `citations`, and custom functions."""

import contextlib
import hashlib
import math
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from threading import Event
from typing import SupportsFloat

from groundboard.clients.causes import NO_VALID_SCORE
from groundboard.clients.service import StatusCallback, ignore_status
from groundboard.model.errors import InputError
from groundboard.model.metrics import CITATIONS, EXTRA_COLUMNS_SUFFIX, EXTRA_FIELDS, NUMBERS, Metric
from groundboard.model.outcomes import NO_USAGE, Failure, Outcome, Score, Usage
from groundboard.readers.suite.numbers import parse_extra_columns
from groundboard.scorers import citations
from groundboard.scorers.base import OutcomeCallback, ScoringCall, ScoringMethod
from groundboard.scorers.check_function import (
    ROW_PARAMETER,
    STANDARD_PARAMETERS,
    CheckFunction,
    load_check_function,
)
from groundboard.screen import grading, unsupported_figures

MAX_LISTED_ITEMS = 20
_TEXT_ANNOTATIONS = (str, str | None, "str", "str | None")
_BUILT_IN_VERSIONS = {NUMBERS: grading.SCREEN_VERSION, CITATIONS: citations.VERSION}


class CodeScorer:
    """The scorer of code checks.

    `functions` maps a metric's name to "file.py:function" or "package.module:function".
    """

    def __init__(self, functions: Mapping[str, str], base_directory: Path) -> None:
        self._functions = functions
        self._base_directory = base_directory.resolve()
        self._loaded_functions: dict[str, CheckFunction] = {}

    def get_method(self, metric: Metric) -> ScoringMethod:
        if self._is_built_in(metric):
            return ScoringMethod(rubric=f"{metric.name}-{_BUILT_IN_VERSIONS[metric.name]}")
        function = self._get_function(metric)
        rubric = _build_rubric_name(function.name, function.sources)
        if set(EXTRA_FIELDS) <= set(metric.optional_inputs):
            rubric += EXTRA_COLUMNS_SUFFIX
        # The scale determines which values are failures.
        return ScoringMethod(rubric=rubric, scorer=(str(metric.scale),))

    def get_column_parameters(self, metric: Metric) -> set[str]:
        """Return the parameters of the function of `metric` that extra columns could supply."""
        return set() if self._is_built_in(metric) else set(self._get_function(metric).columns)

    def bind_columns(self, metric: Metric, column_names: Collection[str]) -> Metric:
        """Return `metric`, with extra columns as inputs if its function accepts any of `column_names`.

        A parameter that has a default and matches no column does not affect the cache key.
        """
        parameters = {} if self._is_built_in(metric) else self._get_function(metric).columns
        for name, parameter in parameters.items():
            if name != ROW_PARAMETER and name not in column_names and parameter.default is parameter.empty:
                raise InputError(
                    f"[checks.{metric.name}] takes {name}, but no case or answer has such a column. "
                    "Check the spelling, or give the parameter a default."
                )
        return (
            metric.with_rubric(EXTRA_COLUMNS_SUFFIX)
            if any(name in (ROW_PARAMETER, *column_names) for name in parameters)
            else metric
        )

    def estimate_usage(self, metric: Metric, call_count: int, character_count: int) -> Usage:
        return NO_USAGE

    def check_prerequisites(self, metric: Metric) -> None:
        """Raise `SettingsError` if the metric's function cannot be loaded."""
        if not self._is_built_in(metric):
            self._get_function(metric)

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
            if not self._is_built_in(call.metric):
                deliver(call, _run_custom_check(self._get_function(call.metric), call))
            elif call.metric.name == NUMBERS:
                deliver(call, _check_numbers(call.inputs["response"], call.inputs["context"]))
            else:
                deliver(call, _check_citations(**call.inputs))

    def _is_built_in(self, metric: Metric) -> bool:
        return metric.name in _BUILT_IN_VERSIONS and metric.name not in self._functions

    def _get_function(self, metric: Metric) -> CheckFunction:
        name = metric.name
        if name not in self._loaded_functions:
            with _redirect_stdout_to_stderr():
                self._loaded_functions[name] = load_check_function(
                    name, self._functions.get(name, ""), self._base_directory
                )
        return self._loaded_functions[name]


def _redirect_stdout_to_stderr() -> contextlib.AbstractContextManager[object]:
    """Keep a custom check's print() out of the output of `--json`."""
    return contextlib.redirect_stdout(sys.stderr)


def _build_rubric_name(name: str, sources: Iterable[bytes]) -> str:
    # Normalize line endings, so that Windows and Linux checkouts have the same rubric.
    text = b"\0".join(sources).replace(b"\r\n", b"\n")
    return f"{name}-{hashlib.sha256(text).hexdigest()[:12]}"


def _check_numbers(response: str, context: str) -> Score:
    unsupported_numbers = unsupported_figures(response, context)
    if not unsupported_numbers:
        return Score(value=1.0, reason="The answer has no figure that the context lacks.")
    return Score(value=0.0, reason=f"Not in the context: {_format_items(unsupported_numbers)}.")


def _check_citations(response: str, context: str, chunks: str) -> Score:
    if unretrieved := citations.find_unretrieved_citations(response, context, chunks):
        return Score(value=0.0, reason=f"Cited, but not retrieved: {_format_items(unretrieved)}.")
    return Score(value=1.0, reason="The answer cites no source that was not retrieved.")


def _format_items(items: list[str]) -> str:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return "; ".join(items[:MAX_LISTED_ITEMS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def _build_arguments(function: CheckFunction, inputs: Mapping[str, str]) -> dict[str, object]:
    """Return the keyword arguments for `function`.

    A missing column gets the parameter's default, or None. An answer's column overrides its case's.
    """
    texts = {field: inputs.get(field, "") for field in STANDARD_PARAMETERS}
    arguments: dict[str, object] = {field: texts[field] for field in function.fields}
    text_columns = [
        name for name, parameter in function.columns.items() if parameter.annotation in _TEXT_ANNOTATIONS
    ]
    columns: dict[str, object] = {}
    for field in EXTRA_FIELDS:
        columns |= parse_extra_columns(inputs.get(field, ""), raw_columns=text_columns)
    columns[ROW_PARAMETER] = columns | texts
    for name, parameter in function.columns.items():
        if columns.get(name) is not None or parameter.default is parameter.empty:
            arguments[name] = columns.get(name)
    return arguments


def _run_custom_check(function: CheckFunction, call: ScoringCall) -> Outcome:
    arguments = _build_arguments(function, call.inputs)
    try:
        with _redirect_stdout_to_stderr():
            result = function.call(**arguments)
    except (Exception, SystemExit) as error:
        return Failure(cause="check raised an error", detail=function.format_error(error))
    value, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    number = _convert_to_float(value)
    if not math.isfinite(number):
        detail = f"{function.name} returned {result!r:.200}. Return a bool, a number or (value, reason)."
        return Failure(cause=NO_VALID_SCORE, detail=detail)
    scale = call.metric.scale
    if scale and not scale[0] <= number <= scale[1]:
        detail = (
            f"{function.name} returned {number:g}, outside its scale of {scale[0]:g} to {scale[1]:g}. "
            f"Set `scale` under [checks.{call.metric.name}]."
        )
        return Failure(cause=NO_VALID_SCORE, detail=detail)
    return Score(value=number, reason="" if reason is None else str(reason))


def _convert_to_float(value: object) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, SupportsFloat):
            return float(value)
    return math.nan
