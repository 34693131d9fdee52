"""The errors that end a scoring run in which no call has succeeded."""

from groundboard.clients.causes import INVALID_REPLY, REQUEST_REJECTED
from groundboard.model.errors import GroundboardError, JudgeUnavailableError, SettingsError
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.outcomes import Failure

_MAX_EXCERPT_CHARACTERS = 200
_RERUN_HINT = "If these rows cause the failure, run the command again to continue with the others."


def build_initial_failures_error(
    task_name: str, setup: JudgeSetup, failure: Failure, call_count: int
) -> GroundboardError:
    """Return the error for a task whose first `call_count` calls failed like `failure`."""
    first_calls = f"the first {call_count} {task_name}"
    summary = f"Each of {first_calls} calls failed, so the run was stopped"
    if failure.permanent:
        return SettingsError(f"{summary}. {_format_permanent_hint(failure)} {_RERUN_HINT}")
    if failure.cause == REQUEST_REJECTED:
        service = setup.endpoint or "The service"
        hint = " Check --judge, --endpoint and --deployment." if setup.is_hosted else ""
        return SettingsError(f"{service} rejected each of {first_calls} calls ({failure.detail}).{hint}")
    if failure.cause == INVALID_REPLY and setup.is_hosted:
        return SettingsError(
            f"None of {first_calls} replies from '{setup.deployment}' could be read, so the run was stopped. "
            f"{_describe_invalid_reply(failure)} {_RERUN_HINT}"
        )
    return JudgeUnavailableError(f"{summary} ({failure.cause}: {failure.detail}). {_RERUN_HINT}")


def build_all_failed_error(task_name: str, failure: Failure, call_count: int) -> SettingsError:
    """Return the error for a task whose `call_count` calls all failed permanently."""
    return SettingsError(f"All {call_count:,} {task_name} calls failed. {_format_permanent_hint(failure)}")


def _format_permanent_hint(failure: Failure) -> str:
    return (
        f"The cause is {failure.cause!r} ({failure.detail}). Fix that at the service or choose another "
        "model, then add --retry-failed."
    )


def _describe_invalid_reply(failure: Failure) -> str:
    sentences = [failure.detail]
    if reply := " ".join((failure.raw_reply or "").split()):
        excerpt = reply if len(reply) <= _MAX_EXCERPT_CHARACTERS else f"{reply[:_MAX_EXCERPT_CHARACTERS]}..."
        sentences.append(f"It reads {excerpt!r}.")
    return " ".join([*sentences, "Choose a model that follows the rubric's format with --deployment."])
