"""A line is unreached only if it did not run, in any thread or process, on old Pythons and on new ones."""

import subprocess
import textwrap
from contextlib import closing

import pytest

from jaxwatch_core.model.names import Place
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.host.distributions import installed_in, site_of
from jaxwatch_worker.installer.interpreters import find_interpreter
from jaxwatch_worker.testing.watched_lines import WatchedLines
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

LIBRARY = """\
import functools, os
from os.path import (
    join,  # runs
)
called = lambda: os.sep  # runs
uncalled = lambda: os.sep  # never
unused = (os.sep for _ in [1])  # never
nothing = list(map(lambda item: item + 1, []))  # runs
def brief(): return os.sep  # never
@functools.lru_cache(
    maxsize=  # runs
    1
)
def long(
    flag: os.PathLike,  # runs
):
    return [
        os.sep  # runs
        if flag
        else os.curdir,  # never
        [
            os.sep  # never
            for _ in []
        ],
        lambda:
            os.sep,  # never
    ]
def in_a_thread():
    return os.sep  # runs
def in_a_child():
    os._exit(0)  # runs
def in_a_fork():
    os.kill(os.getpid(), 9)  # runs
"""
USES = """
    import _thread, doctest, os, subprocess, sys, threading, library
    doctest.run_docstring_examples(">>> 1\\n1", {})
    library.called()
    done = threading.Event()
    in_a_thread = threading.Thread(target=lambda: (library.in_a_thread(), done.set()))
    _thread.start_new_thread(lambda: (library.long(True), in_a_thread.start()), ())
    done.wait()
    subprocess.run([sys.executable, "-I", "-c", "import library; library.in_a_child()"], env={})
    os.wait() if os.fork() else library.in_a_fork()
"""


def places(word):
    lines = enumerate(LIBRARY.splitlines(), start=1)
    return tuple(Place(file="src/library.py", line=number) for number, line in lines if line.endswith(word))


@pytest.fixture(scope="module", params=["3.8", "3.11", "3.12"])
def interpreter(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attempt")
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(AttemptContext(folder, Machine(folder), AttemptLog())) as context,
    ):
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        try:
            return find_interpreter(context, request.param)
        except Unavailable:
            pytest.skip(f"This machine has no Python {request.param}.")


@pytest.fixture
def unreached(interpreter, tmp_path):
    """Runs code in an environment into which the library is installed, and returns the lines that did not run."""
    subprocess.run([interpreter.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    site = site_of(python)
    for folder in (tmp_path / "project/src", site / "library-1.dist-info", tmp_path / "lines"):
        folder.mkdir(parents=True)
    (site / "library-1.dist-info/METADATA").write_text("Version: 1")
    (site / "library-1.dist-info/RECORD").write_text("library.py,,")
    for folder in (site, tmp_path / "project/src"):
        (folder / "library.py").write_text(LIBRARY)

    def run(code, watched, folder="."):
        lines = WatchedLines(watched, tmp_path / "project", installed_in(python)["library"], tmp_path / "lines")
        lines.install(site)
        process = subprocess.run([python, "-c", textwrap.dedent(code)], cwd=tmp_path / "project" / folder)
        return lines.unreached(process.returncode == 0)

    run.has_monitoring = interpreter.version.startswith("3.12")
    return run


@pytest.mark.parametrize("folder", [".", "src"], ids=["installed", "source"])
def test_exactly_the_lines_that_never_ran_are_unreached(unreached, folder):
    assert unreached(USES, places("runs") + places("never"), folder) == places("never")


@pytest.mark.parametrize(
    "code",
    [
        "old = sys.gettrace(); sys.settrace(lambda *_: None); library.in_a_thread(); sys.settrace(old)",
        "threading.settrace(None); threading.Thread(target=library.in_a_thread).start()",
    ],
)
def test_code_that_ran_unseen_gives_no_answer(unreached, code):
    watched = (places("runs")[-3], places("never")[0])
    expected = watched[1:] if unreached.has_monitoring else None
    assert unreached(f"import sys, threading, library; {code}", watched) == expected


def test_a_crash_gives_no_answer(unreached):
    assert unreached("import library; library.in_a_fork()", places("never")) is None


def test_tracing_stops_once_every_line_has_run(unreached, capfd):
    code = "import sys, library; library.long(1); library.in_a_thread(); print(sys.gettrace())"
    assert unreached(code, places("runs")[:1]) == ()
    assert capfd.readouterr().out == "None\n"
