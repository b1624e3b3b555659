"""What a project asks to have installed, and what is left of that once pins have had their say."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxwatch_core.base import JaxwatchError, Model
from jaxwatch_core.upstreams import unit_of
from jaxwatch_core.wording import suggest

PROJECT_ROOT = "file://${PROJECT_ROOT}"  # uv expands this, so a lock holds no path of one attempt
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_MAX_NESTING = 20


class Uninstallable(JaxwatchError):
    """The environment cannot exist as asked, for a reason that a retry would not change."""


class Metadata(Model):
    """A project's own packaging metadata."""

    name: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str | None = None


@dataclass
class Needs:
    """Requirements, with their markers already judged for one interpreter."""

    markers: Mapping[str, str]
    metadata: Metadata | None = None
    named: list[Requirement] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)  # paths and URLs
    constraints: list[Requirement] = field(default_factory=list)
    declared: list[Requirement] = field(default_factory=list)  # what every user of the project gets
    _extras_taken: set[str] = field(default_factory=set)

    def add_project(self, extras: Iterable[str]) -> None:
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
                    self._add(_parse(line), extra)
            if not extra and not self.declared:
                self.declared = list(self.named)

    def add_lines(self, lines: Iterable[str], read: Callable[[str], str], file: str = "", depth: int = 0) -> None:
        """Adds lines in the format of requirements.txt. Indexes come from matrix.yaml, so options are passed over."""
        for raw in lines:
            line = re.sub(r"(^|\s)#.*|\s--(hash|config-settings|global-option)\b.*", "", raw).strip()
            option = _OPTION.fullmatch(line)
            if not option:
                self._add_line(line)
            elif option[1] in ("-e", "--editable"):
                self._add_line(option[2])
            elif option[1] in ("-r", "--requirement", "-c", "--constraint"):
                if depth > _MAX_NESTING:
                    raise Uninstallable(f"{file} includes itself.")
                path = posixpath.normpath(posixpath.join(posixpath.dirname(file), option[2].strip("'\"")))
                target = Needs(self.markers) if option[1] in ("-c", "--constraint") else self
                target.add_lines(re.sub(r"\\\r?\n", "", read(path)).splitlines(), read, path, depth + 1)
                if target is not self:
                    self.constraints += target.named + target.constraints

    def _add_line(self, line: str) -> None:
        if own := re.fullmatch(r"\./?(?:\[(.*)\])?", line):
            self.add_project(extra.strip() for extra in (own[1] or "").split(",") if extra.strip())
        elif re.match(r"[a-z+]+:", line):
            self.unnamed.append(line)
        elif path := re.fullmatch(r"([./][^\[]*|[\w.-]+/[^\[@]*|\S+\.whl)(\[.*\])?", line):
            root = "file://" if line.startswith("/") else f"{PROJECT_ROOT}/"
            self.unnamed.append(f"{root}{quote(posixpath.normpath(path[1]))}{path[2] or ''}")
        elif line:
            self._add(_parse(line))

    def _add(self, requirement: Requirement, extra: str = "") -> None:
        if requirement.marker and not requirement.marker.evaluate({**self.markers, "extra": extra}):
            return
        requirement.marker = None
        requirement.name = canonicalize_name(requirement.name)
        if self.metadata and requirement.name == canonicalize_name(self.metadata.name):
            self.add_project(requirement.extras)
        elif requirement not in self.named:
            self.named.append(requirement)

    @property
    def has_urls(self) -> bool:
        return bool(self.unnamed) or any(one.url for one in self.named)

    def bounds(self, name: str, *, declared_only: bool = False) -> SpecifierSet:
        requirements = self.declared if declared_only else self.named + self.constraints
        return SpecifierSet(",".join(str(other.specifier) for other in requirements if other.name == name))

    def lines_without_bounds_on(self, pinned: Collection[str]) -> tuple[list[str], list[str]]:
        """Requirements and constraints. A pin beats the project's bounds, but keeps the extras that it asks for."""

        def beaten(requirement: Requirement) -> bool:
            return requirement.name in pinned or unit_of(requirement.name) in pinned

        def bare(requirement: Requirement) -> str:
            return requirement.name + (f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else "")

        requirements = [bare(other) if beaten(other) else str(other) for other in self.named]
        return requirements + self.unnamed, [str(other) for other in self.constraints if not beaten(other)]


def _parse(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement as error:
        raise Uninstallable(f"'{line}' is not a valid requirement: {str(error).splitlines()[0]}") from None
