"""A project's requirements, with their markers judged for one interpreter."""

import re
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import JaxwatchError, Model
from jaxwatch_core.model.broken_bounds import BrokenBound, bounds_broken
from jaxwatch_core.model.text import suggest
from jaxwatch_core.model.upstreams import release_group

PROJECT_ROOT = "file://${PROJECT_ROOT}"  # uv expands this, so a lock holds no path of one attempt
_FOR_DEVELOPERS = re.compile("test|dev|doc|lint")  # in the name of an extra


class Uninstallable(JaxwatchError):
    """The environment cannot exist as it was asked for, for a reason that a retry would not change."""


def as_requirement(line: str) -> Requirement | None:
    """Returns a line as a requirement with a normalized name, or None if it is a path, an option or a mistake."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def is_accelerator_extra(extra: str) -> bool:
    """Whether an extra brings code for a GPU or a TPU, as the cuda12 of jax[cuda12] does."""
    return any(word in extra for word in ("cuda", "rocm", "tpu", "gpu"))


class Metadata(Model):
    """A project's own packaging metadata."""

    name: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str | None = None


@dataclass(frozen=True)
class UnnamedRequirement:
    """A requirement that is only a folder, a file or a URL."""

    url: str
    extras: tuple[str, ...] = ()
    marker: Marker | None = None


