"""Finds all the lists of requirements that a project's files write."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from jaxwatch_core.requirement_edits.in_lines import (
    list_in_requirements_file,
    lists_in_setup_cfg,
    new_list_in_setup_cfg,
)
from jaxwatch_core.requirement_edits.in_setup_py import SetupScript
from jaxwatch_core.requirement_edits.in_toml import lists_in_pyproject
from jaxwatch_core.requirement_edits.written import File, Role, WrittenList


@dataclass(frozen=True)
class ProjectLists:
    """The lists in a project with these files. `read` gives a file's exact text."""

    paths: Collection[str]
    read: Callable[[str], str]

    def file(self, path: str) -> File:
        """Returns a file, which is empty if the project lacks it."""
        return File(path, self.read(path) if path in self.paths else "")

    def packaged(self) -> list[WrittenList]:
        """Returns the lists of the packaging files, each followed by the requirements files that it takes in."""
        setup_py, setup_cfg = SetupScript(self.file("setup.py"), self.paths), self.file("setup.cfg")
        lists = [*lists_in_pyproject(self.file("pyproject.toml")), *setup_py.lists(), *lists_in_setup_cfg(setup_cfg)]
        if not any(listed.role is Role.RUNTIME for listed in lists):
            lists += [*new_list_in_setup_cfg(setup_cfg), *setup_py.new_list()]
        return list(self._with_their_files(lists, set()))

    def in_file(self, path: str, role: Role) -> list[WrittenList]:
        """Returns the list of a requirements file, and those of the files that it takes in."""
        return list(self._with_their_files([WrittenList(role, path, files=[path])], set()))

    def _with_their_files(self, lists: Iterable[WrittenList], outer: set[str]) -> Iterator[WrittenList]:
        for listed in lists:
            yield listed
            for role, paths in ((listed.role, listed.files), (Role.CONSTRAINTS, listed.constraints)):
                for path in map(posixpath.normpath, paths):
                    if path in self.paths and path not in outer:
                        taken_in = list_in_requirements_file(self.file(path), role, listed.name)
                        yield from self._with_their_files([taken_in], outer | {path})
