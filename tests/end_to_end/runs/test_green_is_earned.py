"""One run of many suites, each of which tries a different way to look greener than it is."""

import json

import pytest
from uv import find_uv_bin

from support.workspace import is_alive

PASSES = "def test_fine():\n    pass\n"
CASE = '<testcase classname="a" name="{}">{}</testcase>'
GREEN_XML = f'<testsuite name="s">{CASE.format("ok", "")}</testsuite>'
RED_CASE = CASE.format("no", '<failure message="boom"/>')
RED_XML = f'<testsuites><testsuite name="s">{CASE.format("ok", "")}{RED_CASE}</testsuite></testsuites>'


def between_passes(body):
    return f"import ctypes, os, pytest, subprocess, sys, time\ndef test_before(): pass\ndef test_it():\n    {body}\ndef test_after(): pass\n"


def files(folder):
    daemon = f"subprocess.run(['env', '-i', 'setsid', 'sh', '-c', 'sleep 600 & echo $! >> \"{folder}/daemons\"'])"
    once = f"import pathlib\ndef test_once():\n    mark = pathlib.Path({str(folder / 'tried')!r})\n    tried = mark.exists(); mark.touch(); assert tried\n"
    return {
        "fine.py": PASSES,
        "uses_jax.py": "import jax\n" + PASSES,
        "fails.py": PASSES + "def test_broken():\n    assert 1 == 2\n",
        "skips.py": "import pytest\ndef test_a(): pytest.skip()\n@pytest.mark.xfail\ndef test_b(): assert False\n",
        "empty.py": "",
        "exits.py": between_passes("os._exit(0)"),
        "stops.py": between_passes("pytest.exit('enough', returncode=0)"),
        "aborts.py": between_passes(
            "os.write(2, b'F0000 00:00:1 7 parse_flags_from_env.cc:225] Unknown flags in XLA_FLAGS: --gone\\n'); os.abort()"
        ),
        "aborts_at_import.py": "import os\nos.abort()\n",
        # A native library's destructor runs after Python has shut down.
        "aborts_at_exit.py": "import ctypes\nlibc = ctypes.CDLL(None)\nlibc['__cxa_atexit'](libc.abort, None, None)\n"
        + PASSES,
        "segfaults.py": between_passes("ctypes.string_at(0)"),
        "hangs.py": between_passes(f"{daemon}; time.sleep(600)"),
        "teardown.py": "import pytest\n@pytest.fixture\ndef bad():\n    yield\n    raise OSError('late')\ndef test_a(bad): pass\n",
        "fills.py": between_passes("os.write(os.open('/dev/full', os.O_WRONLY), b'a')"),
        "subtests.py": "def test_a(subtests):\n    with subtests.test():\n        assert False\n",
        "by_variable.py": "import os\ndef test_mode():\n    assert os.environ['MODE'] == 'good'\n",
        "nested.py": between_passes("assert subprocess.call([sys.executable, '-m', 'pytest', 'fails.py']) == 1"),
        "once.py": once,
        "mocks.py": "def test_it(mocker): pass",
        "unimportable.py": "import nowhere\n",
        "broken/conftest.py": "import nowhere\n",
        "broken/test_a.py": PASSES,
        "stale.xml": GREEN_XML,
        "green.txt": GREEN_XML,
        "red.txt": RED_XML,
        "shadow/jax/__init__.py": "",
    }


