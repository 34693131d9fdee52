import pytest

from groundboard import Groundboard
from groundboard.clients.retry import RetryPolicy
from tests.support.fake_app import FakeApp


@pytest.fixture
def app(isolated_environment):
    with FakeApp() as server:
        yield server


@pytest.fixture
def project(isolated_environment):
    return Groundboard()


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    original = RetryPolicy.compute_retry_delay
    monkeypatch.setattr(RetryPolicy, "compute_retry_delay", lambda *args: original(*args) and 0.001)
