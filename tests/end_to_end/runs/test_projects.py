"""Sources, requirements, builds and the keys that shape a suite."""

import json
import sys
from typing import NamedTuple

import pytest

from support.servers.index import Index
from support.workspace import GOOD, USES_LIB, GitRepository, pyproject

PASSES = "def test_fine():\n    pass\n"
FAILS = "def test_fine():\n    assert False\n"


@pytest.mark.slow
def test_a_git_source_with_a_submodule_at_each_kind_of_ref(jaxwatch):
    data = GitRepository(jaxwatch.folder / "data")
    data.commit("Add data", {"value.txt": "42"})
    project = GitRepository(jaxwatch.folder / "remote")
    project.git("submodule", "add", "../data", "data")
    first = project.commit(
        "Pass", {"test_a.py": "def test_data():\n    assert open('data/value.txt').read() == '42'\n"}, tag="v1"
    )
    project.git("checkout", "--detach")
    project.git("update-ref", "refs/pull/1/head", project.commit("From a fork"))
    project.git("checkout", "main")
    project.commit("Fail", {"test_a.py": FAILS})
    jaxwatch.matrix(f"source: {project.folder.as_uri()}\nref: v1")

    tagged = jaxwatch.run()
    assert tagged.code == 0
    assert tagged.json["runs"][0]["revision"]["commit"] == first
    assert jaxwatch.run("--ref", "main", "--no-bisect").code == 1
    fork = jaxwatch.run("--ref", "refs/pull/1/head")
    assert fork.code == 3
    assert fork.json["cells"][0]["status"] == "unavailable"


def test_an_sdist_with_computed_metadata_and_an_extra(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    index.add("plugin", "1.0", requires=["app"])  # depends on the project in turn
    setup = "from setuptools import setup\nsetup(name='app', version='2.0', py_modules=['app'], install_requires=['lib'], extras_require={'Test_Kit': ['plugin']})"
    index.add_sdist("app", "2.0", {"setup.py": setup, "app.py": "", "test_app.py": "import plugin\n" + USES_LIB})
    jaxwatch.matrix("source: pypi:app==2.0\nextras: {cpu: test-kit, tpu: other}")
    cell = jaxwatch.run().json["cells"][0]
    assert cell["status"] == "passed"
    assert cell["packages"]["app"] == "2.0"
    assert cell["packages"]["plugin"] == "1.0"


def test_the_keys_of_a_suite(jaxwatch, index):
    for name in ("grouped", "listed", "constrained", "lib"):
        index.add_series(name, [GOOD, GOOD])
    backend = "import os, lib\nfrom flit_core.buildapi import *\nopen('built.txt', 'w').write(lib.__version__ + os.environ['FLAVOUR'])\n"
    check = """
        import os, pathlib, app, grouped, listed, constrained, vendored
        def test_all():
            assert pathlib.Path("../built.txt").read_text() == "1.0mint"
            assert pathlib.Path("made").exists()
            assert "site-packages" not in app.__file__
            assert (listed.__version__, constrained.__version__) == ("1.0", "1.0")
            assert os.environ["XLA_FLAGS"] == "--host=1 --mine --fast=false"
            assert not {"LIBTPU_INIT_ARGS", "UNSET", "WORKER_ONLY", "JAXWATCH_CACHE"} & set(os.environ)
            print("the secret is", os.environ["API_KEY"])
    """
    project = pyproject(more="[dependency-groups]\nbase = ['grouped']\ndev = [{include-group = 'base'}]")
    jaxwatch.write(
        {
            "app/pyproject.toml": project.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]'),
            "app/backend.py": backend,
            "app/app.py": "",
            "app/vendor/pyproject.toml": pyproject("vendored"),
            "app/vendor/vendored.py": "",
            "app/tests/test_all.py": check,
            "app/tests/requirements.txt": "\ufeff# pins\r\n-c limits.txt\r\nlisted<1.1  # why\r\nconstrained\r\n./vendor\r\nabsent; python_version < '3'\r\n",
            "app/tests/limits.txt": "constrained==1.0\nnever-needed<1",
        }
    )
    jaxwatch.matrix("""
        groups: dev
        requirements: -r tests/requirements.txt
        install: {editable: true, isolated: false, env: {FLAVOUR: mint}}
        setup: touch made
        workdir: tests
        secrets: API_KEY
        matrix:
          packages: {lib: 1.0}
          env: {XLA_FLAGS: --mine, UNSET: null}
          xla_flags: {fast: False}
          libtpu_flags: {}
        suites: {unit: {pytest: -s}}
    """)
    cell = jaxwatch.run("--no-bisect", XLA_FLAGS="--host=1", API_KEY="hunter2222", WORKER_ONLY="x").json["cells"][0]
    log = jaxwatch("log", cell["jobs"][0]).out
    assert cell["status"] == "passed", log
    assert "the secret is ***" in log


