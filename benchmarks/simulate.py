"""Measures the search on made-up histories, where the answer is known and a run costs nothing.

    python benchmarks/simulate.py [--trials N] [--seed N] [--workers N] [--only TEXT]

It drives the real `find_culprit` function through each scenario of tests/support/simulator.py. A search starts with one
pass at the good end, and three tries at the bad end of which at least one failed; those are not counted.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.simulator import SCENARIOS, trial


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="how many probes the search may run at once")
    parser.add_argument("--only", default="", help="text in the names of the scenarios to run")
    options = parser.parse_args()
    trials = options.trials
    seeds = [f"{options.seed}.{number}" for number in range(trials)]
    print("| Scenario | Right | Wrong culprit | Probes | Environments |\n|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for scenario in SCENARIOS:
            if options.only not in scenario.name:
                continue
            run_trial = partial(trial, scenario, available_slots=options.workers)
            total = sum(pool.map(run_trial, seeds, chunksize=10), Counter())
            right, wrong, runs, environments = (
                total[key] / trials for key in ("right", "wrong", "runs", "environments")
            )
            print(f"| {scenario.name} | {right:.1%} | {wrong:.1%} | {runs:.1f} | {environments:.1f} |", flush=True)


if __name__ == "__main__":
    main()
