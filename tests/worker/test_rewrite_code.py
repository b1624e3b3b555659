"""A worker rewrites a whole project, names the files that it cannot, and shows no secret."""

from contextlib import closing

from jaxwatch_core.model.edits import NewName, ReplaceName
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Indexes, Recipe, Source
from jaxwatch_core.protocol.tasks import RewriteTask, SourceTask
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

EDIT = ReplaceName(name="lib:float", new=NewName(lookup="builtins:float"))


def rewrite(folder, files, patch=None):
    def do(task):
        with (
            attempt_folder() as work,
            closing(AttemptContext(work, Machine(folder / "cache"), AttemptLog())) as context,
        ):
            return perform(context, task)

    (folder / "app").mkdir()
    for name, content in files.items():
        (folder / "app" / name).write_bytes(content)
    source, indexes = Source(kind="folder", location=str(folder / "app")), Indexes(url="")
    revision = do(SourceTask(source=source, indexes=indexes)).revision.with_patch(patch or Patch())
    recipe = Recipe(project="app", suite="tests", source=source, indexes=indexes, python="3")
    return do(RewriteTask(recipe=recipe, revision=revision, edits=[EDIT]))


def test_a_project_is_rewritten_on_top_of_its_patch(tmp_path):
    files = {
        "windows.py": b"\xef\xbb\xbfimport lib\r\nlib.float\r\n",
        "shared.py": b"import lib\nlib.float\n",
        "user.py": b"from shared import lib\n",
        "latin.py": b"# coding: latin-1\nimport lib\nlib.float('\xe9')\n",
        "python2.py": b"import lib\nprint lib.float\n",
        "unrelated.py": b"print 'not parsed'\n",
    }
    result = rewrite(tmp_path, files, Patch.between({}, {"new.py": "import lib\nlib.float(lib)\n"}))
    assert result.patch.applied_to({name: files[name].decode() for name in ("windows.py", "shared.py")}) == {
        "new.py": "import lib\nfloat(lib)\n",
        "shared.py": "import lib\nfloat\n",
        "windows.py": "\ufefffloat\r\n",
    }
    assert [skipped.name for skipped in result.skipped] == ["latin.py", "python2.py"]


def test_a_diff_that_would_show_credentials_is_refused(tmp_path):
    result = rewrite(tmp_path, {"app.py": b"import lib\nURL = 'https://me:hunter2secret@example.org'\nlib.float\n"})
    assert result.reason == "The diff of app.py would show a secret or a URL's credentials."
