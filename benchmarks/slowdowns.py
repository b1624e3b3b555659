"""Searches for a planted slowdown, and for one that is not there, on a loopback index with real timings.

PYTHONPATH=tests python benchmarks/slowdowns.py [--planted N] [--clean N]
"""

import argparse
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.servers.index import Index
from support.workspace import Workspace, releases_blamed

RELEASES, STEPS, SLOWDOWN = 12, 400_000, 1.3
TEST = """
import time, lib

def test_work(record_property):
    started = time.perf_counter()
    lib.work()
    record_property("seconds", time.perf_counter() - started)
"""


def search(cache, first_slow):
    with tempfile.TemporaryDirectory() as folder, closing(Index()) as index:
        steps = [int(STEPS * (SLOWDOWN if first_slow and at >= first_slow else 1)) for at in range(RELEASES)]
        index.add_series("lib", [f"def work(): return sum(at * at % 7 for at in range({one}))" for one in steps])
        jaxwatch = Workspace(Path(folder), index, cache)
        jaxwatch.write({"app/test_app.py": TEST})
        return jaxwatch.bisect("--good", "lib==1.0", "--bad", f"lib==1.{RELEASES - 1}").json


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--planted", type=int, default=5)
    parser.add_argument("--clean", type=int, default=20)
    arguments, chance = parser.parse_args(), random.Random(0)
    plans = {
        "planted": [chance.randrange(1, RELEASES) for _ in range(arguments.planted)],
        "clean": [0] * arguments.clean,
    }
    right = 0
    with tempfile.TemporaryDirectory() as cache:
        for name, positions in plans.items():
            for at in positions:
                started, found = time.monotonic(), search(cache, at)
                is_right = releases_blamed(found) == [("lib", f"1.{at - 1}", f"1.{at}")] * bool(at)
                right += is_right
                said = [one["error"] for one in found["culprits"]] or found["notes"]
                print(name, "right" if is_right else "WRONG", f"{time.monotonic() - started:.0f} s", *said, flush=True)
    print(f"{right} of {arguments.planted + arguments.clean} right")
    return right < arguments.planted + arguments.clean


if __name__ == "__main__":
    raise SystemExit(main())
