"""Reads from a project's folder what `jaxwatch init` needs: its Python files, its imports and its test scripts."""

import os
import re
from pathlib import Path

from jaxwatch_core.matrix.discovery.scripts import SCRIPT_FILES
from jaxwatch_core.matrix.discovery.suite import USUAL_TEST_FILES, ProjectLayout
from jaxwatch_core.matrix.yaml_reader import MAX_BYTES
from jaxwatch_worker.source.pytest_config import find_configuration, list_setting

# pytest does not look into these either.
_NOT_THE_PROJECTS = ("build", "dist", "node_modules", "site-packages", "venv", "__pycache__")
_NOT_FOR_USERS = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/|(^|/)(conftest|noxfile|setup)\.py$")
_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from|import)[ \t]+(\w+)")


def read_layout(root: Path) -> ProjectLayout:
    """Returns the project's Python files, with pytest's own settings on which of them are tests."""
    files = []
    for folder, folders, names in os.walk(root):
        paths = (Path(folder, name) for name in names if name.endswith(".py"))
        files += [path.relative_to(root).as_posix() for path in paths if path.is_file()]
        folders[:] = [name for name in folders if _is_the_projects(Path(folder, name))]
    file, settings = find_configuration(root) or (root, {})
    return ProjectLayout(
        python_files=sorted(files),
        test_patterns=list_setting(settings, "python_files") or USUAL_TEST_FILES,
        # pytest uses these only when it is started in the configuration's own folder.
        testpaths=list_setting(settings, "testpaths") if file.parent == root else (),
        configuration=file.name,
    )


def _is_the_projects(folder: Path) -> bool:
    is_an_environment = any(os.access(folder / marker, os.F_OK) for marker in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS or is_an_environment)


def read_start(file: Path) -> bytes:
    """Returns a file's bytes, up to the size of the largest matrix file. An unreadable file counts as empty."""
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES)
    except OSError:
        return b""


def read_script_files(root: Path) -> dict[str, bytes]:
    """Returns the files that may say how the project runs its tests, in the order in which they are believed."""
    files = (file for pattern in SCRIPT_FILES for file in sorted(root.glob(pattern)))
    named = {file.relative_to(root).as_posix(): file for file in files if file.is_file()}
    return {name: read_start(file) for name, file in named.items() if name.isprintable()}


def imported_outside_tests(root: Path, layout: ProjectLayout) -> set[str]:
    """Returns the top-level modules that the project's own code imports, or its tests if it has no other code."""
    tests = set(layout.test_files)
    code = [file for file in layout.python_files if file not in tests and not _NOT_FOR_USERS.search(file)]
    return {name.decode() for file in code or tests for name in _IMPORT.findall(read_start(root / file))}
