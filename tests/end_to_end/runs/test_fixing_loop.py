"""The loop for fixing: arguments for pytest, `--failed`, `repro --edited`, and stopping halfway."""

import signal
import subprocess
from pathlib import Path

import pytest
import uv

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, eventually, is_alive

SUITES = """
suites:
  unit: {pytest: "unit -k 'not never'"}
  other: {run: "pytest other; pytest other/test_other.py"}
"""
UNIT = "def test_bad(): assert 0\ndef test_good(): pass\ndef test_good_never(): assert 0\n"


def ran(done):
    """Returns each suite's status, with its numbers of passed and failed tests."""
    cells = done.cells_by("suite")
    return {suite: (cell["status"], cell["tests"]["passed"], cell["tests"]["failed"]) for suite, cell in cells.items()}


@pytest.mark.slow
def test_arguments_narrow_each_suite_and_failed_ends_in_a_whole_run(jaxwatch):
    jaxwatch.matrix(SUITES)
    jaxwatch.write({"app/unit/test_unit.py": UNIT, "app/other/test_other.py": "def test_other(): pass"})
    narrowed = jaxwatch.run("--", "app/unit/test_unit.py", "-k", "good or bad")
    assert ran(narrowed) == {"unit": ("failed", 1, 1), "other": ("unavailable", 0, 0)}

    jaxwatch.write({"app/unit/test_unit.py": UNIT.replace("test_bad(): assert 0", "test_renamed(): pass")})
    fixed = jaxwatch.run("--failed")
    assert (fixed.code, fixed.json["partial"], ran(fixed)) == (0, True, {"unit": ("passed", 2, 0)})

    whole = jaxwatch.run("--failed")
    assert (whole.code, whole.json["partial"]) == (0, False)
    assert [cell["reused"] for cell in whole.json["cells"]] == [False, False]


@pytest.mark.slow
def test_failed_follows_imports_moves_and_shards_and_selecting_nothing_is_no_pass(jaxwatch):
    jaxwatch.matrix("shards: 2")
    jaxwatch.write(
        {"app/test_a.py": "from os import gone\n", "app/test_b.py": "def test_b(): pass\ndef test_c(): pass\n"}
    )
    assert jaxwatch.run("--no-bisect").code == 1
    jaxwatch.write({"app/test_a.py": "def test_one(): pass\ndef test_two(): assert 0\n"})
    assert ran(jaxwatch.run("--failed")) == {"tests": ("failed", 1, 1)}
    jaxwatch.write({"app/test_a.py": None, "app/test_moved.py": "def test_two(): assert 0\n"})
    assert ran(jaxwatch.run("--failed")) == {"tests": ("failed", 2, 1)}
    assert ran(jaxwatch.run("--failed")) == {"tests": ("failed", 0, 1)}
    jaxwatch.matrix("suites: {tests: {shards: 2}, lint: {run: 'true', report: exit-code}}")
    assert jaxwatch.run("--", "-k", "nothing").code == 3
    by_id = jaxwatch("run", "--", f"{jaxwatch.folder}/app/test_b.py::test_c")
    assert by_id.code == 0 and "passed 1" in by_id.out and "This run is partial" in by_id.out


@pytest.mark.slow
def test_an_edit_is_tried_in_the_jobs_lock_and_the_printed_steps_run_the_jobs_tests(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    GitRepository(jaxwatch.folder / "app").commit("Add tests", {"tests/test_lib.py": USES_LIB})
    jaxwatch.matrix("ref: main\nsuites: {tests: {pytest: -q tests}}\nmatrix: {packages: {lib: latest}}")
    assert "repro 2 --edited" in jaxwatch("run", "--no-bisect").out
    job = jaxwatch.run("--failed").json["cells"][0]["job"]

    index.add("lib", "2.0", GOOD)
    jaxwatch.write({"app/tests/test_lib.py": USES_LIB.replace("== 1", "== 2")})
    assert jaxwatch("repro", 2).code == 1
    edited = jaxwatch("repro", 2, "--edited", "--", "-k", "value")
    assert edited.code == 0 and "1 passed, 1 deselected" in edited.out

    variables = jaxwatch.variables | {"PATH": f"{Path(uv.find_uv_bin()).parent}:{jaxwatch.variables['PATH']}"}
    script = ["bash", "-e", "-c", jaxwatch("repro", job, "--print").out]
    steps = subprocess.run(script, cwd=jaxwatch.folder, env=variables, capture_output=True, text=True, check=False)
    assert steps.stdout.splitlines()[-1].startswith("1 failed in"), steps.stderr


HANGS = """
import os, pathlib, time
def test_fails(): raise ValueError(os.environ["TOKEN"])
def test_hangs():
    pathlib.Path({pid_file!r}).write_text(str(os.getpid()))
    time.sleep(600)
"""


@pytest.mark.slow
def test_sigterm_prints_the_versions_and_failures_of_an_unfinished_cell(jaxwatch, index):
    index.add_series("lib", [GOOD])
    pid_file = jaxwatch.folder / "pid"
    jaxwatch.write({"app/test_it.py": HANGS.format(pid_file=str(pid_file))})
    jaxwatch.matrix("secrets: [TOKEN]\nmatrix: {packages: {lib: latest}}")
    run = jaxwatch.start("run", "--json", TOKEN="s3cr3t-t0ken")
    eventually(lambda: ": lib 1.0\n" in jaxwatch.log_of(run))
    eventually(lambda: "test_hangs" in jaxwatch("history", "--run", 1).out)
    run.send_signal(signal.SIGTERM)
    run.send_signal(signal.SIGINT)  # as a wrapper passes it on
    done = jaxwatch.finish(run)
    (job,) = done.json["in_progress"]
    assert done.code == 130
    assert job["tests"]["first_failure"] == "test_it.py::test_fails: ValueError: ***"
    assert (job["tests"]["done"], job["tests"]["total"], job["versions"]) == (1, 2, {"lib": "1.0"})
    assert not is_alive(int(pid_file.read_text()))