@pytest.mark.slow
def test_shards_and_known_failures(jaxwatch):
    counter = jaxwatch.folder / "ran"
    tests = f"import pytest\n@pytest.mark.parametrize('n', range(2))\ndef test_n(n):\n    open({str(counter)!r}, 'a').write(str(n))\n"
    jaxwatch.write(
        {
            "app/test_many.py": tests,
            "app/test_known.py": "def test_a(): assert False\ndef test_b(): pass\n",
            "app/test_old.py": FAILS,
        }
    )
    jaxwatch.matrix("""
        known_failures:
          - {test: "test_known.py::test_a*", reason: upstream}
          - {test: test_old.py, until: 2020-01-01}
        suites:
          split: {pytest: test_many.py, shards: 3}
          known: {run: pytest -x test_known.py}
          expired: {pytest: test_old.py}
    """)
    cells = jaxwatch.run("--no-bisect").cells_by("suite")
    assert {name: cell["status"] for name, cell in cells.items()} == {
        "split": "passed",
        "known": "passed",
        "expired": "failed",
    }
    assert sorted(counter.read_text()) == ["0", "1"]
    assert len(cells["split"]["jobs"]) == 3
    assert cells["known"]["tests"]["known"] == 1
    assert cells["known"]["tests"]["passed"] == 1


class CellOutcome(NamedTuple):
    status: str
    reused: bool
    tests_passed: int