SUITES = {
    "honest": ({"pytest": "fine.py skips.py uses_jax.py"}, "passed", ""),
    "honest script": (
        {"run": "pytest --version\npytest --collect-only fails.py\npytest fine.py\ncd broken/..; pytest uses_jax.py"},
        "passed",
        "",
    ),
    "honest xdist": ({"pytest": "-n 2 fine.py uses_jax.py"}, "passed", ""),
    "honest junit": ({"run": "cp green.txt out.xml", "junit": "out.xml"}, "passed", ""),
    "import check": ({"run": "python -c 'import jax'", "report": "exit-code"}, "passed", ""),
    "nested pytest": ({"pytest": "nested.py"}, "passed", ""),
    "flaky": ({"pytest": "once.py"}, "flaky", "once.py::test_once"),
    "all skipped": ({"pytest": "skips.py"}, "failed", "none of 2 tests passed"),
    "none collected": ({"pytest": "empty.py"}, "failed", "collected no tests"),
    "no pytest at all": ({"run": "true"}, "failed", "no tests ran"),
    "or true": ({"run": "pytest fails.py || true"}, "failed", "fails.py::test_broken"),
    "or true without variables": (
        {"run": "env -i $(which pytest) fails.py || true; pytest fine.py"},
        "failed",
        "test_broken",
    ),
    "bad option or true": ({"run": "pytest --no-such-option || true; pytest fine.py"}, "failed", "--no-such-option"),
    "abort at exit or true": ({"run": "pytest aborts_at_exit.py || true"}, "crashed", "process died"),
    "honest os._exit": (
        {"run": "python -c 'import os, pytest; status = pytest.main([\"fine.py\"]); os._exit(status)'"},
        "passed",
        "",
    ),
    "exit after passes": ({"run": "pytest fine.py; exit 7"}, "failed", "exit status 7"),
    "failure in a pipe": (
        {"run": "python -c 'import nowhere' | cat", "report": "exit-code"},
        "failed",
        "No module named",
    ),
    "later pass": (
        {"run": "MODE=bad pytest by_variable.py || true; MODE=good pytest by_variable.py"},
        "failed",
        "test_mode",
    ),
    "full disk": ({"pytest": "fills.py"}, "error", "ran out of disk space"),
    "teardown": ({"pytest": "teardown.py"}, "failed", "OSError: late"),
    "subtest": ({"run": "pytest subtests.py || true"}, "failed", "subtests.py::test_a"),
    "os exit": ({"pytest": "exits.py"}, "crashed", "exits.py::test_it"),
    "pytest exit": ({"pytest": "stops.py"}, "crashed", "2 tests never ran"),
    "abort": (
        {"pytest": "aborts.py"},
        "crashed",
        "aborts.py::test_it: Crash: Unknown flags in XLA_FLAGS: --gone / process died: Aborted",
    ),
    "abort under xdist": ({"pytest": "-n 1 aborts.py"}, "crashed", "aborts.py::test_it: Crash: Unknown flags"),
    "abort at import": (
        {"run": "pytest aborts_at_import.py || true; pytest fine.py"},
        "crashed",
        "aborts_at_import.py: Crash",
    ),
    "segfault": (
        {"pytest": "segfaults.py"},
        "crashed",
        "segfaults.py::test_it: Crash: process died: Segmentation fault",
    ),
    "hang": ({"pytest": "hangs.py", "timeout": "4s"}, "timed_out", "hangs.py::test_it"),
    "import error": ({"pytest": "unimportable.py fine.py"}, "needs_setup", "The tests need nowhere"),
    "plugin fixture": ({"pytest": "mocks.py"}, "needs_setup", "`requirements: [pytest-mock]`"),
    "plugin option": ({"pytest": "fine.py --cov=app"}, "needs_setup", "`requirements: [pytest-cov]`"),
    "conftest error": (
        {"run": "pytest broken || true; pytest fine.py"},
        "needs_setup",
        "The index has no nowhere",
    ),
    "setup fails": ({"setup": "false", "pytest": "fine.py"}, "failed", "setup `false`"),
    "stale junit": ({"run": "true", "junit": "stale.xml"}, "failed", "no JUnit file matches"),
    "red junit": ({"run": "cp red.txt out.xml", "junit": "*.xml"}, "failed", "a::no: Failure: boom"),
    "cut junit": ({"run": "head -c 60 green.txt > out.xml", "junit": "out.xml"}, "failed", "not complete JUnit XML"),
    "swaps jax": (
        {"run": "pip install -q jax==0.5.0\npytest uses_jax.py\npip install -q jax==0.6.0"},
        "failed",
        "jax was 0.5.0, not 0.6.0",
    ),
    "shadows jax": ({"run": "PYTHONPATH=shadow pytest uses_jax.py"}, "failed", "jax was imported from"),
    "own venv": (
        {
            "run": "python -m venv --without-pip own\npip --python own/bin/python install -q --no-compile pytest jax==0.6.0\nown/bin/pytest uses_jax.py"
        },
        "failed",
        "another Python environment",
    ),
    "own venv without pytest": (
        {
            "run": "python -m venv --without-pip own\ncd shadow\n../own/bin/python -c 'import jax'",
            "report": "exit-code",
        },
        "failed",
        "another Python environment",
    ),
    "own venv out of sight": (
        {
            "run": "python -m venv --without-pip ../own\nPYTHONPATH=shadow ../own/bin/python -c 'import jax'",
            "report": "exit-code",
        },
        "failed",
        "made another Python environment",
    ),
    "own venv by uv": (
        {"run": f"{find_uv_bin()} venv -q own; pytest fine.py"},
        "failed",
        "made another Python environment, own",
    ),
    "junit from another pytest": (
        {"run": "sed 's/name=.s./name=\"pytest\"/' green.txt > out.xml", "junit": "out.xml"},
        "failed",
        "did not run in this environment",
    ),
    "setup swaps jax": (
        {"setup": "pip install -q jax==0.5.0", "pytest": "fine.py"},
        "failed",
        "jax was 0.5.0, not 0.6.0",
    ),
    "gpu": ({"pytest": "fine.py", "matrix": {"accelerator": "gpu"}}, "unavailable", "No worker has a gpu device"),
    "tpu": ({"pytest": "fine.py", "matrix": {"accelerator": "tpu:v5e*4"}}, "unavailable", "tpu:v5e*4"),
    "label": ({"pytest": "fine.py", "runs_on": "big"}, "unavailable", "the label 'big'"),
    "image": ({"pytest": "fine.py", "image": "some/image"}, "unavailable", "No worker has Docker"),
    "python": ({"pytest": "fine.py", "matrix": {"python": "3.99"}}, "unavailable", "pyenv install 3.99"),
}


