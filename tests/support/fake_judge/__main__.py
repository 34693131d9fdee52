"""Run the fake judge as a process. It prints its URL, accepts any key, and serves /stats[?reset]."""

import argparse
import contextlib
import threading

from tests.support.fake_judge import FakeBatchJudge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--latency", type=float, default=0, help="seconds")
parser.add_argument("--quota", type=float, help="requests per second")
parser.add_argument("--token-quota", type=float, help="prompt tokens per second")
parser.add_argument("--fault-rate", type=float, default=0, help="proportion of calls that fail")

with FakeBatchJudge(key=None, records_requests=False, **vars(parser.parse_args())) as judge:
    print(judge.url, flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
