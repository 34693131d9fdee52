import pytest

from tests.support.batching import shorten_batch_delays
from tests.support.fake_judge import FakeBatchJudge


@pytest.fixture
def batch_service(isolated_environment, monkeypatch):
    """A fake judge with a Batch API, set as the Azure endpoint in the environment."""
    shorten_batch_delays(monkeypatch.setattr)
    with FakeBatchJudge() as fake_judge:
        for name, value in fake_judge.environment.items():
            monkeypatch.setenv(name, value)
        yield fake_judge
