"""Runs `jaxwatch bisect` on breakages that really happened, and checks each answer.

    python benchmarks/real_breakages.py [--only ID]... [--upstream NAME=CLONE]... [--cases FILE]

Each case starts from an empty history. A case goes on to the commit if a clone of its culprit is given.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = Path(__file__).with_name("breakages") / "cases.json"


def run_case(command, case, folder, *more):
    """Runs `jaxwatch bisect` or `jaxwatch fix` on a case, with an empty history, and returns its JSON."""
    source = case["source"] if case["source"].startswith("pypi:") else folder / case["source"]
    options = {
        "--good": case.get("good", []),
        "--bad": case.get("bad", []),
        "--python": case["python"],
        "--with": case.get("with", []),
        "--env": [f"{name}={value}" for name, value in case.get("env", {}).items()],
    }
    lists = {option: [values] if isinstance(values, str) else values for option, values in options.items()}
    arguments = [word for option, values in lists.items() for value in values for word in (option, value)]
    arguments += [*more, "--", *case.get("pytest", [])]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [sys.executable, "-m", "jaxwatch_cli", command, source, "--json", *arguments],
            cwd=folder,
            env=os.environ | {"JAXWATCH_HOME": home},
            stdout=subprocess.PIPE,
            check=False,
        )
    return json.loads(done.stdout)


def bisect(case, folder, upstreams=()):
    """Runs a case, and returns the JSON of its search and whether the search went on to the commit."""
    clones = [
        clone for clone in upstreams if any(clone.startswith(f"{found['package']}=") for found in case["culprits"])
    ]
    options = ["--no-remedies", "--depth", "commit" if clones else "release"]
    for name, _, clone in (clone.partition("=") for clone in clones):
        options += ["--upstream", f"{name}={Path(clone).resolve()}"]
    return run_case("bisect", case, folder, *options), bool(clones)


def answers(culprits, with_commits):
    """Returns the culprits, found or expected, in a form that can be compared."""

    def commit(culprit):
        if not with_commits:
            return None
        return culprit["commit"]["sha"] if isinstance(culprit["commit"], dict) else culprit["commit"]

    return sorted(
        (culprit["package"], culprit["last_good"], culprit["first_bad"], commit(culprit)) for culprit in culprits
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--only", action="append")
    parser.add_argument("--upstream", action="append", default=[])
    options = parser.parse_args()
    cases = [case for case in json.loads(options.cases.read_text()) if not options.only or case["id"] in options.only]
    right = environments = 0
    print("| Case | Answer | Right | Environments | Probes | Seconds |\n|---|---|---|---|---|---|")
    for case in cases:
        started = time.monotonic()
        found, with_commits = bisect(case, options.cases.resolve().parent, options.upstream)
        got = answers(found["culprits"], with_commits)
        is_right = got == answers(case["culprits"], with_commits)
        right += is_right
        environments += found["environments"]
        answer = "; ".join(f"{name} {good} → {bad} {(sha or '')[:8]}".strip() for name, good, bad, sha in got)
        row = [
            case["id"],
            answer or found["notes"],
            "yes" if is_right else "NO",
            found["environments"],
            found["executions"],
        ]
        print(f"| {' | '.join(map(str, row))} | {time.monotonic() - started:.0f} |", flush=True)
    mean = environments / sum(len(case["culprits"]) for case in cases)
    print(f"\n{right} of {len(cases)} right, at {mean:.2f} environments per culprit.")
    return 0 if right == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
