"""Reads the lists of requirements that a project declares beside its dependencies, in each tool's own format."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from jaxwatch_core.model.config_files import parse_ini, table_in
from jaxwatch_core.model.python_code import literal_argument, parse
from jaxwatch_core.model.requirements import Metadata, as_requirement
from jaxwatch_core.model.specifiers import from_poetry
from jaxwatch_core.model.suite_needs import SuiteNeeds

BASE_FILE = "requirements.txt"
REQUIREMENT_FILES = ("*requirements*.txt", "requirements/*.txt", "test*/*requirements*.txt")
_EXTRA_CLAUSE = re.compile(r'(?: and )?\bextra == "([^"]+)"(?: and )?')


@dataclass(frozen=True)
class DeclaredList:
    """One list, such as an extra or a requirements file."""

    name: str  # by which it is told to be for tests
    origin: str  # for people: "the extra `test`"
    lines: tuple[str, ...]
    key: SuiteNeeds | None = None  # how a matrix asks for the whole list, if it can


def lines_by_extra(metadata: Metadata | None) -> dict[str, list[str]]:
    """Returns the requirements of each extra, without the marker that names it. The dependencies are under ""."""
    by_extra: dict[str, list[str]] = {"": []}
    for requirement in filter(None, map(as_requirement, metadata.requires if metadata else ())):
        marker = str(requirement.marker or "")
        requirement.marker = None
        extras = _EXTRA_CLAUSE.findall(marker)
        condition = _EXTRA_CLAUSE.sub("", marker) if len(extras) < 2 else ""
        for extra in extras or [""]:
            line = f"{requirement} ; {condition}" if condition else str(requirement)
            by_extra.setdefault(canonicalize_name(extra), []).append(line)
    return by_extra


def extras_of(metadata: Metadata | None) -> list[DeclaredList]:
    """Returns a list for each of the project's extras."""
    by_extra = lines_by_extra(metadata)
    return [
        DeclaredList(
            extra,
            f"the extra `{extra}`",
            tuple(by_extra.get(canonicalize_name(extra), ())),
            SuiteNeeds(extras=(extra,)),
        )
        for extra in (metadata.extras if metadata else ())
    ]


def groups_of(pyproject: Mapping[str, Any]) -> Iterator[DeclaredList]:
    """Yields a list for each dependency group that can be resolved."""
    groups = table_in(pyproject, "dependency-groups")
    for name in groups:
        with suppress(ExceptionGroup, LookupError, TypeError, ValueError):
            lines = resolve_dependency_groups(groups, name)
            yield DeclaredList(name, f"the group `{name}`", tuple(lines), SuiteNeeds(groups=(name,)))


def lists_of_tools(pyproject: Mapping[str, Any]) -> Iterator[DeclaredList]:
    """Yields the development dependencies that Poetry, PDM, Hatch, uv, Rye and tox keep in pyproject.toml."""
    tool = table_in(pyproject, "tool")
    poetry = {name: table_in(group, "dependencies") for name, group in table_in(tool, "poetry", "group").items()}
    poetry["dev"] = {**table_in(tool, "poetry", "dev-dependencies"), **poetry.get("dev", {})}
    for name, table in poetry.items():
        yield _listed(name, f"Poetry's group `{name}`", [_from_poetry(*item) for item in table.items()])
    for name, lines in table_in(tool, "pdm", "dev-dependencies").items():
        yield _listed(name, f"PDM's group `{name}`", lines)
    for name, environment in table_in(tool, "hatch", "envs").items():
        lines = [line for key in ("dependencies", "extra-dependencies") for line in table_in(environment).get(key, ())]
        yield _listed("dev" if name == "default" else name, f"Hatch's environment `{name}`", lines)
    for name in ("uv", "rye"):
        yield _listed("dev", f"{name}'s `dev-dependencies`", table_in(tool, name).get("dev-dependencies"))
    yield _listed("test", "tox's `deps`", table_in(tool, "tox", "env_run_base").get("deps"))


def _from_poetry(name: str, constraint: Any) -> str:
    """Writes one of Poetry's dependencies as a requirement. A constraint that has no plain equivalent is dropped."""
    details = constraint if isinstance(constraint, dict) else {"version": constraint}
    if details.keys() & {"path", "git", "url"}:
        return ""
    named = name + (f"[{','.join(map(str, details['extras']))}]" if details.get("extras") else "")
    bound = from_poetry(str(details.get("version", "")))
    return named + bound if as_requirement(named + bound) else named


def lists_of_ini_files(setup_cfg: str, tox_ini: str) -> Iterator[DeclaredList]:
    """Yields `tests_require` of setup.cfg, and the `deps` of tox's default environment."""
    yield _listed("test", "`tests_require`", _ini_lines(setup_cfg, "options", "tests_require"))
    deps = _ini_lines(tox_ini, "testenv", "deps") or _ini_lines(setup_cfg, "testenv", "deps")
    # A line such as `py38: mock` is for other environments, and is no requirement.
    yield _listed("test", "tox's `deps`", [line.replace("{toxinidir}/", "") for line in deps])


def _ini_lines(text: str, section: str, key: str) -> list[str]:
    value = parse_ini(text, inline_comments=True).get(section, key, fallback="")
    return [line.strip() for line in value.splitlines()]


def tests_require_of(setup_py: str) -> DeclaredList:
    """Returns the `tests_require` of a setup.py, if that is written out there or in a variable."""
    lines = None
    with suppress(SyntaxError):
        lines = literal_argument(parse(setup_py), "tests_require")
    return _listed("test", "`tests_require`", lines)


def _listed(name: str, origin: str, lines: Any) -> DeclaredList:
    """Returns a list of those of a tool's values that are requirements, or that name a file of them."""
    texts = [line for line in lines if isinstance(line, str)] if isinstance(lines, list | tuple) else []
    return DeclaredList(name, origin, tuple(line for line in texts if as_requirement(line) or line.startswith("-r")))