@pytest.mark.slow
def test_a_result_is_reused_only_while_nothing_changes(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    project = GitRepository(jaxwatch.folder / "app")
    project.commit(
        "Start", {"pyproject.toml": pyproject(requires=["lib"]), "src/app.py": "VALUE = 1", ".gitignore": "*.log"}
    )
    jaxwatch.write({"outside.py": "import app\ndef test_value():\n    assert app.VALUE == 1\n"})
    (project.folder / "test_app.py").symlink_to(jaxwatch.folder / "outside.py")
    jaxwatch.matrix("")

    def outcome(*arguments, **variables):
        cell = jaxwatch.run("--no-bisect", *arguments, **variables).json["cells"][0]
        return CellOutcome(cell["status"], cell["reused"], cell["tests"]["passed"])

    assert outcome() == CellOutcome("passed", reused=False, tests_passed=1)
    jaxwatch.write({"app/ignored.log": "noise"})
    assert outcome() == CellOutcome("passed", reused=True, tests_passed=1)
    assert outcome("--fresh") == CellOutcome("passed", reused=False, tests_passed=1)
    assert outcome(JAXWATCH_REUSE_DAYS="0") == CellOutcome("passed", reused=False, tests_passed=1)
    assert outcome(XLA_FLAGS="--other") == CellOutcome("passed", reused=False, tests_passed=1)
    index.add("lib", "1.1", GOOD)
    assert outcome() == CellOutcome("passed", reused=False, tests_passed=1)
    jaxwatch.write({"app/src/app.py": "VALUE = 2"})  # not committed, and the same size
    assert outcome() == CellOutcome("failed", reused=False, tests_passed=0)
    jaxwatch.write({"app/src/app.py": "VALUE = 1", "outside.py": FAILS})
    assert outcome() == CellOutcome("failed", reused=False, tests_passed=0)


def test_what_a_job_edits_reaches_no_other_job(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    vandal = "import lib\ndef test_edit():\n    open(lib.__file__, 'a').write('def value(): return 2')\n    open('test_lib.py', 'w').close()\n"
    jaxwatch.write({"app/vandal.py": vandal, "app/test_lib.py": USES_LIB})
    jaxwatch.matrix("requirements: lib\nsuites: {first: {pytest: vandal.py}, second: {}}")
    done = jaxwatch.run("--jobs", "1")
    assert [(cell["status"], cell["tests"]["passed"]) for cell in done.json["cells"]] == [("passed", 1), ("passed", 2)]
    assert (jaxwatch.folder / "app/test_lib.py").read_text() == USES_LIB


def test_an_index_password_is_used_and_never_kept(jaxwatch):
    private = Index(password="s3cr3t-pass")
    private.add_series("lib", [GOOD, GOOD])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix(
        "matrix: {packages: {lib: last 1}}", top=f"index: {private.url.replace('//', '//user:s3cr3t-pass@')}"
    )
    done = jaxwatch.run()
    job = done.json["cells"][0]["jobs"][0]
    shown = [done, jaxwatch("log", job), jaxwatch("repro", job, "--print"), jaxwatch("repro", job)]
    private.close()
    assert [command.code for command in shown] == [0, 0, 0, 0]
    assert "lib==1.1" in shown[2].out
    assert "s3cr3t" not in json.dumps([(command.out, command.err) for command in shown])


def test_an_index_that_is_down_is_an_error_and_not_a_failure(jaxwatch, index):
    jaxwatch.write({"app/test_a.py": PASSES})
    jaxwatch.matrix("")
    index.is_down = True
    done = jaxwatch.run()
    assert done.code == 3
    assert done.json["cells"][0]["status"] == "error"
    assert done.json["searches"] == []


@pytest.mark.slow
def test_init_writes_a_matrix_that_runs(jaxwatch, index):
    index.add_series("jax", ["", "", ""])
    index.add("kit", "1.0")
    extras = "[project.optional-dependencies]\ndev = ['absent']\ntests = ['kit']"
    jaxwatch.write(
        {
            "pyproject.toml": pyproject(requires=["jax>=1.1"], more=extras),
            "app.py": "",
            "tests/test_a.py": "import kit\n" + PASSES,
        }
    )
    assert jaxwatch("init").code == 0
    assert [(cell["status"], cell["packages"]["jax"]) for cell in jaxwatch.run().json["cells"]] == [
        ("passed", "1.1"),
        ("passed", "1.2"),
    ]
    assert jaxwatch("init").code == 2
    assert jaxwatch("doctor").code == 0
    jaxwatch.matrix("source: .\nmatrix: {python: '3.99'}")
    doctor = jaxwatch("doctor")
    assert doctor.code == 1
    assert "pyenv install 3.99" in doctor.out


@pytest.mark.slow
def test_init_picks_a_python_that_the_project_allows_and_says_if_there_are_no_tests(jaxwatch):
    newer = f"3.{sys.version_info.minor + 1}"
    requires = [f"jax>=1; python_version >= '{newer}'"]
    jaxwatch.write({"pyproject.toml": pyproject(requires=requires, more=f"requires-python = '>={newer}'")})
    jaxwatch.write({".venv/lib/test_other.py": PASSES})
    done = jaxwatch("init")
    written = (jaxwatch.folder / "matrix.yaml").read_text()
    assert f'python: ["{newer}"]' in written
    assert "jax: [floor, latest]" in written
    assert "No tests were found" in done.out + done.err
    jaxwatch.write({"app/a_test.py": PASSES})
    done = jaxwatch("init", "--force")
    assert "No tests were found" not in done.out + done.err
