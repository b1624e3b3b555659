"""Turns a script, a notebook or a command into the source and the suite of a search."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from jaxwatch_cli.scripts import files
from jaxwatch_cli.scripts.code import SUFFIXES, Code, code_in_command, read_module, read_script, words_behind
from jaxwatch_cli.scripts.requirements import REQUIREMENTS_FILE, OnTheIndex, Requirements, python_for
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.recipe import SourceFiles
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.script import SameOutput, Script
from jaxwatch_core.model.text import count, some_of
from jaxwatch_core.scripts.notebook import Notebook
from jaxwatch_core.scripts.requirements import inline_metadata, names_in
from jaxwatch_core.scripts.syntax import needs_a_test_runner
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.source.pytest_config import paths_used_above

_LONGEST_NAME = 80
_MOST_LINES_QUOTED = 3
NEEDS_A_SCRIPT = "--same-output compares what a script prints. Give a script, a notebook or --run COMMAND."


@dataclass(frozen=True)
class Given:
    """What the command line says besides its SOURCE."""

    command: str | None  # of --run
    arguments: tuple[str, ...]  # after --
    same_output: SameOutput | None
    pythons: Sequence[str]  # of --python and of the ends
    packages: set[str]  # those that the ends and --with name
    on_the_index: OnTheIndex

    @property
    def whole_command(self) -> str:
        """The command of --run, with the arguments."""
        return f"{(self.command or '').strip()} {shlex.join(self.arguments)}".strip()


@dataclass
class Prepared:
    """How a search runs the user's code. What is left at its default stays as the source or the project has it."""

    root: Path | None = None  # the folder that replaces SOURCE
    files: SourceFiles | None = None
    workdir: str | None = None
    run: str | None = None
    script: Script | None = None
    pytest: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    python: str | None = None
    notes: list[str] = field(default_factory=list)  # for the user, on what was decided


def prepare(source: Path | None, given: Given) -> Prepared:
    """Decides how to run a SOURCE on this machine, or with None, a repository, an sdist or a matrix file's project."""
    if given.command is not None and not given.command.strip():
        raise UsageError("--run needs a command, such as --run 'python train.py'.")
    if source and not source.is_dir():
        if source.suffix.lower() in SUFFIXES:
            return _prepare_file(source, given)
        if source.exists():
            raise UsageError(
                f"{source} is no folder, script (.py) or notebook (.ipynb). To run it, give --run COMMAND in its place."
            )
    if given.command is None:
        if given.same_output:
            raise UsageError(NEEDS_A_SCRIPT)
        return Prepared(pytest=given.arguments)
    folder = source.resolve() if source and source.is_dir() else None
    words = words_behind(given.whole_command, folder)
    code = code_in_command(words, folder) if folder else []
    prepared = Prepared()
    if folder and files.project_around(folder) != folder:
        prepared = _prepare_code("The command", code, folder, folder, words, given)
        if (folder / ".git").exists() and not files.is_a_shared_folder(folder) and prepared.root == folder:
            prepared.files = prepared.files and prepared.files.but(with_the_rest=True)
    prepared.run, prepared.script = given.whole_command, _script_for_command(words, code, given)
    return prepared


def _script_for_command(words: Sequence[str], code: Sequence[Code], given: Given) -> Script:
    name = " ".join(given.whole_command.split())
    return Script(
        name=name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…",
        needs_pytest=any(word in ("pytest", "py.test") for word in words),
        same_output=_same_output(given, [name, *(part.text for part in code)]),
    )


def _same_output(given: Given, texts: Sequence[str]) -> SameOutput | None:
    mentions_a_version = any("version" in text for text in texts)
    return given.same_output and given.same_output.but(may_print_versions=mentions_a_version)


def _prepare_file(path: Path, given: Given) -> Prepared:
    """Prepares a script, a notebook, or a file of tests."""
    has_a_newer_python = any(Version(python).minor > sys.version_info.minor for python in given.pythons)
    code = read_script(path, has_a_newer_python)
    folder = code.path.parent
    words = list(given.arguments) if given.command is None else words_behind(given.whole_command, folder)
    if given.command is None and not code.notebook and needs_a_test_runner(code.trees[0], path.name):
        return _prepare_tests(code, given)
    if code.notebook and given.arguments and given.command is None:
        raise UsageError("A notebook takes no arguments. Remove what follows --, or set a variable with --env.")
    workdir = files.working_folder([*code.possible_paths, *words], folder)
    prepared = _prepare_code(path.name, [code], folder, workdir, words, given)
    file = os.path.relpath(code.path, workdir)
    if given.command is not None:
        prepared.run, prepared.script = given.whole_command, _script_for_command(words, [code], given)
        return prepared
    prepared.script = Script(name=path.name, same_output=_same_output(given, [code.text]))
    if code.notebook:
        prepared.run, prepared.script = shlex.join(["jupyter", "execute", file]), prepared.script.but(notebook=file)
        prepared.notes += _notes_on(code.notebook)
    else:
        prepared.run = shlex.join(["python", f"./{file}" if file.startswith("-") else file, *given.arguments])
    return prepared


