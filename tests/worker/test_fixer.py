"""The fixer gets a brief and a working environment, and only its own edits come back."""

import os
from contextlib import closing

import pytest

from jaxwatch_core.model.culprit import Culprit, CulpritCommit, Proof
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Source
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.protocol.tasks import FixerTask, SourceTask, SuiteTask
from jaxwatch_worker.tasks import run_fixer
from jaxwatch_worker.tasks.culprit_diff import culprit_diff
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from support.simulator import NOW
from support.workspace import GitRepository, pyproject

FILES = {
    "app/pyproject.toml": pyproject(requires=["lib"]),
    "app/.gitignore": "*.log\n",
    "app/notes.txt": "a\n",
    "app/src/app/__init__.py": "import lib\n\ndef value():\n    return lib.old()\n",
    "app/tests/test_app.py": "import app\n\ndef test_value():\n    assert app.value() == 1\n",
}


@pytest.fixture(scope="module")
def breakage(new_workspace):
    """Gives a function that does a task, and the task for a project that lib 1.1 breaks."""
    with new_workspace() as workspace:
        workspace.index.add_series("lib", ["def old(): return 1", "def new(): return 1"])
        workspace.write(FILES)

        def do(task, function=perform):
            machine = Machine(workspace.folder / "cache")
            with attempt_folder() as folder, closing(AttemptContext(folder, machine, AttemptLog())) as context:
                return function(context, task)

        source, indexes = (
            Source(kind="folder", location=str(workspace.folder / "app")),
            Indexes(url=workspace.index.url),
        )
        recipe = Recipe(project="app", suite="tests", source=source, indexes=indexes, python="3")
        revision = do(SourceTask(source=source, indexes=indexes)).revision
        revision = revision.with_patch(Patch.between({"notes.txt": "a\n"}, {"notes.txt": "b\n"}))
        failed = do(SuiteTask(recipe=recipe, revision=revision, environment=ResolveRequest(now=NOW)))
        culprit = Culprit(
            project="app",
            suite="tests",
            package="lib",
            last_good="1.0",
            first_bad="1.1",
            tests=(),
            error="",
            symptom="",
            proof=Proof(good_job=1, bad_job=2),
        )
        yield (
            do,
            FixerTask(
                recipe=recipe, revision=revision, lock=failed.lock, command="", culprit=culprit, failures=failed.failing
            ),
        )


def test_a_fixer_can_test_its_edits_and_leaves_no_litter(breakage, tmp_path, monkeypatch):
    do, task = breakage
    monkeypatch.setenv("OUT", str(tmp_path))
    command = """set -e
        cat > "$OUT/brief"; cmp "$OUT/brief" "$JAXWATCH_BRIEF"; echo "$HOME" > "$OUT/home"
        if pytest; then exit 1; fi
        echo 'import lib; get = getattr(lib, "new", None) or lib.old' > src/app/compat.py
        sed -i.bak 's/lib.old/get/; s/import lib/from app.compat import get/' src/app/__init__.py
        sed -i 's/== 1/>= 1/' tests/test_app.py
        pytest
        printf '\\0' | tee run.log > .coverage"""
    result = do(task.but(command=command))
    assert result.changed == ("src/app/__init__.py", "src/app/compat.py", "tests/test_app.py")
    assert result.patch.paths == ["notes.txt", *result.changed]
    assert result.touched_tests == ("tests/test_app.py::test_value",)
    assert result.objections == (
        "In tests/test_app.py::test_value, it changes an assertion: `assert app.value() == 1`.",
    )
    assert (tmp_path / "home").read_text().strip() == os.environ["HOME"]
    brief = (tmp_path / "brief").read_text()
    for part in (
        "has no attribute 'old'",
        ">    4     return lib.old()",
        "+def new()",
        "python -m pytest",
        "notes.txt",
    ):
        assert part in brief


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo no credit; exit 3", "exit status 3: no credit"),
        ("printf '\\377' >> notes.txt", "notes.txt is not UTF-8"),
        ("printf '\\0' > data", "data is a binary file"),
        ("sleep 60", "stopped after"),
    ],
)
def test_a_fixer_that_gives_no_patch_says_why(breakage, monkeypatch, command, reason):
    do, task = breakage
    monkeypatch.setattr(run_fixer, "_LEAST_SECONDS", 0)
    result = do(task.but(command=command, recipe=task.recipe.but(timeout=1)))
    assert result.status is Status.ERROR and reason in result.reason


def test_a_fixer_never_runs_on_untrusted_code(breakage, tmp_path):
    do, task = breakage
    result = do(task.but(command=f"touch {tmp_path}/ran", revision=task.revision.but(trusted=False)))
    assert "untrusted" in result.reason and not (tmp_path / "ran").exists()


def test_the_brief_has_the_culprits_commit(breakage, tmp_path):
    do, task = breakage
    upstream = GitRepository(tmp_path)
    upstream.commit("Start", {"lib.py": "old\n"})
    commit = CulpritCommit(sha=upstream.commit("Rename old", {"lib.py": "new\n"}), subject="", date=NOW)
    recipe = task.recipe.but(upstreams={"lib": Upstream(repo=str(tmp_path))})
    diff = do(task.but(recipe=recipe, culprit=task.culprit.but(commit=commit)), culprit_diff)
    assert diff.startswith("Rename old") and diff.endswith("-old\n+new\n")
