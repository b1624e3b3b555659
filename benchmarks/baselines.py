"""Runs published packages with nothing but `source: pypi:NAME` and `as_of: release`, and says what each one got.

    python benchmarks/baselines.py [--sample N] [--timeout 10m] [NAME]...

Each suite is collected whole, and then only a sample of its tests runs, since some take an hour. The sample is evenly
spaced, and also has a test whose fixture is undefined, if there is one. A baseline counts as truthful if every file was
collected and the sample passed, or if the cell says that it only checked an import. Any other needs reading: its
failure may be the package's own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = "jmp rax lineax optimistix mctx tree-math einshape jaxlie jax-dataclasses augmax flashbax jaxopt"
SAMPLER = """
import pathlib
import pytest

def lacks_a_fixture(item):
    return hasattr(item, "_fixtureinfo") and set(item.fixturenames) - {{"request", *item._fixtureinfo.name2fixturedefs}}

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    pathlib.Path(__file__).with_name("collected").write_text(str(len(items)))
    sample = items[:: max(1, len(items) // {size})][:{size}]
    items[:] = sample + [item for item in items if lacks_a_fixture(item) and item not in sample][:1]
"""


def run(name, sample, timeout):
    """Runs one package from an empty history, and returns its revision, its cell and how many tests it collected."""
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
        counted = Path(folder, "collected")
        collected = int(counted.read_text()) if counted.exists() else 0
    document = json.loads(done.stdout)
    return document["runs"][0]["revision"], document["cells"][0], collected


def cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=PACKAGES.split())
    parser.add_argument("--sample", type=int, default=3)
    parser.add_argument("--timeout", default="10m")
    options = parser.parse_args()
    truthful = 0
    print("| Package | Tests from | Status | Collected | Passed | Failed | CPU seconds | Reason and notes |")
    print("|---" * 8 + "|")
    for name in options.names:
        cpu_before = cpu_seconds()
        revision, cell, collected = run(name, options.sample, options.timeout)
        truthful += cell["status"] == "passed"
        notes = [note for note in cell["notes"] if note not in cell["deviations"]]
        row = [
            f"{name} {revision['version']}" if revision else name,
            revision["release"]["tests"] if revision else "",
            cell["status"],
            collected,
            cell["tests"]["passed"],
            cell["tests"]["failed"],
            round(cpu_seconds() - cpu_before),
            " ".join(" ".join([cell["reason"], *notes]).split()),
        ]
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(f"\n{truthful} of {len(options.names)} got a truthful baseline.")


if __name__ == "__main__":
    main()
