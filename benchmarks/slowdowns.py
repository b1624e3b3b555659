"""Searches for a planted slowdown, and for one that is not there, on a loopback index with real timings.

    python benchmarks/slowdowns.py [--planted N] [--clean N]

Exits 1 if any search gives a wrong answer.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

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


def release_code(minor, first_slow):
    steps = STEPS
    if first_slow is not None and minor >= first_slow:
        steps = int(STEPS * SLOWDOWN)
    return f"def work(): return sum(at * at % 7 for at in range({steps}))"


def search(cache, first_slow):
    """Bisects a series of releases that is slower from 1.`first_slow` on, or that never slows if that is None."""
    with tempfile.TemporaryDirectory() as folder, closing(Index()) as index:
        index.add_series("lib", [release_code(minor, first_slow) for minor in range(RELEASES)])
        jaxwatch = Workspace(Path(folder), index, cache)
        jaxwatch.write({"app/test_app.py": TEST})
        return jaxwatch.bisect("--good", "lib==1.0", "--bad", f"lib==1.{RELEASES - 1}").json


def check_search(cache, first_slow):
    """Runs one search, prints what it found, and returns whether that was right."""
    name, expected = "clean", []
    if first_slow is not None:
        name, expected = "planted", [("lib", f"1.{first_slow - 1}", f"1.{first_slow}")]
    started = time.monotonic()
    found = search(cache, first_slow)
    is_right = releases_blamed(found) == expected
    details = [culprit["error"] for culprit in found["culprits"]] or found["notes"]
    print(name, "right" if is_right else "WRONG", f"{time.monotonic() - started:.0f} s", *details, flush=True)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--planted", type=int, default=5)
    parser.add_argument("--clean", type=int, default=20)
    options = parser.parse_args()
    chance = random.Random(0)
    cases = [chance.randrange(1, RELEASES) for _ in range(options.planted)] + [None] * options.clean
    with tempfile.TemporaryDirectory() as cache:
        right = sum(check_search(cache, first_slow) for first_slow in cases)
    print(f"{right} of {len(cases)} right")
    return 0 if right == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
