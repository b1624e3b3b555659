"""The commands in a report, pasted into a shell by someone who has only a clone, git and uv."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import uv
from markdown_it import MarkdownIt

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Cell, Indexes, Recipe, Revision, Source
from jaxwatch_core.search.reproduction.steps import reproduce_failure
from support.workspace import BAD, GOOD, GitRepository, pyproject

MODE = 'it\'s $HOME; `x` "y"'
TESTS = f"""
import os, pathlib, app, lib, pytest

@pytest.mark.parametrize("case", ["a b'$(c)"])
def test_value(case):
    if os.environ["MODE"] == {MODE!r} and pathlib.Path("prepared").exists():
        assert lib.value() == app.VALUE

def test_always_broken():
    assert False
"""


@pytest.fixture
def laptop(jaxwatch, tmp_path_factory):
    """Returns a function that pastes commands into bash in a folder, with no jaxwatch and none of its settings."""
    home, tools = tmp_path_factory.mktemp("laptop"), tmp_path_factory.mktemp("tools")
    (tools / "uv").symlink_to(uv.find_uv_bin())
    variables = {name: value for name, value in jaxwatch.variables.items() if not name.startswith(("JAXWATCH", "UV_"))}
    python = Path(sys.executable).resolve().parent
    variables |= {
        "PATH": os.pathsep.join([str(tools), str(python), os.defpath]),
        "HOME": str(home),
        "TMPDIR": str(home),
        "JAXWATCH_HOME": str(tmp_path_factory.mktemp("empty")),
        "UV_PYTHON_DOWNLOADS": "never",
    }

    def paste(commands, folder):
        return subprocess.run(["bash"], input=commands, cwd=folder, env=variables, capture_output=True, text=True)

    return paste


def clone_of(repository, folder):
    repository.git("clone", "--no-local", ".", str(folder))
    return folder


@pytest.mark.slow
def test_a_summary_reproduces_both_sides_of_a_culprit_in_a_fresh_clone(jaxwatch, index, laptop, tmp_path_factory):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD])
    repository = GitRepository(jaxwatch.folder / "repository")
    files = {"pyproject.toml": pyproject(requires=["lib"]), "src/app.py": "VALUE = 1", "test_lib.py": TESTS}
    repository.commit("Start", {f"app/{path}": text for path, text in files.items()})
    matrix = {"env": {"MODE": MODE}, "packages": {"lib": ["1.0", "1.3"]}}
    keys = "source: repository/app\nsetup: ['touch prepared']\nknown_failures: test_lib.py::test_always_broken"
    jaxwatch.matrix(f"{keys}\nmatrix: {json.dumps(matrix)}")
    assert jaxwatch("run", "--summary", "summary.md").code == 1
    summary = (jaxwatch.folder / "summary.md").read_text()
    assert "lib 1.1 → 1.2" in summary and "jaxwatch repro" not in summary
    failing, passing = (token.content for token in MarkdownIt().parse(summary) if token.info == "sh")

    repository.commit("Move on", {"app/test_lib.py": "def test_value(): pass"})
    clone = clone_of(repository, tmp_path_factory.mktemp("clone"))
    (clone / "app/src/app.py").write_text("VALUE = 2")
    bad, good = laptop(failing, clone / "app"), laptop(passing + 'echo "$? in $PWD"', clone / "app")
    assert bad.returncode == 1 and "assert 2 == 1" in bad.stdout and " 1 failed in " in bad.stdout, bad.stderr
    assert " 1 passed in " in good.stdout and good.stdout.endswith(f"0 in {clone / 'app'}\n"), good.stderr
    assert GitRepository(clone).git("status", "--short") == "M app/src/app.py"


@pytest.mark.slow
def test_a_forks_commit_is_fetched_and_merged_with_its_base(jaxwatch, index, laptop, tmp_path_factory):
    repository = GitRepository(jaxwatch.folder / "repository")
    repository.commit("Start", {"app.py": "VALUE = 1"})
    clone = clone_of(repository, tmp_path_factory.mktemp("clone"))
    repository.git("checkout", "--detach")
    head = repository.commit("Test it", {"check.py": "import app\ndef test_it(): assert app.VALUE == 1, 'stale'"})
    repository.git("update-ref", "refs/pull/7/head", head)
    repository.git("checkout", "main")
    base = repository.commit("Change it", {"app.py": "VALUE = 2"})

    recipe = Recipe(
        project="app",
        suite="check",
        source=Source(kind="git", location=repository.folder.as_uri()),
        indexes=Indexes(url=index.url),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        pytest="check.py",
    )
    jaxwatch.write({"pins/test_nothing.py": "def test_it(): pass"})
    jaxwatch.matrix("", name="pins")
    (cell,) = jaxwatch.run().json["cells"]
    packages = [Locked(name=name, version=version) for name, version in cell["packages"].items()]
    lock = Lock(packages=packages, date=datetime.now(UTC))
    revision = Revision(content="tree", commit=head, fetched_as="refs/pull/7/head", trusted=False, from_git=True)

    def result(revision):
        return laptop(reproduce_failure(Cell(recipe=recipe), revision, lock, "check.py::test_it").commands, clone)

    merged, alone = result(revision.but(merged_with=base)), result(revision)
    assert "AssertionError: stale" in merged.stdout, merged.stderr
    assert " 1 passed in " in alone.stdout, alone.stderr
