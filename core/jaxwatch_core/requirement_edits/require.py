"""Writes a remedy's requirement into a project's own metadata."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.requirement_edits.in_lines import included_by
from jaxwatch_core.requirement_edits.in_toml import lists_in_script
from jaxwatch_core.requirement_edits.merge import admits, contradicts, merged_bounds
from jaxwatch_core.requirement_edits.project_lists import ProjectLists
from jaxwatch_core.requirement_edits.written import Entry, Role, TextEdit, WrittenList, edited_texts
from jaxwatch_core.resolve.needs.choose import named_for_tests
from jaxwatch_core.resolve.needs.imports import is_test_code
from jaxwatch_core.resolve.needs.lists import BASE_FILE, REQUIREMENT_FILES


@dataclass(frozen=True)
class Required:
    """What writing a requirement made of a project's files. Both are empty if it could not be written."""

    texts: dict[str, str] = field(default_factory=dict)  # of the files that changed
    places: tuple[str, ...] = ()  # where it now stands, such as pyproject.toml:7


def require(
    project: ProjectLists, recipe: Recipe, text: str, admitting: str, needed_by: Sequence[str] = ()
) -> Required:
    """Writes a requirement where the project declares the package, or else adds it.

    Afterwards each list that the suite installs allows the version `admitting`, and no other list contradicts the
    requirement. `needed_by` are the files that import the package, if that is why it is required.
    """
    wanted = Requirement(text)
    lists = _SuiteLists(project, recipe, canonicalize_name(wanted.name))
    serves_users = not all(map(is_test_code, needed_by))
    declaring = lists.entries_in(lists.runtime) or ([] if serves_users else lists.entries_in(lists.for_tests))
    in_the_way = [entry for entry in lists.entries_in(lists.installed) if not admits(entry.bounds, admitting)]
    contradicting = [entry for entry in lists.entries_in(lists.every) if contradicts(entry.bounds, wanted.specifier)]
    edits = []
    for entry in dict.fromkeys([*declaring, *in_the_way, *contradicting]):
        bounds = merged_bounds(entry.bounds, wanted.specifier, admitting)
        if bounds == entry.bounds:
            continue
        if entry.span and not lists.is_hashed(entry):
            edits.append(TextEdit(entry.path, entry.span, bounds or ("*" if entry.is_poetry else "")))
        elif entry in declaring or entry in in_the_way:
            return Required()
    if not declaring:
        only_tests_need_it = bool(needed_by) and not serves_users
        home = (only_tests_need_it and _list_to_add_to(lists.for_tests)) or _list_to_add_to(lists.runtime)
        # One hash makes pip ask for a hash of every package.
        if not home or not home.add or any(listed.is_hashed for listed in lists.installed):
            return Required()
        edits += home.add(text)
    texts = edited_texts({edit.path: project.read(edit.path) for edit in edits}, edits)
    return _checked(lists, texts, declaring)


def _checked(before: "_SuiteLists", texts: dict[str, str], declaring: Sequence[Entry]) -> Required:
    """Reads the edited files again, to learn where the requirement stands and that each edit had its effect."""
    edited = ProjectLists(before.project.paths, lambda path: texts.get(path) or before.project.read(path))
    after = _SuiteLists(edited, before.recipe, before.package)
    old, new = before.entries_in(before.every), after.entries_in(after.every)
    if len(new) != len(old) + (0 if declaring else 1):
        return Required()
    unchanged = [(entry.path, entry.bounds) for entry in old if entry not in declaring]
    places = []
    for entry in new:
        if (entry.path, entry.bounds) in unchanged and entry not in after.entries_in(after.runtime):
            unchanged.remove((entry.path, entry.bounds))
        else:
            places.append(str(entry))
    return Required(texts, tuple(dict.fromkeys(places)))