def _prepare_tests(code: Code, given: Given) -> Prepared:
    """Prepares a file of tests for pytest, with the configuration and the conftest.py files that pytest would use."""
    name, folder = code.path.name, code.path.parent
    if given.same_output:
        raise UsageError(f"{name} only defines tests, and prints nothing. {NEEDS_A_SCRIPT}")
    above = paths_used_above(folder)
    conftests = [read_module(file) for place in (folder, *above) if (file := place / "conftest.py").is_file()]
    prepared = _prepare_code(name, [code, *conftests], folder, None, [], given, more_paths=above)
    assert prepared.root
    prepared.pytest = (os.path.relpath(code.path, prepared.root / (prepared.workdir or ".")), *given.arguments)
    prepared.notes.insert(0, f"{name} defines tests that it does not call, so pytest runs it.")
    return prepared


def _prepare_code(
    name: str,
    code: Sequence[Code],
    folder: Path,
    workdir: Path | None,
    words: Sequence[str],
    given: Given,
    more_paths: Sequence[Path] = (),
) -> Prepared:
    """Chooses the requirements, the Python and the files for some code in a folder.

    Tests have no `workdir`: pytest runs in the root of their project, or else in that folder.
    """
    metadata = next(filter(None, (inline_metadata(part.path.name, part.text) for part in code)), None)
    # As for `uv run`, a script with a block of its own is no part of the project around it.
    uses = files.Uses(None if metadata else files.project_around(folder))
    for part in code:
        uses.follow(part)
    listed = folder / REQUIREMENTS_FILE
    is_listed = listed.is_file() and not metadata
    installs_the_project = is_listed and uses.project == folder and files.installs_its_own_folder(listed)
    project = uses.project if uses.imports_the_project or installs_the_project else None

    requirements = Requirements(given.packages | _declared_by(project), given.on_the_index)
    if metadata:
        requirements.add_inline(name, metadata)
    else:
        if is_listed:
            requirements.add_file(listed)
        for part in code:
            requirements.add_pip_lines(part)
        are_tests_of_a_project = project and workdir is None  # a worker works out what those need
        if not requirements.files and not are_tests_of_a_project:
            requirements.add_imports(name, uses, has_ipython=any(part.notebook for part in code))

    needed = {*uses.local_paths, *more_paths, *(part.path for part in code if part.path.is_file())}
    for _, file in requirements.files:
        needed |= files.files_behind_requirements(file)
    texts = [*words, *(text for part in uses.code for text in part.possible_paths)]
    if project and workdir and not workdir.is_relative_to(project):
        workdir = folder
    workdir = workdir or project or folder
    snapshot = files.snapshot_for(folder, workdir, needed, texts, project)
    python = python_for(name, metadata, given.pythons)
    notes = [*_notes_on_files(name, snapshot, project), *requirements.notes]
    if python:
        notes.append(f"Python: {python}, for the `requires-python` of {name}.")
    return Prepared(
        root=snapshot.root,
        files=snapshot.files,
        workdir=workdir.relative_to(snapshot.root).as_posix(),
        requirements=requirements.for_root(snapshot.root),
        python=python,
        notes=notes,
    )


def _declared_by(project: Path | None) -> set[str]:
    """Returns the packages that every install of a project brings, as far as its pyproject.toml says."""
    with suppress(Uninstallable):
        return (
            names_in(ProjectFiles(project).pyproject.get("project", {}).get("dependencies", ())) if project else set()
        )
    return set()


def _notes_on_files(name: str, snapshot: files.Snapshot, project: Path | None) -> list[str]:
    notes = []
    if project:
        notes.append(f"{name} uses the project in {project}, which is installed with its dependencies.")
    elif not snapshot.has_whole_folder:
        kept = some_of(snapshot.files.kept, _MOST_LINES_QUOTED) or "none"
        notes.append(
            f"Files: the folder is shared or large, so the search takes only those that the code names: {kept}."
        )
    if snapshot.too_large:
        names = some_of([os.path.relpath(path) for path in snapshot.too_large], _MOST_LINES_QUOTED)
        notes.append(f"Too large to copy for each run: {names}. If the code reads that, give it an absolute path.")
    return notes


def _notes_on(notebook: Notebook) -> list[str]:
    skipped = (
        (notebook.install_lines, "that would change the installed packages"),
        (notebook.colab_lines, "that only Colab can run"),
        (notebook.page_lines, "for the notebook's page"),
    )
    notes = [
        f"Skipped {count(len(lines), 'line')} {why}: {some_of(lines, _MOST_LINES_QUOTED)}"
        for lines, why in skipped
        if lines
    ]
    if notebook.needs_ipython:
        notes.append("The notebook runs in IPython, which is installed apart from the packages under test.")
    return notes
