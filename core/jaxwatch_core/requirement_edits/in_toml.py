"""Finds the lists of requirements in pyproject.toml, Poetry's among them, and in a script's PEP 723 block."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from jaxwatch_core.model.specifiers import from_poetry
from jaxwatch_core.requirement_edits.toml_spans import TomlValue, read_toml
from jaxwatch_core.requirement_edits.written import (
    Entry,
    File,
    Role,
    TextEdit,
    WrittenList,
    append_item,
    entries_at,
    quoted,
)
from jaxwatch_core.scripts.requirements import INLINE_BLOCK


def lists_in_pyproject(file: File) -> Iterator[WrittenList]:
    """Yields each list, and those that a build takes its dependencies from first."""
    top = read_toml(file.text)
    project, tools = top.at("project"), top.at("tool")
    poetry = tools.at("poetry")
    is_left_to_poetry = "dependencies" in poetry.keys and "dependencies" not in project.keys
    if project.keys and "dependencies" not in project.at("dynamic").strings and not is_left_to_poetry:
        yield _array_in(file, project, "dependencies", Role.RUNTIME)
    yield from _dynamic_lists(tools)
    if "dependencies" in poetry.keys:
        yield from _poetry_dependencies(file, poetry)
    for role, table in (
        (Role.EXTRA, project.at("optional-dependencies")),
        (Role.GROUP, top.at("dependency-groups")),
        (Role.GROUP, tools.at("pdm", "dev-dependencies")),
    ):
        yield from (_array_in(file, table, name, role) for name in table.keys)
    for name, group in poetry.at("group").keys.items():
        yield _poetry_table(file, group.at("dependencies"), Role.GROUP, name)
    if "dev-dependencies" in poetry.keys:
        yield _poetry_table(file, poetry.at("dev-dependencies"), Role.GROUP, "dev")
    if "dev-dependencies" in tools.at("uv").keys:
        yield replace(_array_in(file, tools.at("uv"), "dev-dependencies", Role.GROUP), name="dev")
    for key in tools.at("uv").keys.keys() & {"constraint-dependencies", "override-dependencies"}:
        yield _array_in(file, tools.at("uv"), key, Role.CONSTRAINTS)


def lists_in_script(file: File) -> Iterator[WrittenList]:
    """Yields the dependencies of a script's PEP 723 block, if it has one."""
    block = INLINE_BLOCK.search(file.text.replace("\ufeff", "\n"))
    if block:
        # Spaces stand for all that is not TOML, so that a position in the TOML is the same in the script.
        top = read_toml(" " * block.start(1) + re.sub("(?m)^#", " ", block[1]))
        top.span = (block.start(), block.start())
        yield _array_in(file, top, "dependencies", Role.RUNTIME, margin="# ")


def _array_in(file: File, table: TomlValue, key: str, role: Role, margin: str = "") -> WrittenList:
    """Returns the list at a key, which an addition creates if it must."""
    array = table.at(key)
    strings = [item for item in array.items or () if item.string is not None]

    def add(requirement: str) -> list[TextEdit]:
        model = strings[-1] if strings else table.last_pair or table
        item = quoted(requirement, like=file.text[model.span[0] : model.span[1]])
        if array.items is None:
            return _add_pair(file, table, f"{key} = [{item}]", margin)
        return append_item(file, array.span, [item.span for item in array.items], item)

    entries = [entry for item in strings for entry in entries_at(file, item.inside_quotes, item.string)]
    return WrittenList(role, key, entries, add if array.items is not None or table.has_header else None)


def _add_pair(file: File, table: TomlValue, pair: str, margin: str = "") -> list[TextEdit]:
    last = table.last_pair
    return [file.line_after((last or table).span[1], (file.before(last.key_start) if last else margin) + pair)]


def _dynamic_lists(tools: TomlValue) -> Iterator[WrittenList]:
    """Yields the lists that setuptools, or Hatch's hook for requirements files, reads from other files."""
    setuptools, hatch = tools.at("setuptools", "dynamic"), tools.at("hatch", "metadata", "hooks", "requirements_txt")
    if files := setuptools.at("dependencies", "file").strings or hatch.at("files").strings:
        yield WrittenList(Role.RUNTIME, "dependencies", files=files)
    for name, extra in setuptools.at("optional-dependencies").keys.items():
        yield WrittenList(Role.EXTRA, name, files=extra.at("file").strings)
    for name, extra in hatch.at("optional-dependencies").keys.items():
        yield WrittenList(Role.EXTRA, name, files=extra.strings)


def _poetry_dependencies(file: File, poetry: TomlValue) -> Iterator[WrittenList]:
    """Yields what every user gets from Poetry's main table, and then what each extra takes from it."""
    table = poetry.at("dependencies")
    listed = _poetry_table(file, table, Role.RUNTIME, "dependencies")
    flags = {canonicalize_name(name): rule.at("optional").span for name, rule in table.keys.items()}
    optional = {name for name, (start, end) in flags.items() if file.text[start:end] == "true"}
    yield replace(listed, entries=[entry for entry in listed.entries if entry.package not in optional])
    for extra, names in poetry.at("extras").keys.items():
        of_extra = optional & set(map(canonicalize_name, names.strings))
        yield WrittenList(Role.EXTRA, extra, [entry for entry in listed.entries if entry.package in of_extra])


def _poetry_table(file: File, table: TomlValue, role: Role, name: str) -> WrittenList:
    def add(text: str) -> list[TextEdit]:
        requirement, model = Requirement(text), table.last_pair or table
        like = file.text[model.span[0] : model.span[1]]
        rule = quoted(str(requirement.specifier) or "*", like)
        if requirement.extras:
            extras = ", ".join(quoted(extra, like) for extra in sorted(requirement.extras))
            rule = f"{{ version = {rule}, extras = [{extras}] }}"
        key = quoted(requirement.name, like) if "." in requirement.name else requirement.name
        return _add_pair(file, table, f"{key} = {rule}")

    rules = [(package, rule) for package, value in table.keys.items() for rule in value.items or [value]]
    entries = [_poetry_entry(file, package, rule) for package, rule in rules if package != "python"]
    return WrittenList(role, name, entries, add if table.has_header else None)


def _poetry_entry(file: File, package: str, rule: TomlValue) -> Entry:
    """Returns the entry for a rule such as `"^0.4"` or `{ version = "^0.4", python = "<3.11" }`."""
    version = rule.keys.get("version", rule)
    is_editable = version.string is not None and _specifier(version.string) is not None
    pythons = _specifier(rule.at("python").string or "") or ()
    markers = [f'python_full_version {clause.operator} "{clause.version}"' for clause in pythons]
    markers += [f'sys_platform == "{platform}"' for platform in rule.at("platform").strings]
    markers += [f"({marker})" for marker in rule.at("markers").strings]
    return Entry(
        file.path,
        file.line_at(version.span[0]),
        canonicalize_name(package),
        bounds=(version.string or "") if is_editable else "",
        span=version.inside_quotes if is_editable else None,
        marker=" and ".join(markers),
        is_poetry=True,
    )


def _specifier(constraint: str) -> SpecifierSet | None:
    """Returns one of Poetry's constraints as a specifier, or None if it has no equivalent, as with `||`."""
    try:
        return SpecifierSet(from_poetry(constraint))
    except InvalidSpecifier:
        return None
