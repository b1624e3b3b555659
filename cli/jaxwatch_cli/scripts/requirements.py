"""Chooses a script's requirements and its Python, and says where they came from."""

import os
import platform
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxwatch_cli.scripts.code import Code
from jaxwatch_cli.scripts.files import Uses
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.scripts.requirements import (
    InlineMetadata,
    allows_python,
    distributions_to_add,
    names_in,
    nearest_python,
    requirements_of_pip_commands,
)
from jaxwatch_core.scripts.syntax import Import, Need

REQUIREMENTS_FILE = "requirements.txt"
# Returns those of some packages that the index has.
OnTheIndex = Callable[[Sequence[str]], set[str]]


@dataclass
class Requirements:
    """A script's requirements, from the first of these that it has: a PEP 723 block, a file, or its imports."""

    provided: Collection[str]  # the packages that the ends, `--with` and the script's project name
    on_the_index: OnTheIndex
    lines: list[str] = field(default_factory=list)
    files: list[tuple[str, Path]] = field(default_factory=list)  # each with its option, such as -r
    notes: list[str] = field(default_factory=list)

    def add_inline(self, name: str, metadata: InlineMetadata) -> None:
        self.lines += metadata.dependencies
        self.notes.append(f"Requirements: {_listed(metadata.dependencies)}, from the `# /// script` block of {name}.")

    def add_file(self, file: Path) -> None:
        self.files.append(("-r", file))
        self.notes.append(f"Requirements: from {os.path.relpath(file)}.")

    def add_pip_lines(self, code: Code) -> None:
        """Adds what a notebook's `pip install` lines name. Beside a requirements file, only the file sets versions."""
        lines = requirements_of_pip_commands(code.notebook.pip_arguments) if code.notebook else []
        packages = [line for line in lines if not line.startswith("-")]
        if self.files:
            packages = sorted(names_in(packages))
        named_files = [shlex.split(line) for line in lines if line.startswith("-")]
        files = [(option, path) for option, name in named_files if (path := code.path.parent / name).is_file()]
        self.files += [entry for entry in files if entry not in self.files]
        self.lines += packages
        if named := [*packages, *(f"{option} {path.name}" for option, path in files)]:
            self.notes.append(f"Requirements: {_listed(named)}, from the notebook's `pip install` lines.")

    def add_imports(self, name: str, uses: Uses, has_ipython: bool) -> None:
        """Adds a package for each import that nothing else provides. Raises UsageError for one that none can."""
        provided = {*self.provided, *names_in(self.lines)}
        imports = [imported for imported in uses.imports if not _comes_with_a_notebook(imported, has_ipython)]
        wanted = distributions_to_add(imports, provided)
        available = self.on_the_index(list(wanted))
        unknown = [
            found for package, found in wanted.items() if package not in available and found.need is Need.CERTAIN
        ]
        # A package that is named, and that no import is known to stand for, may well provide an unknown module.
        may_be_provided = uses.imports_the_project or not provided <= distributions_to_add(imports, ()).keys()
        if unknown and not may_be_provided:
            raise UsageError(
                f"{name} imports {unknown[0].top_level}, which is no module beside it and no package on the index. "
                "Name the package that provides it, with --with NAME."
            )
        added = [package for package in wanted if package in available]
        self.lines += added
        if added:
            others = ", beside those already named" if provided else ""
            self.notes.append(f"Requirements: {_listed(added)}, from the imports{others}.")
        elif not self.lines:
            self.notes.append("Requirements: the imports need no package beside those already named.")

    def for_root(self, root: Path) -> tuple[str, ...]:
        """Returns the lines for a suite whose source is this folder."""
        files = (shlex.join([option, os.path.relpath(path, root)]) for option, path in self.files)
        return (*files, *self.lines)


def _comes_with_a_notebook(imported: Import, has_ipython: bool) -> bool:
    """Whether an import is of IPython, which a notebook gets outside its lock, or of Colab, which it never gets."""
    is_of_colab = f"{imported.module}.".startswith("google.colab.")
    return is_of_colab or (has_ipython and imported.top_level == "IPython")


def _listed(lines: Sequence[str]) -> str:
    return ", ".join(lines) or "none"


def python_for(name: str, metadata: InlineMetadata | None, chosen: Sequence[str]) -> str | None:
    """Returns the Python that a PEP 723 block calls for, or None if the `chosen` ones, or else this one, will do."""
    if metadata is None:
        return None
    needed = metadata.requires_python
    if refused := [version for version in chosen if not allows_python(needed, version)]:
        raise UsageError(f"{name} requires Python {needed}, not {refused[0]}.")
    if chosen or allows_python(needed, platform.python_version()):
        return None
    nearest = nearest_python(needed, sys.version_info.minor)
    if nearest is None:
        raise UsageError(f"{name} requires Python {needed}. Choose such a version with --python.")
    return nearest
