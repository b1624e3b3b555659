"""Finds where a project writes the bounds that it declares on a package, and makes the diff that replaces them."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.config_files import PACKAGING_FILES
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.specifiers import from_poetry
from jaxwatch_core.requirement_edits.project_lists import ProjectLists
from jaxwatch_core.requirement_edits.written import Entry, Role, TextEdit, edited_texts


def find_requirement(files: Mapping[str, str], package: str, declared: str) -> list[Entry]:
    """Returns the entries that give a package its `declared` bounds, from the first file that has any."""
    project = ProjectLists(files.keys(), files.__getitem__)
    lists = [listed for listed in project.packaged() if listed.role is Role.RUNTIME]
    lists += [listed for path in files if path not in PACKAGING_FILES for listed in project.in_file(path, Role.FILE)]
    of_package = dict.fromkeys(entry for listed in lists for entry in listed.entries if entry.package == package)
    entries = [entry for entry in of_package if not entry.span or _is_part_of(entry.bounds, SpecifierSet(declared))]
    return [entry for entry in entries if entry.path == entries[0].path]


def make_diff(files: Mapping[str, str], new_bounds: Mapping[Entry, str]) -> str:
    """Returns a diff that gives each entry its new bounds, for `git apply` or `patch -p1`."""
    edits = [
        TextEdit(entry.path, entry.span, bounds or ("*" if entry.is_poetry else ""))
        for entry, bounds in new_bounds.items()
        if entry.span
    ]
    return Patch.between(files, edited_texts(files, edits)).diff


def _is_part_of(written: str, declared: SpecifierSet) -> bool:
    """Whether the written clauses are among the declared ones. A bare name counts only if none is declared."""
    clauses = set(SpecifierSet(from_poetry(written)))
    return clauses <= set(declared) if clauses else len(declared) == 0
