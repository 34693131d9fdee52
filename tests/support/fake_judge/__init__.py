"""A fake of Azure OpenAI and OpenAI on loopback. Its scores are synthetic.

    with FakeJudge() as judge:
        judge.script = lambda call: 2 if "refund" in call.response else None

By default a score depends on word overlap. A marker such as `[groundedness=2]` in the response (for
retrieval, in the context) overrides that, and `script` overrides both.
"""

from tests.support.fake_judge.batches import FakeBatchJudge
from tests.support.fake_judge.prompts import JudgeCall
from tests.support.fake_judge.quota import Quota
from tests.support.fake_judge.replies import (
    CONTENT_FILTER,
    CONTEXT_TOO_LONG,
    DROP,
    HANG,
    QUOTA_EXHAUSTED,
    Fault,
    Reply,
)
from tests.support.fake_judge.server import FakeJudge

__all__ = [
    "CONTENT_FILTER",
    "CONTEXT_TOO_LONG",
    "DROP",
    "HANG",
    "QUOTA_EXHAUSTED",
    "FakeBatchJudge",
    "FakeJudge",
    "Fault",
    "JudgeCall",
    "Quota",
    "Reply",
]