@dataclass
class ListedRequirements:
    """What a suite's `requirements`, and the requirements files that they name, ask for."""

    requirements: list[Requirement | UnnamedRequirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    hashes: dict[Requirement, set[str]] = field(default_factory=dict)
    editable: set[str] = field(default_factory=set)  # URLs
    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    no_index: bool = False
    prereleases: bool = False
    no_binary: set[str] = field(default_factory=set)
    only_binary: set[str] = field(default_factory=set)


@dataclass
class ProjectRequirements:
    """Collects all that a cell must install: what the project declares, its extras, and what the suite adds."""

    markers: Mapping[str, str]  # the interpreter's values, such as python_version
    metadata: Metadata | None = None
    named: list[Requirement] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)  # paths and URLs
    constraints: list[Requirement] = field(default_factory=list)
    declared: list[Requirement] = field(default_factory=list)  # what every user of the project gets
    optional: list[Requirement] = field(default_factory=list)  # what the users of the suite's extras get
    _extras_taken: set[str] = field(default_factory=set)

    def add_project(self, extras: Iterable[str]) -> None:
        """Adds the project's own dependencies, and those of these extras."""
        if self.metadata is None:
            if extras := list(extras):
                raise Uninstallable(f"The project has no packaging metadata, so it has no extra '{extras[0]}'.")
            return
        known = [canonicalize_name(extra) for extra in self.metadata.extras]
        for extra in ("", *map(canonicalize_name, extras)):
            if extra and extra not in known:
                raise Uninstallable(f"The project has no extra '{extra}'. {suggest(extra, known)}".strip())
            if extra not in self._extras_taken:
                self._extras_taken.add(extra)
                for line in self.metadata.requires:
                    self._add(parse_requirement(line), extra)
            if not extra and not self.declared:
                self.declared = list(self.named)

    def add_lines(self, lines: Iterable[str]) -> None:
        """Adds requirements in the format of a package's metadata."""
        for line in lines:
            self._add(parse_requirement(line))

    def add_listed(self, listed: ListedRequirements) -> None:
        """Adds a suite's requirements and constraints."""
        for requirement in listed.requirements:
            if isinstance(requirement, UnnamedRequirement):
                self._add_unnamed(requirement)
            else:
                self._add(copy(requirement))
        constraints = ProjectRequirements(self.markers)
        for constraint in listed.constraints:
            constraints._add(copy(constraint))
        self.constraints += constraints.named

    def _applies(self, marker: Marker | None, extra: str = "") -> bool:
        return marker is None or marker.evaluate({**self.markers, "extra": extra})

    def _add_unnamed(self, requirement: UnnamedRequirement) -> None:
        if not self._applies(requirement.marker):
            return
        if requirement.url == PROJECT_ROOT:
            self.add_project(requirement.extras if self.metadata else ())
        else:
            self.unnamed.append(requirement.url + _in_brackets(requirement.extras))

    def _add(self, requirement: Requirement, extra: str = "") -> None:
        if not self._applies(requirement.marker, extra):
            return
        requirement.marker = None
        requirement.name = canonicalize_name(requirement.name)
        if self.metadata and requirement.name == canonicalize_name(self.metadata.name):
            self.add_project(requirement.extras)
        elif requirement not in self.named:
            self.named.append(requirement)
            if extra and not _FOR_DEVELOPERS.search(extra):
                self.optional.append(requirement)

    @property
    def has_urls(self) -> bool:
        return bool(self.unnamed) or any(requirement.url for requirement in (*self.named, *self.constraints))

    def bounds(self, name: str, *, declared_only: bool = False) -> SpecifierSet:
        """Returns all the bounds on a package, or only those that every user of the project gets."""
        return _bounds_in(self.declared if declared_only else self.named + self.constraints, name)

    def own_bounds(self, name: str) -> SpecifierSet:
        """Returns the bounds that keep releases from the project's users. Those of its test requirements do not."""
        if all(requirement.name != name for requirement in self.declared):
            return _bounds_in(self.optional, name)
        # A project that is no package is installed only from its requirements files, with their constraints.
        return self.bounds(name, declared_only=self.metadata is not None)

    def own_bounds_on(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the project's own bounds on each of these packages that has any."""
        return {name: str(bounds) for name in sorted(names) if (bounds := self.own_bounds(name))}

    def broken_by(self, versions: Mapping[str, str]) -> tuple[BrokenBound, ...]:
        """Returns the project's own bounds that these versions, by package, lie outside."""
        return bounds_broken(self.own_bounds_on(versions), versions)

    def with_extras(self, name: str) -> str:
        """Returns a package's name with every extra of it that is asked for, such as `jax[cpu]`."""
        of_package = (requirement for requirement in self.named if requirement.name == name)
        return name + _in_brackets({extra for requirement in of_package for extra in requirement.extras})

    def lines_without_bounds_on(self, pinned: Collection[str]) -> tuple[list[str], list[str]]:
        """Returns the requirements and the constraints for the solver, with no bounds on the pinned packages.

        A pin overrides the project's bounds, but the extras that the project asks for stay.
        """

        def is_pinned(requirement: Requirement) -> bool:
            return requirement.name in pinned or release_group(requirement.name) in pinned

        def bare(requirement: Requirement) -> str:
            return requirement.name + _in_brackets(requirement.extras)

        requirements = [bare(requirement) if is_pinned(requirement) else str(requirement) for requirement in self.named]
        return requirements + self.unnamed, [
            str(requirement) for requirement in self.constraints if not is_pinned(requirement)
        ]


def _bounds_in(requirements: Iterable[Requirement], name: str) -> SpecifierSet:
    return SpecifierSet(
        ",".join(str(requirement.specifier) for requirement in requirements if requirement.name == name)
    )


def _in_brackets(extras: Collection[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""


def has_floor(bounds: SpecifierSet) -> bool:
    return any(bound.operator in (">=", ">", "~=", "==", "===") for bound in bounds)


def exact_version(specifier: SpecifierSet) -> str | None:
    """Returns the one version that a specifier asks for, or None if it allows a range.

    `==0.4.30` and `===0.4.30` are exact, and `==0.4.*` is not. What follows `===` may be any text.
    """
    exact = (clause.version for clause in specifier if clause.operator in ("==", "===") and "*" not in clause.version)
    return next(exact, None)


def parse_requirement(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement as error:
        raise Uninstallable(f"'{line}' is not a valid requirement: {str(error).splitlines()[0]}") from None