def _list_to_add_to(lists: Sequence[WrittenList]) -> WrittenList | None:
    """Returns the first list that can be added to, unless it is empty and a later one of the same name is not."""
    open_lists = [listed for listed in lists if listed.add]
    with_entries = (listed for listed in open_lists if listed.entries and listed.name == open_lists[0].name)
    return next(with_entries, open_lists[0] if open_lists else None)


class _SuiteLists:
    """A project's lists, sorted by what they are to one suite, and their entries for one package."""

    def __init__(self, project: ProjectLists, recipe: Recipe, package: str) -> None:
        self.project, self.recipe, self.package = project, recipe, package
        script = list(self._of_script())
        packaged = [] if script else project.packaged()
        named = [found for line in recipe.requirements if (found := included_by(line))]
        named_files = [listed for role, path in named for listed in project.in_file(path, role)]
        usual_files = [] if script else list(self._in_usual_files())
        self.every = [*script, *packaged, *named_files, *usual_files]

        runtime = script or [listed for listed in packaged if listed.role is Role.RUNTIME]
        # Without metadata, a requirements file is all that a project declares.
        files = [listed for listed in named_files if listed.role is Role.FILE]
        base_file = [listed for listed in usual_files if listed.name == BASE_FILE and listed.role is Role.FILE]
        if not runtime:
            in_use = base_file if recipe.works_out_requirements or not files else []
            runtime = _without_test_files([*in_use, *files])
        self.runtime = runtime

        asked_for = {(Role.EXTRA, canonicalize_name(name)) for name in recipe.extras}
        asked_for |= {(Role.GROUP, canonicalize_name(name)) for name in recipe.groups}
        chosen = [listed for listed in packaged if (listed.role, canonicalize_name(listed.name)) in asked_for] + files
        optional = [listed for listed in self.every if listed.role in (Role.EXTRA, Role.GROUP, Role.FILE)]
        test_names = named_for_tests(listed.name for listed in (optional if recipe.works_out_requirements else chosen))
        if recipe.works_out_requirements and test_names:
            chosen += [listed for listed in optional if listed.name == test_names[0]]
        self.for_tests = sorted(chosen, key=lambda listed: listed.name not in test_names)
        constraints = [listed for listed in (*packaged, *named_files) if listed.role is Role.CONSTRAINTS]
        constraints += [listed for listed in usual_files if listed.name in {used.name for used in (*runtime, *chosen)}]
        self.installed = [*runtime, *chosen, *constraints]

    def _of_script(self) -> Iterator[WrittenList]:
        for path in self.recipe.files_in_run if self.recipe.script else ():
            if path.endswith(".py"):
                yield from lists_in_script(self.project.file(path))

    def _in_usual_files(self) -> Iterator[WrittenList]:
        for path in self.project.paths:
            if any(fnmatch(path, name) and path.count("/") == name.count("/") for name in REQUIREMENT_FILES):
                with suppress(JaxwatchError):  # it cannot be patched, and nothing names it
                    yield from self.project.in_file(path, Role.FILE)

    def entries_in(self, lists: Sequence[WrittenList]) -> list[Entry]:
        """Returns the package's entries in some lists, except those that are for another Python or platform."""
        entries = dict.fromkeys(entry for listed in lists for entry in listed.entries if entry.package == self.package)
        return [entry for entry in entries if self._applies(entry.marker)]

    def is_hashed(self, entry: Entry) -> bool:
        return any(listed.is_hashed and entry in listed.entries for listed in self.every)

    def _applies(self, marker: str) -> bool:
        version = re.search(r"(3\.\d+)(\.\d+)?", self.recipe.python)
        # A minor version stands for one of its later releases, which is what a worker is likely to have.
        python = (
            {"python_version": version[1], "python_full_version": version[1] + (version[2] or ".99")} if version else {}
        )
        with suppress(ValueError, KeyError):
            return not marker or Marker(marker).evaluate(python)
        return True


def _without_test_files(lists: list[WrittenList]) -> list[WrittenList]:
    """Returns the files that are not named for tests or development, or all of them if that leaves none."""
    return [listed for listed in lists if not named_for_tests([listed.name])] or lists
