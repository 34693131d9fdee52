import pytest

from groundboard import Groundboard
from tests.labels.helpers import score_variants


def score_variant(*scores):
    score_variants(v=list(scores))


@pytest.fixture
def load_project(load_seed):
    """`load_project(scores)` returns a project on a seeded store, whose variant `v` has those scores."""

    def load_with_scores(scores):
        load_seed(score_variant, *scores)
        return Groundboard(author="ana")

    return load_with_scores
