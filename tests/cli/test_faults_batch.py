"""A batch is submitted exactly once, despite killed processes and connection faults."""

import os
import threading
from functools import partial

import pytest

from groundboard import Groundboard
from tests.support.batching import fail_once, run_board, run_score, shorten_batch_delays, verify_billed_once
from tests.support.fake_judge import DROP, Fault
from tests.support.fake_judge.batches import BatchJob
from tests.support.forked import ForkedCommand, attach_terminal
from tests.support.suites import write_scripted_suite

STEPS = ["upload", "file", "create", "retrieve", "download", "delete"]

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def suite_files(empty_store):
    write_scripted_suite("suite", baseline=[2] * 4 + [5] * 4)


def start_score_process(*flags, **limits):
    return ForkedCommand("score", "suite", "--json", *flags, prepare=partial(shorten_batch_delays, **limits))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["upload", "create", "retrieve", "download", "delete"])
@pytest.mark.parametrize("hook_name", ["before", "after"])
def test_batch_is_submitted_once_after_a_kill_at_each_step(batch_service, step, hook_name):
    step_reached, killed = threading.Event(), threading.Event()

    def block_until_killed(operation):
        if operation == step and not step_reached.is_set():
            step_reached.set()
            killed.wait(60)
            return DROP
        return None

    setattr(batch_service, hook_name, block_until_killed)
    process = start_score_process("--batch")
    assert step_reached.wait(60) and process.kill_after(0)
    killed.set()
    run_score("--batch")
    assert len(batch_service.jobs) == 1 and verify_billed_once(batch_service, 24)
    assert run_board()["variants"][0]["ungrounded"] == 4


@pytest.mark.slow
def test_batch_is_submitted_once_after_kills_at_increasing_delays(batch_service):
    for step in range(40):
        if not start_score_process("--batch", max_calls=3).kill_after(0.1 + 0.037 * step):
            break
    run_score("--batch")
    assert step > 2 and len(batch_service.submitted_lines) == 24 and verify_billed_once(batch_service, 24)


@pytest.mark.slow
def test_a_live_run_finds_a_batch_whose_id_was_never_recorded(batch_service):
    for batch_id in ("first", "second"):  # Puts the batch on the second page of the listing.
        batch_service.jobs[batch_id] = BatchJob(
            batch_id, "unrelated-file", [], is_azure=True, status="completed"
        )
    batch_service.after, batch_service.hold = fail_once(["create"], DROP), True
    assert "resume" in run_score("--batch", "--no-wait", expect=3)["error"]
    assert run_score(expect=3)["in_batch"] == 24
    batch_service.finish_job(list(batch_service.jobs.values())[-1])
    run_score()
    assert not batch_service.requests and verify_billed_once(batch_service, 24)


@pytest.mark.slow
@pytest.mark.parametrize("hook_name", ["before", "after"])
@pytest.mark.parametrize("fault", [DROP, Fault(500)], ids=["dropped", "500"])
@pytest.mark.parametrize("step", STEPS)
def test_waiting_run_recovers_from_a_transient_fault(batch_service, step, fault, hook_name):
    setattr(batch_service, hook_name, fail_once([step], fault))
    run_score("--batch")
    assert getattr(batch_service, hook_name)(step) is None  # The run consumed the fault.
    assert len(batch_service.jobs) == 1 and verify_billed_once(batch_service, 24)


@pytest.mark.parametrize("step", ["upload", "create"])
def test_a_throttled_submission_is_retried_without_waiting_for_the_batch(batch_service, step):
    batch_service.before = fail_once([step], Fault(429))
    assert run_score("--batch", "--no-wait", expect=3)["in_batch"] == len(batch_service.submitted_lines) == 24
    assert batch_service.before(step) is None  # The run consumed the fault.


@pytest.mark.slow
@pytest.mark.parametrize("step", ["upload", "create", "retrieve"])
def test_persistent_http_503_ends_the_wait_with_exit_code_3(batch_service, monkeypatch, step):
    shorten_batch_delays(monkeypatch.setattr, submission_timeout_seconds=0, poll_interval_seconds=0.0005)
    batch_service.before = lambda operation: Fault(503) if operation == step else None
    assert "HTTP 503" in run_score("--batch", expect=3)["error"]
    batch_service.before = lambda operation: None
    run_score("--batch")
    assert len(batch_service.jobs) == 1 and verify_billed_once(batch_service, 24)


@pytest.mark.slow
def test_files_that_cannot_be_deleted_are_deleted_by_a_later_run(batch_service):
    batch_service.before = lambda operation: Fault(403) if operation == "delete" else None
    assert "still at the service" in run_score("--batch")["notices"][0]
    batch_service.before = lambda operation: None
    run_score()
    assert verify_billed_once(batch_service, 24)


@pytest.mark.slow
def test_batch_unknown_to_the_service_is_resubmitted_only_after_an_error(batch_service):
    run_score("--batch", "--no-wait", expect=3)
    batch_service.jobs.clear()
    assert "another project's key" in run_score("--batch", expect=2)["error"]
    assert not batch_service.jobs
    run_score("--batch")
    assert verify_billed_once(batch_service, 24)


@pytest.mark.slow
def test_concurrent_runs_submit_one_batch(batch_service):
    projects = Groundboard(), Groundboard()
    jobs = [project.plan("suite", batch=True) for project in projects]
    runs = [project.start_job(job) for project, job in zip(projects, jobs, strict=True)]
    assert [run.wait().complete for run in runs] == [True, True]
    assert len(batch_service.submitted_lines) == 24 and verify_billed_once(batch_service, 24)


@pytest.mark.slow
@pytest.mark.parametrize("third_flags", [["--batch"], []])
def test_concurrent_commands_make_no_duplicate_calls(batch_service, third_flags):
    processes = [
        start_score_process(*flags, max_calls=5) for flags in (["--batch"], ["--batch"], third_flags)
    ]
    exit_codes = [process.wait_for_exit().exit_code for process in processes]
    assert exit_codes[:2] == [0, 0] and exit_codes[2] in ((0,) if third_flags else (0, 3))
    assert len(batch_service.submitted_lines) + len(batch_service.requests) == 24 and verify_billed_once(
        batch_service, 24
    )


@pytest.mark.slow
def test_ctrl_c_stops_waiting_without_cancelling_the_batch(batch_service, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{batch_service.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", batch_service.key)
    # Unlike Azure's, OpenAI's upload needs no polling, whose interval is 5 s in the forked process.
    flags = ("--batch", "--judge", "openai", "--deployment", "judge")
    batch_service.hold = True
    master_fd, slave_fd = os.openpty()
    process = ForkedCommand("score", "suite", *flags, prepare=partial(attach_terminal, os.ttyname(slave_fd)))
    os.close(slave_fd)
    with os.fdopen(master_fd, "rb", buffering=0) as terminal:
        output = b""
        while b"24 in batches" not in output:
            output += terminal.read(65536)
        process.interrupt()
        assert "Run the same command again later" in process.wait_for_exit(3).stdout
    batch_service.hold = False
    run_score(*flags)
    assert len(batch_service.jobs) == 1 and verify_billed_once(batch_service, 24)
