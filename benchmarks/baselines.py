"""Runs published packages with nothing but `source: pypi:NAME` and `as_of: release`, and says what each one got.

    python benchmarks/baselines.py [--sample N] [--timeout 10m] [NAME]...

Each suite is collected whole, and then only a sample of its tests runs, since some take an hour. A baseline counts as
truthful if tests ran and no file failed to be collected, or if the cell says that it only checked an import.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PACKAGES = "jmp rax lineax optimistix mctx tree-math einshape jaxlie jax-dataclasses augmax flashbax jaxopt"
SAMPLER = """
def pytest_collection_modifyitems(items):
    items[:] = items[:: max(1, len(items) // {size})][:{size}]
"""


def run(name, sample, timeout):
    """Runs one package from an empty history, and returns the JSON of its cell."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sampler.py").write_text(SAMPLER.format(size=sample))
        matrix = {"as_of": "release", "env": {"PYTHONPATH": folder, "PYTEST_PLUGINS": "sampler"}}
        project = {"source": f"pypi:{name}", "timeout": timeout, "matrix": matrix}
        Path(folder, "matrix.yaml").write_text(json.dumps({"projects": {"package": project}}))
        done = subprocess.run(
            [sys.executable, "-m", "jaxwatch_cli", "run", "--json", "--no-bisect", "--jobs", "1"],
            cwd=folder,
            env=os.environ | {"JAXWATCH_HOME": f"{folder}/home"},
            stdout=subprocess.PIPE,
            check=False,
        )
    document = json.loads(done.stdout)
    return document["runs"][0]["revision"], document["cells"][0]


def is_truthful(cell):
    if cell["import_only"]:
        return cell["status"] == "passed"
    are_all_of_tests = all("::" in failure["test"] and "missing" not in failure for failure in cell["failures"])
    return cell["status"] in ("passed", "failed") and cell["tests"]["passed"] > 0 and are_all_of_tests


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=PACKAGES.split())
    parser.add_argument("--sample", type=int, default=5)
    parser.add_argument("--timeout", default="10m")
    options = parser.parse_args()
    truthful = 0
    print(
        "| Package | Tests from | Status | Passed | Failed | Truthful | Seconds | Reason and notes |"
        + "\n"
        + "|---" * 8
        + "|"
    )
    for name in options.names:
        started = time.monotonic()
        revision, cell = run(name, options.sample, options.timeout)
        truthful += is_truthful(cell)
        notes = [note for note in cell["notes"] if note not in cell["deviations"]]
        row = [
            f"{name} {revision['version']}" if revision else name,
            revision["release"]["tests"] if revision else "",
            cell["status"],
            cell["tests"]["passed"],
            cell["tests"]["failed"],
            "yes" if is_truthful(cell) else "NO",
            round(time.monotonic() - started),
            " ".join(" ".join([cell["reason"], *notes]).split()),
        ]
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(f"\n{truthful} of {len(options.names)} got a truthful baseline.")


if __name__ == "__main__":
    main()