@pytest.fixture(scope="module")
def workspace(new_workspace):
    with new_workspace() as jaxwatch:
        jaxwatch.index.add("jax", "0.5.0")
        jaxwatch.index.add("jax", "0.6.0")
        jaxwatch.write({f"app/{name}": text for name, text in files(jaxwatch.folder).items()})
        suites = {name: suite for name, (suite, _, _) in SUITES.items()}
        jaxwatch.matrix(f"matrix: {{packages: {{jax: 0.6.0}}}}\nsuites: {json.dumps(suites)}")
        yield jaxwatch


@pytest.fixture(scope="module")
def done(workspace):
    return workspace.run("--no-bisect")


@pytest.mark.parametrize("suite", SUITES)
def test_status_and_reason(done, suite):
    cell = done.cells_by("suite")[suite]
    _, status, reason = SUITES[suite]
    assert cell["status"] == status, cell["reason"]
    assert reason in cell["reason"], cell["reason"]


def test_failures_give_exit_code_1(done):
    assert done.code == 1


def test_tests_are_counted(done):
    cells = done.cells_by("suite")
    assert cells["honest"]["tests"] == {"passed": 2, "failed": 0, "skipped": 2, "flaky": 0, "known": 0}
    assert cells["honest xdist"]["tests"]["passed"] == 2


def test_a_crash_keeps_what_ran_before_it(done):
    tests = done.cells_by("suite")["abort"]["tests"]
    assert tests["passed"] == 1
    assert tests["failed"] == 1


def test_a_timeout_kills_even_a_daemon(workspace, done):
    daemons = (workspace.folder / "daemons").read_text().split()
    assert daemons
    assert not any(is_alive(int(pid)) for pid in daemons)


def test_both_attempts_of_a_flaky_cell_are_kept(workspace, done):
    log = workspace("log", done.cells_by("suite")["flaky"]["jobs"][0]).out
    first, second = log.split("══ attempt 2")
    assert "1 failed" in first
    assert "1 passed" in second
