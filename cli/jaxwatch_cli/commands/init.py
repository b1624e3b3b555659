"""`jaxwatch init`: writes a first matrix.yaml from a project's own files."""

import os
import shlex
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from jaxwatch_cli.matrix_file import DEFAULT_FILE
from jaxwatch_cli.output.console import program, say
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.default_index import default_index
from jaxwatch_core.matrix.starter import calls_absltest_main, python_for, starter_matrix
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Source
from jaxwatch_core.model.requirements import ListedRequirements, Metadata, Uninstallable
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.builds.suite_needs import work_out_needs
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def _metadata(files: ProjectFiles) -> Metadata | None:
    """Returns the project's metadata. What is not static comes from the build backend, run on a copy."""
    if files.static_metadata or not files.is_package:
        return files.static_metadata
    source, index = Source(kind="folder", location=str(files.root)), default_index()
    recipe = Recipe(
        project="", suite="", source=source, indexes=Indexes(url=without_credentials(index)), python=_PYTHON
    )
    with attempt_folder() as folder:
        context = AttemptContext(folder, load_settings().machine(), AttemptLog(), Credentials.found_in([index]))
        try:
            revision = fetch_revision(context, source, recipe.indexes)
            installer = installer_for(context, recipe, revision)
            return CellResolver(installer, recipe, revision, ResolveRequest(now=datetime.now(UTC))).metadata()
        except JaxwatchError as error:
            say(f"The metadata could not be read, so check the extras and packages by hand. {error}")
            return None


def _read(root: Path, lines: Sequence[str]) -> ListedRequirements:
    try:
        return RequirementsReader(root, variables=os.environ).read(lines)
    except Uninstallable as error:
        say(f"{error} Correct `requirements` in the file below.")
        return ListedRequirements()


def _test_files(root: Path) -> list[Path]:
    found = []
    for folder, folders, names in os.walk(root):
        found += [Path(folder, name) for name in names if fnmatch(name, "test_*.py") or fnmatch(name, "*_test.py")]
        folders[:] = [name for name in folders if not name.startswith(".") and name != "site-packages"]
    return [file for file in found if file.is_file()]


def _configures_testpaths(files: ProjectFiles) -> bool:
    names = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    return any("testpaths" in files.read(name) for name in names if (files.root / name).exists())


def init(folder: Path, force: bool) -> None:
    """Writes matrix.yaml into a project's folder, and prints it."""
    target, files = folder / DEFAULT_FILE, ProjectFiles(folder.resolve())
    if target.exists() and not force:
        raise UsageError(f"{target} already exists. Pass --force to replace it.")
    configured = _configures_testpaths(files)
    test_folder = None
    if not configured:
        test_folder = next((name for name in ("tests", "test") if (files.root / name).is_dir()), None)
    test_files = _test_files(files.root)
    metadata = _metadata(files)
    python = python_for(metadata, _PYTHON)
    text = starter_matrix(
        folder_name=files.root.name,
        metadata=metadata,
        needs=work_out_needs(files, metadata),
        read=partial(_read, files.root),
        test_folder=test_folder,
        python=python,
        uses_absltest=any(calls_absltest_main(file.read_bytes()) for file in test_files),
    )
    target.write_text(text, encoding="utf-8")
    if python != _PYTHON:
        say(f"The project does not allow Python {_PYTHON}, so the matrix asks for {python}.")
    if not (configured or test_folder or test_files):
        say("No tests were found here. An sdist often leaves them out: if so, set `source` to the project's git URL.")
    arguments = ["run"] if folder == Path() else ["run", str(target)]
    say(f"{text}\nWrote {target}. Next: {program()} {shlex.join(arguments)}")
