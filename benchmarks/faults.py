"""Does seeded faults to real runs and searches, and checks what is recorded.

    python benchmarks/faults.py [--faults 200] [--seed 0] [KIND]...
    rigs/postgres python benchmarks/faults.py --postgres

A seed fixes the breakage, the faults and the requests after which they come, but not how the processes interleave.
A KIND keeps to the faults whose name holds that word.
As root, the benchmark also fills disks: small ones of its own, in memory.
--postgres crashes the server, so use it only under the rig.
"""

import argparse
import os
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.faults.deployment import Deployment
from support.faults.seeded_run import run_with_faults
from support.servers.databases import empty_database
from support.servers.index import Index
from support.workspace import Workspace

FAULTS_PER_SEED = 15


def play(seed, options):
    """Runs one seed, and returns the faults that it caused and whether every check held."""
    done = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(folder, stack.enter_context(closing(Index())), folder / "cache")
        url = stack.enter_context(empty_database("postgres" if options.postgres else "sqlite", folder / "service"))
        deployment = stack.enter_context(Deployment(workspace, url, seed, small_disks=os.geteuid() == 0))
        try:
            for fault in run_with_faults(deployment, FAULTS_PER_SEED, options.kinds):
                done.append(fault)
        except Exception:
            print(*(workspace.log_of(process)[-1500:] for process in workspace.logs), sep="\n", file=sys.stderr)
            traceback.print_exc()
            return done, False
    return done, True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    kinds, failed = Counter(), []
    for seed in count(options.seed):
        done, held = play(seed, options)
        print(f"seed {seed} {'held' if held else 'FAILED'}: {', '.join(done)}", flush=True)
        kinds.update(done)
        if not held:
            failed.append(seed)
        if kinds.total() >= options.faults or not (held or done):
            break
    print(*(f"{number:4} {kind}" for kind, number in sorted(kinds.items())), sep="\n")
    print(f"{kinds.total()} faults. Failed seeds: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
