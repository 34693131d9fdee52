"""A suite whose texts would run a script, fetch a URL or evaluate a formula if they were not escaped."""

from groundboard import Groundboard
from tests.support.cli import run_cli
from tests.support.suites import build_answer, build_cases, write_suite

SCRIPT = "<script>document.title='ran'</script><img src=http://127.0.0.1:9/a.png>"
IMAGE = "![a](http://127.0.0.1:9/a.png) [b](http://127.0.0.1:9/b) | `c` $x^2$"
FORMULA = "=1+1"
NAME = "<img src=x> ![a](b)"


def score_injection_suite():
    """Score the variants `before` and `NAME`, between which the first three rows move."""
    texts = [SCRIPT, IMAGE, FORMULA]
    cases = build_cases(12)
    for case, text in zip(cases, texts * 4, strict=True):
        case |= {"category": text, "query": f"{text} {case['id']}", "context": f"{text} {case['id']}"}
    before = [build_answer(index, 2, text=text) for index, text in enumerate(texts)] + [
        build_answer(index) for index in range(3, 12)
    ]
    after = [build_answer(index, 5, text=text) for index, text in enumerate(texts)] + [*before[3:-1], None]
    write_suite("suite", cases, before=before, changed=after)
    run_cli("score", "suite", "--allow-missing", expect=0)
    Groundboard().rename("changed", NAME)
