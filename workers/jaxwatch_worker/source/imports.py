"""Guesses which distributions a source imports, without running any of it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxwatch_core.model.import_names import distribution_for, is_standard

_MOST_FILES = 2_000
_MOST_BYTES = 2_000_000
# In a notebook, each line of code is a JSON string. Text is searched, since a cell's magics are not Python.
_IMPORT = re.compile(
    r"""(?:^|[;:]|\\n)[ \t"]*(?:from[ \t]+(?P<parent>\w[\w.]*)[ \t]+)?import[ \t]+\(?(?P<names>[\w., \t]*)"""
    r"""|\b(?:importorskip|import_module)\(\s*\\?["'](?P<named>\w[\w.]*)""",
    re.MULTILINE,
)


def imported_distributions(root: Path, only_tests: bool) -> set[str]:
    """Returns the distributions that the Python files and notebooks under a folder seem to import.

    `only_tests` is for a package, whose own code may import much that is optional.
    """
    files = list(_source_files(root))
    own = {path.stem for path in root.iterdir() if path.suffix == ".py" or (path / "__init__.py").is_file()}
    modules: set[str] = set()
    for file in files:
        is_a_test = any("test" in part for part in file.relative_to(root).parts)
        if is_a_test or not only_tests:
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                modules.update(_modules_in(opened.read(_MOST_BYTES)))
    foreign = (module for module in modules if not is_standard(module) and module.partition(".")[0] not in own)
    return set(map(distribution_for, foreign))


def _source_files(root: Path) -> Iterator[Path]:
    """Yields the first few source files, outside any virtual environment. It follows no link."""
    found = 0
    for folder, folders, names in os.walk(root):
        is_skipped = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_skipped else sorted(name for name in folders if not name.startswith("."))
        for name in [] if is_skipped else sorted(names):
            file = Path(folder, name)
            if file.suffix in (".py", ".ipynb") and file.is_file() and not file.is_symlink():
                yield file
                found += 1
                if found == _MOST_FILES:
                    return


def _modules_in(text: str) -> Iterator[str]:
    for found in _IMPORT.finditer(text):
        if found["named"]:
            yield found["named"]
            continue
        names = [part.split()[0] for part in found["names"].split(",") if part.strip()]
        if parent := found["parent"]:
            yield from [f"{parent}.{name}" for name in names] or [parent]
        else:
            yield from (name for name in names if name[0] != ".")
