"""What goes into the commands that reproduce a job, and that a user's text stays text in them."""

import subprocess
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt

from jaxwatch_core.github.messages.reproductions import reproduction_lines
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Cell, Indexes, Install, Recipe, Revision, Source
from jaxwatch_core.model.results import SUITE
from jaxwatch_core.search.reproduction.shell import command
from jaxwatch_core.search.reproduction.steps import reproduce_failure

RECIPE = Recipe(
    project="app",
    suite="tests",
    source=Source(kind="git", location="https://git.example.invalid/o/app"),
    indexes=Indexes(url="https://index.example.invalid/simple"),
    python="3.12",
)
REVISION = Revision(content="tree", commit="a" * 40, from_git=True)
TEST = "tests/test_a.py::test_it"
AWKWARD = ["", "a b", "it's", '"$(echo x)" `echo y` $HOME', "!! * ~ #", "=ls", "two\nlines", "\t\r\x1b[31m\u202e'\\é1"]


def reproduce(test=TEST, revision=REVISION, packages=(("jax", "0.6.0"),), **recipe):
    locked = [Locked(name=name, version=version) for name, version in packages]
    lock = Lock(packages=locked, date=datetime(2026, 1, 1, tzinfo=UTC))
    return reproduce_failure(Cell(recipe=RECIPE.but(**recipe)), revision, lock, test)


def test_every_word_reaches_the_command_as_it_was_and_shows_no_control_code():
    words = AWKWARD * 5
    pasted = command("printf '%s\\0'", words)
    printed = subprocess.run(["bash", "-c", pasted], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == words
    assert pasted.replace("\n", "").isprintable()


def test_markdown_keeps_the_commands_exact_and_a_users_text_out_of_its_markup():
    markup = "\n```\n</details>\n<img src=x> @someone"
    reproduction = reproduce(f"{TEST}[{markup}]", image=markup, env={"A": markup})
    tokens = MarkdownIt().parse("\n".join(reproduction_lines("Reproduce", reproduction)))
    assert [token.content for token in tokens if token.type == "fence"] == [reproduction.commands + "\n"]
    assert [token.content.strip() for token in tokens if token.type == "html_block"] == [
        "<details><summary>Reproduce</summary>",
        "</details>",
    ]
    assert all(child.type in ("text", "code_inline") for token in tokens for child in token.children or ())


@pytest.mark.parametrize(
    ("test", "recipe", "last", "says_so"),
    [
        (TEST, {"pytest": "tests -m 'not slow'"}, f"python -m pytest -m 'not slow' {TEST}", False),
        (TEST, {"workdir": "tests"}, "python -m pytest test_a.py::test_it", False),
        ("-a.py::test", {}, "python -m pytest ./-a.py::test", False),
        (SUITE, {"pytest": "tests"}, "python -m pytest --continue-on-collection-errors tests", False),
        (TEST, {"run": "bash qa/test.sh"}, "bash qa/test.sh", True),
        (TEST, {"run": "make # all\nmake test"}, "bash -eo pipefail -c 'make # all\nmake test'", True),
        (TEST, {"pytest": "-k $ONLY"}, "--continue-on-collection-errors -k $ONLY'", True),
    ],
)
def test_the_failing_test_runs_alone_or_else_a_caveat_names_it(test, recipe, last, says_so):
    reproduction = reproduce(test, **recipe)
    assert reproduction.commands.endswith(f"{last}\n)")
    assert reproduction.caveats == ((f"This runs the whole suite. Look for {test}.",) if says_so else ())


def test_builds_get_their_own_requirements_and_a_nightly_its_own_page():
    packages = [("jax", "0.7.0.dev1"), ("h5py", "3"), ("build:cython:h5py", "3.1"), ("build:setuptools", "80")]
    indexes = RECIPE.indexes.but(nightly="https://nightly.example.invalid/")
    commands = reproduce(packages=packages, indexes=indexes, install=Install(editable=True, env={"A": "b c"})).commands
    lines = commands.replace(" \\\n ", "").splitlines()
    wheels, for_h5py, h5py, for_the_project, project = lines[-7:-2]
    assert wheels.endswith("--find-links=https://nightly.example.invalid/jax/ jax==0.7.0.dev1")
    assert "cython==3.1" in for_h5py and "--no-cache" in h5py and h5py.endswith("h5py==3")
    assert "setuptools==80" in for_the_project and project.startswith("env 'A=b c' uv") and project.endswith("-e .")


def test_what_a_clone_cannot_give_is_said_and_no_password_is_shown():
    assert reproduce(revision=Revision(content="snapshot")) is None
    revision = REVISION.but(dirty=True, trusted=False)
    reproduction = reproduce(revision=revision, secrets=("TOKEN",), env={"URL": "https://me:s3cr3t@example.invalid/"})
    assert all(any(word in caveat for caveat in reproduction.caveats) for word in ("uncommitted", "fork", "TOKEN"))
    assert "s3cr3t" not in reproduction.commands
