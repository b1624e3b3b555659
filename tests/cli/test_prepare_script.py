"""What `jaxwatch bisect` decides about a script before anything runs: its files, its requirements and its command."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from jaxwatch_cli.scripts import files
from jaxwatch_cli.scripts.prepare import Given, prepare
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.script import SameOutput
from support.workspace import pyproject, write_files

NOTHING_GIVEN = Given(None, (), None, (), set(), on_the_index=lambda names: set(names) - {"nowhere"})


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepared(source, **given):
    return prepare(Path(source), replace(NOTHING_GIVEN, **given))


@pytest.mark.parametrize("folder", [".", "Downloads", "large"])
def test_from_a_shared_or_large_folder_only_what_is_named_goes(home, folder, monkeypatch):
    monkeypatch.setattr(files, "WHOLE_FOLDER_LIMIT", (5, 10**6))
    script = "import helper, jax\nopen('data.csv'), open(f'parts/{number}.npy'), glob('*.json')"
    others = dict.fromkeys(["data.csv", "parts/1.npy", "a.json", "given.txt", "taxes.pdf", "other.py"], "")
    modules = {
        "helper/__init__.py": "from . import inner",
        "helper/inner.py": "import haiku",
        "helper/plot.py": "import bokeh",
    }
    write_files(home / folder, {"repro.py": script, "pyproject.toml": pyproject("other"), **modules, **others})

    decided = prepared(f"{folder}/repro.py", arguments=("--input=given.txt",))

    assert decided.files.kept == ("a.json", "data.csv", "given.txt", "helper", "parts", "repro.py")
    assert decided.requirements == ("dm-haiku", "jax")
    assert decided.run == "python repro.py --input=given.txt"


def test_a_script_runs_where_its_paths_lead(home):
    write_files(home, {"a/up.py": "open('../data/x.txt')", "a/here.py": "open('data/x.txt')", "data/x.txt": ""})
    up, here = prepared("a/up.py"), prepared("a/here.py")
    assert (up.root, up.files.kept, up.workdir, up.run) == (home, ("a", "data/x.txt"), "a", "python up.py")
    assert (here.root, here.files.kept, here.workdir, here.run) == (home, ("a", "data/x.txt"), ".", "python a/here.py")


def test_a_project_is_installed_only_for_a_script_that_imports_it(home):
    project = {"pyproject.toml": pyproject("app", ["jax"]), "src/app/__init__.py": ""}
    write_files(home / "app", project | {"demos/uses.py": "import app, jax, optax", "alone.py": "import jax"})
    uses, alone = prepared("app/demos/uses.py"), prepared("app/alone.py")
    assert (uses.root, uses.workdir, uses.files.with_the_rest) == (home / "app", "demos", True)
    assert uses.requirements == ("optax",)
    assert "pyproject.toml" in alone.files.left_out


def test_the_first_source_of_requirements_is_used(home):
    block = '# /// script\n# requires-python = "==3.9.*"\n# dependencies = ["flax<0.8"]\n# ///\n'
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": "%pip install optax==0.1\nimport chex"}]})
    listed = {"requirements.txt": "-r base.txt", "base.txt": "jax"}
    write_files(home, {"inline.py": f"{block}import jax", "listed.py": "import nowhere", "a.ipynb": notebook, **listed})

    inline = prepared("inline.py")
    assert (inline.requirements, inline.python) == (("flax<0.8",), "3.9")
    assert prepared("listed.py").files.kept == ("base.txt", "listed.py", "requirements.txt")
    assert prepared("a.ipynb").requirements == ("-r requirements.txt", "optax")
    with pytest.raises(UsageError, match=r"requires Python ==3\.9\.\*, not 3\.12"):
        prepared("inline.py", pythons=["3.12"])


def test_a_notebook_needs_no_package_for_ipython_colab_or_its_own_modules(home):
    cells = [
        "%%writefile own.py\nimport flax",
        "import own, IPython.display\nif colab:\n    from google.colab import files",
    ]
    write_files(home, {"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": source} for source in cells]})})
    assert prepared("a.ipynb").requirements == ("flax",)


def test_a_command_takes_the_imports_of_what_it_runs(home):
    write_files(
        home / "app", {"go.sh": "python a.py && python -c 'import flax'\npytest -m slow", "a.py": "import optax"}
    )
    decided = prepared("app", command="bash go.sh", arguments=("a b",))
    assert (decided.run, decided.requirements) == ("bash go.sh 'a b'", ("flax", "optax"))
    assert decided.script.needs_pytest


def test_an_unknown_import_may_come_from_a_package_that_is_named(home):
    write_files(home, {"a.py": "import jax, nowhere"})
    assert prepared("a.py", packages={"jax", "something"}).requirements == ()
    with pytest.raises(UsageError, match=r"imports nowhere.*--with"):
        prepared("a.py", packages={"jax"})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("repro.py", None, r"There is no file repro\.py"),
        ("repro.py", b"\xef\xbb\xbf\r\n", "is empty"),
        ("repro.py", b'"""Nothing."""\n# at all', "holds no code"),
        ("repro.py", b"import jax\nprint(1", r"does not parse, at line 2"),
        ("repro.py", b"print 1", r"print\(\.\.\.\)\? If it needs"),
        ("repro.py", b"```python\nimport jax\n```", "Remove what came with it"),
        ("repro.py", "import jax".encode("utf-16"), "is UTF-16"),
        ("a.ipynb", b'{"cells": [{"cell_type": "markdown", "source": "x"}]}', "holds no code"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": "f("}]}', r"Cell 1 of a\.ipynb does not parse"),
        ("test_a.py", b"def test_a(): pass", "only defines tests"),
        ("go.sh", b"true", "give --run"),
    ],
)
def test_what_cannot_run_is_refused_at_once(home, name, content, cause):
    if content is not None:
        (home / name).write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        prepared(name, same_output=SameOutput())
