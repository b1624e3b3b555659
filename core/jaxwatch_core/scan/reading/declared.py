"""Reads the requirements in `setup.py`, `setup.cfg` and Poetry's table, without running anything."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from jaxwatch_core.model.config_files import parse_ini
from jaxwatch_core.model.python_code import literal_argument


class Declared(NamedTuple):
    """What one file says that a project requires."""

    requires: list[str] | None = None  # None: it does not say, or only code could tell
    optional: Iterable[str] = ()


def valid_requirements(lines: Iterable[object]) -> list[Requirement]:
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):
            requirements.append(Requirement(str(line).partition(" #")[0].strip()))
    return requirements


def in_metadata(requires_dist: Iterable[str]) -> Declared:
    """Splits a distribution's `Requires-Dist` lines into those of its extras and the rest."""
    requires: list[str] = []
    optional: list[str] = []
    for requirement in valid_requirements(requires_dist):
        is_optional = re.search(r"\bextra\b", str(requirement.marker))
        (optional if is_optional else requires).append(str(requirement))
    return Declared(requires, optional)


def in_setup_cfg(text: str) -> Declared:
    """Reads `install_requires`, unless it names a file, and the extras."""
    parser = parse_ini(text)
    listed = parser.get("options", "install_requires", fallback=None)
    extras = parser["options.extras_require"].values() if parser.has_section("options.extras_require") else ()
    optional = [line for lines in extras for line in lines.splitlines()]
    return Declared(None if listed is None or listed.startswith("file:") else listed.splitlines(), optional)


def in_setup_py(tree: ast.Module) -> Declared:
    """Reads `install_requires` if it is a plain list, or a variable that holds one.

    Every string in any other list counts as an optional requirement, since `extras_require` is often computed.
    """
    required = literal_argument(tree, "install_requires")
    is_listed = required and isinstance(required, list | tuple | set)  # an empty list may be filled later
    listed = (item for node in ast.walk(tree) if isinstance(node, ast.List | ast.Tuple) for item in node.elts)
    optional = [str(item.value) for item in listed if isinstance(item, ast.Constant)]
    return Declared(list(required) if is_listed else None, optional)


def in_pyproject(pyproject: Mapping[str, Any]) -> Declared:
    """Reads the `project` table, the dependency groups, and the tables of Poetry and uv."""
    project, tools = pyproject.get("project", {}), pyproject.get("tool", {})
    poetry = tools.get("poetry", {})
    lists = [*project.get("optional-dependencies", {}).values(), *pyproject.get("dependency-groups", {}).values()]
    optional = [line for lines in lists for line in lines] + tools.get("uv", {}).get("dev-dependencies", [])
    for group in poetry.get("group", {}).values():
        optional += group.get("dependencies", {})
    optional += [*poetry.get("dev-dependencies", {}), *poetry.get("dependencies", {})]
    if project and "dependencies" not in project.get("dynamic", ()):
        return Declared(project.get("dependencies", []), optional)
    of_poetry = [_from_poetry(name, rule) for name, rule in poetry.get("dependencies", {}).items() if name != "python"]
    return Declared(list(filter(None, of_poetry)) or None, optional)


def _from_poetry(name: str, rule: object) -> str | None:
    """Returns a requirement with the floor of a rule such as `^0.4.30`, or None for an optional one."""
    if isinstance(rule, dict):
        return None if rule.get("optional") else _from_poetry(name, rule.get("version", ""))
    floor = re.match(r"\s*(?:\^|~=?|>=|==)?\s*(\d+(?:\.\d+)*)", rule) if isinstance(rule, str) else None
    return f"{name}>={floor[1]}" if floor else name
