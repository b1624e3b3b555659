"""Times jaxwatch and its peers in turn, on the same packages, tests and cores.

    python benchmarks/peers [--row ROW]... [--suite SUITE]... [--repeats N] [--folder FOLDER]

Exits 1 if a test's outcome or a culprit differs between the tools. docs/explanation/speed.md has the method.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import platformdirs
from bench import Bench
from cases import BREAKAGES, SUITES
from rows import measure_culprit, measure_matrix
from scores import ROWS, Scores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [suite.name for suite in (*SUITES, *(breakage.suite for breakage in BREAKAGES))]
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--suite", action="append", choices=names)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("jaxwatch-benchmark"))
    options = parser.parse_args()
    rows, suites = set(options.row or ROWS), options.suite or names
    bench, scores, started = Bench(options.folder.resolve()), Scores(), time.monotonic()
    measurements = {
        suite.name: partial(measure_matrix, bench, scores, suite, rows)
        for suite in SUITES
        if rows - {"culprit"} - (set() if suite.is_large else {"cell"})
    }
    if "culprit" in rows:
        measurements |= {one.suite.name: partial(measure_culprit, bench, scores, one) for one in BREAKAGES}
    try:
        for name in [name for name in measurements if name in suites] * options.repeats:
            try:
                measurements[name]()
            except RuntimeError as error:
                scores.complain(f"{name}: {error}")
    finally:
        print(f"\n{scores.table()}\nIt took {(time.monotonic() - started) / 60:.1f} minutes.")
    return bool(scores.problems)


if __name__ == "__main__":
    sys.exit(main())
