"""Times jaxwatch and its peers in turn, on the same packages, tests and cores.

    python benchmarks/peers [--row ROW]... [--suite SUITE]... [--repeats N] [--folder FOLDER]

Exits 1 if a test's outcome or a culprit differs between the tools. docs/explanation/speed.md has the method.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs
from bench import Bench
from cases import BREAKAGES, SUITES
from rows import MATRIX_ROWS, measure_culprit, measure_matrix
from scores import ROWS, Scores


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    suite_names = [suite.name for suite in SUITES] + [breakage.suite.name for breakage in BREAKAGES]
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--suite", action="append", choices=suite_names)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("jaxwatch-benchmark"))
    return parser.parse_args()


def _plan_measurements(bench: Bench, scores: Scores, rows: set[str]) -> dict[str, Callable[[], None]]:
    """Returns a function that measures these rows once, for each suite that has any of them."""
    measurements = {}
    for suite in SUITES:
        if rows & MATRIX_ROWS or ("cell" in rows and suite.is_large):
            measurements[suite.name] = partial(measure_matrix, bench, scores, suite, rows)
    if "culprit" in rows:
        for breakage in BREAKAGES:
            measurements[breakage.suite.name] = partial(measure_culprit, bench, scores, breakage)
    return measurements


def main() -> int:
    options = _parse_options()
    bench = Bench(options.folder.resolve())
    scores = Scores()
    measurements = _plan_measurements(bench, scores, set(options.row or ROWS))
    chosen = [name for name in measurements if options.suite is None or name in options.suite]
    started = time.monotonic()
    try:
        for name in chosen * options.repeats:
            try:
                measurements[name]()
            except RuntimeError as error:
                scores.report_problem(f"{name}: {error}")
    finally:
        print(f"\n{scores.table()}\nIt took {(time.monotonic() - started) / 60:.1f} minutes.")
    return 1 if scores.problems else 0


if __name__ == "__main__":
    sys.exit(main())
