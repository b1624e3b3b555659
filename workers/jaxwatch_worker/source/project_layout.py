"""Reads from a project's folder what `jaxwatch init` needs: its Python files, its imports and its test scripts."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxwatch_core.matrix.discovery.scripts import SCRIPT_FILES
from jaxwatch_core.matrix.discovery.suite import ProjectLayout
from jaxwatch_core.matrix.yaml_reader import MAX_BYTES
from jaxwatch_core.model.config_files import words_of
from jaxwatch_core.model.pytest_options import USUAL_TEST_FILES
from jaxwatch_worker.source.pytest_config import find_configuration
from jaxwatch_worker.source.tree import project_paths, source_tree

_NOT_ENTERED_BY_PYTEST = ("build", "dist", "venv")
_NOT_FOR_USERS = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/|(^|/)(conftest|noxfile|setup)\.py$")


def read_layout(root: Path) -> ProjectLayout:
    """Returns the project's Python files, with pytest's own settings on which of them are tests."""
    paths = project_paths(root, _NOT_ENTERED_BY_PYTEST)
    file, settings = find_configuration(root) or (root, {})
    return ProjectLayout(
        python_files=[path for path in paths if path.endswith(".py") and (root / path).is_file()],
        test_patterns=words_of(settings.get("python_files")) or USUAL_TEST_FILES,
        # pytest uses these only when it is started in the configuration's own folder.
        testpaths=words_of(settings.get("testpaths")) if file.parent == root else (),
        configuration=file.name,
    )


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


def imported_outside_tests(root: Path, layout: ProjectLayout) -> Iterator[str]:
    """Yields the top-level modules that the project's own code imports, or its tests if it has no other code."""
    tests = set(layout.test_files)
    code = [file for file in layout.python_files if file not in tests and not _NOT_FOR_USERS.search(file)]
    tree = source_tree(root)
    for imports in map(tree.imports_of, code or tests):
        yield from {name.partition(".")[0] for name in imports.on_import | imports.in_functions | imports.optional}
