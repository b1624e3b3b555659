"""Runs `jaxwatch fix` on breakages that really happened, and checks each diff with patch, uv and pytest alone.

    python benchmarks/fixes.py [--cases FILE] [--only ID]... [--keep FOLDER] [--jobs N]

The cases are written as for real_breakages.py. `--keep` saves each case's JSON and diff.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from junitparser import JUnitXml
from packaging.version import Version
from pypi_simple import PyPISimple
from real_breakages import CASES, run_case
from uv import find_uv_bin

from jaxwatch_clients.default_index import default_index


def copy_of_the_source(case, folder, target):
    """Puts a case's source into `target`, and returns the project's root there."""
    if not case["source"].startswith("pypi:"):
        source = folder / case["source"]
        return shutil.copytree(source if source.is_dir() else source.parent, target)
    name, _, version = case["source"].removeprefix("pypi:").partition("==")
    with PyPISimple(default_index()) as index:
        files = index.get_project_page(name).packages
        sdist = next(
            file for file in files if file.package_type == "sdist" and Version(file.version) == Version(version)
        )
        with tarfile.open(fileobj=io.BytesIO(index.s.get(sdist.url).content)) as archive:
            archive.extractall(target, filter="data")
    return next(target.iterdir())


def holds_without_jaxwatch(case, root, fix, check):
    """Whether the patched source installs with a check's packages, and passes as many tests as the check says."""
    venv, report = root.parent / f"venv-{check['job']}", root.parent / "report.xml"
    variables = os.environ | case.get("env", {}) | fix["env"] | {"VIRTUAL_ENV": str(venv)}
    is_package = any((root / name).exists() for name in ("pyproject.toml", "setup.py"))
    pins = [f"{name}=={version}" for name, version in check["packages"].items()]
    is_script = case["source"].endswith(".py")
    tests = [Path(case["source"]).name] if is_script else ["-m", "pytest", "-q", f"--junitxml={report}"]
    for command in (
        [find_uv_bin(), "venv", "-q", "--python", case["python"], venv],
        [find_uv_bin(), "pip", "install", "-q", *pins, *fix["requirements"], *(["."] if is_package else [])],
    ):
        if subprocess.run(command, cwd=root, env=variables, check=False).returncode:
            return False
    options = [] if is_script else ["--continue-on-collection-errors"]
    command = [venv / "bin/python", *tests, *options, *case.get("pytest", [])]
    done = subprocess.run(command, cwd=root, env=variables, stdout=sys.stderr, check=False)
    shutil.rmtree(venv)
    if is_script or not check["failed"]:
        return done.returncode == 0
    return sum(test.is_passed for suite in JUnitXml.fromfile(str(report)) for test in suite) >= check["passed"]


def diff_holds(case, folder, fix):
    """Applies a fix's diff to a fresh copy, and runs it at the good and the bad end."""
    with tempfile.TemporaryDirectory() as scratch:
        root = copy_of_the_source(case, folder, Path(scratch, "source"))
        if (
            fix["diff"]
            and subprocess.run(["patch", "-sp1"], input=fix["diff"].encode(), cwd=root, check=False).returncode
        ):
            return False
        ends = [check for check in fix["remedies"][-1]["proof"] if " end" in check["where"]]
        return bool(ends) and all(holds_without_jaxwatch(case, root, fix, check) for check in ends)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--only", action="append")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--jobs", default=str(os.cpu_count()))
    options = parser.parse_args()
    folder = options.cases.resolve().parent
    cases = [case for case in json.loads(options.cases.read_text()) if not options.only or case["id"] in options.only]
    mended, wrong, extra_probes = 0, 0, []
    print("| Case | Verdict | Remedies | Holds | Probes | Of those, for remedies | Seconds |")
    print("|---" * 7 + "|")
    for case in cases:
        started = time.monotonic()
        fix = run_case("fix", case, folder, "--depth", "release", "--jobs", options.jobs)
        seconds = round(time.monotonic() - started)
        if options.keep:
            (options.keep / f"{case['id']}.json").write_text(json.dumps(fix, indent=1))
            (options.keep / f"{case['id']}.diff").write_bytes(fix["diff"].encode())
        holds = ("yes" if diff_holds(case, folder, fix) else "NO") if fix["remedies"] else ""
        mended += holds == "yes" and fix["verdict"] != "not_fixed"
        wrong += holds == "NO"
        extra_probes.append(fix["remedy_executions"])
        remedies = "; ".join(f"{remedy['kind']} `{remedy['summary']}`" for remedy in fix["remedies"])
        row = [case["id"], fix["verdict"], remedies, holds, fix["executions"], fix["remedy_executions"], seconds]
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(f"\n{mended} of {len(cases)} have a remedy other than a cap, and {wrong} have a diff that does not hold.")
    print(f"Remedies took a median of {statistics.median(extra_probes)} probes more than the search.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
