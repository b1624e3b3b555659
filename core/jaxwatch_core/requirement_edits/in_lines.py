"""Finds the lists that have one requirement on each line: requirements files, and the values of setup.cfg."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from jaxwatch_core.requirement_edits.written import INDENT, File, Role, Span, TextEdit, WrittenList, entries_at

# What a line holds before its comment, its options and the backslash that continues it.
_CONTENT = re.compile(
    r"(?<![^\s\ufeff])#[^\r\n]*|(?P<content>[^\s\ufeff](?:(?![ \t]+(?:#|--hash)|\\\r?$)[^\r\n])*)", re.M
)
_INCLUDE = re.compile(r"""(?:-(?P<short>[rc])|--(?P<long>requirement|constraint))[\s=]*["']?(?P<path>[^"']+)""")
_SECTION = re.compile(r"(?m)^\ufeff?\[(?P<name>[^\]\n]+)\].*(?P<body>(?:\n(?!\[).*)*)")
_OPTION = re.compile(r"(?m)^(?P<key>[\w.-]+)[ \t]*[=:](?P<value>.*(?:(?:\n(?:[#;].*|\r?))*\n[ \t].*)*)")


def included_by(line: str, beside: str = "") -> tuple[Role, str] | None:
    """Returns the file that a line such as `-r base.txt` names, from the project's root, and what it is for."""
    match = _INCLUDE.match(line.strip())
    if not match:
        return None
    role = Role.FILE if (match["short"] or match["long"]).startswith("r") else Role.CONSTRAINTS
    return role, posixpath.normpath(posixpath.join(posixpath.dirname(beside), match["path"].strip()))


def list_in_requirements_file(file: File, role: Role, name: str) -> WrittenList:
    """Returns the requirements of a file in pip's format."""
    lines = _contents(file, (0, len(file.text)))
    included = [found for start, end in lines if (found := included_by(file.text[start:end], file.path))]

    def add(requirement: str) -> list[TextEdit]:
        if written := file.text.rstrip("\ufeff \t\r\n"):
            return [file.line_after(len(written), requirement)]
        return [file.insert(len(file.text), requirement + file.newline)]

    return replace(
        list_of_lines(file, (0, len(file.text)), role, name),
        add=add,
        files=[path for kind, path in included if kind is Role.FILE],
        constraints=[path for kind, path in included if kind is Role.CONSTRAINTS],
        is_hashed=any(file.text.startswith(("--hash", "--require-hashes"), start) for start, _ in lines),
    )


def list_of_lines(file: File, span: Span, role: Role, name: str) -> WrittenList:
    """Returns the list with one requirement on each line of a span."""
    lines = _contents(file, span)

    def add(requirement: str) -> list[TextEdit]:
        start, end = lines[-1] if lines else (span[0], span[0])
        margin = file.before(start)
        line = (INDENT if margin.strip() else margin) + requirement
        # A string in setup.py may end on the line of its last requirement.
        return [file.line_after(end, line) if "\n" in file.text[end : span[1]] else _at_end(file, span, line)]

    return WrittenList(role, name, [entry for line in lines for entry in entries_at(file, line)], add)


def _at_end(file: File, span: Span, line: str) -> TextEdit:
    return file.insert(len(file.text[: span[1]].removesuffix("\r")), file.newline + line)


def _contents(file: File, span: Span) -> list[Span]:
    start, end = span
    matches = _CONTENT.finditer(file.text[start:end])
    return [(start + match.start(), start + match.end()) for match in matches if match["content"]]


def lists_in_setup_cfg(file: File) -> Iterator[WrittenList]:
    """Yields `install_requires` and each extra."""
    for section in _SECTION.finditer(file.text):
        options = {option["key"]: option for option in _OPTION.finditer(file.text, *section.span("body"))}
        if section["name"] == "options.extras_require":
            yield from (_option_list(file, option, Role.EXTRA) for option in options.values())
        elif section["name"] == "options" and "install_requires" in options:
            yield _option_list(file, options["install_requires"], Role.RUNTIME)


def new_list_in_setup_cfg(file: File) -> Iterator[WrittenList]:
    """Yields an empty list whose first addition creates `install_requires`, if the file has `[options]`."""
    section = next((found for found in _SECTION.finditer(file.text) if found["name"] == "options"), None)
    if section:
        start, key = section.start("name"), f"install_requires ={file.newline}{INDENT}"
        yield WrittenList(Role.RUNTIME, "install_requires", add=lambda line: [file.line_after(start, key + line)])


def _option_list(file: File, option: re.Match[str], role: Role) -> WrittenList:
    name, value = option["key"], option["value"].strip()
    if value.startswith("file:"):
        return WrittenList(role, name, files=[path.strip() for path in value.removeprefix("file:").split(",")])
    if "\n" in value or ";" not in value:
        return list_of_lines(file, option.span("value"), role, name)
    # On a single line, setuptools splits the value at each semicolon.
    parts = [part.span() for part in re.compile(r"[^;\r]+").finditer(file.text, *option.span("value"))]
    entries = [entry for part in parts for entry in entries_at(file, part)]
    return WrittenList(role, name, entries, lambda requirement: [file.insert(parts[-1][1], f"; {requirement}")])
