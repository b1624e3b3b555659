"""Reads what a project's files say that its tests need, without running any of its code."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from jaxwatch_core.model.requirements import PROJECT_ROOT, Metadata, Uninstallable, UnnamedRequirement
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.resolve.needs import lists
from jaxwatch_core.resolve.needs.choose import Proposal, propose, usage_of
from jaxwatch_core.resolve.needs.collection import PytestCommand
from jaxwatch_core.resolve.needs.lists import BASE_FILE, REQUIREMENT_FILES, DeclaredList
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.source.tree import pytest_settings, source_tree


def propose_needs(
    files: ProjectFiles, metadata: Metadata | None, arguments: str = "", workdir: str = ".", is_published: bool = False
) -> Proposal:
    """Returns what the tests need that pytest collects with these arguments, when it starts in `workdir`."""
    reader = RequirementsReader(files.root, trusted=files.trusted)
    declared = [_with_files_read(listed, reader, metadata) for listed in _declared_lists(files, metadata)]
    base = None
    if not lists.lines_by_extra(metadata)[""] and not is_published:
        base = next((listed for listed in declared if listed.name == BASE_FILE), None)
    command = PytestCommand(arguments, pytest_settings(files.root / workdir, files.root), os.path.normpath(workdir))
    usage = usage_of(source_tree(files.root), command, metadata)
    return propose(metadata, base, declared, usage, takes_urls=not is_published)


def _declared_lists(files: ProjectFiles, metadata: Metadata | None) -> Iterator[DeclaredList]:
    def text_of(name: str) -> str:
        with suppress(Uninstallable):
            return files.read(name)
        return ""

    yield from lists.extras_of(metadata)
    yield from lists.groups_of(files.pyproject)
    found = {
        path.relative_to(files.root).as_posix() for pattern in REQUIREMENT_FILES for path in files.root.glob(pattern)
    }
    for path in sorted(found):
        line = f'-r "{path}"' if " " in path else f"-r {path}"
        yield DeclaredList(path, path, (line,), SuiteNeeds(requirements=(line,)))
    yield from lists.lists_of_tools(files.pyproject)
    yield lists.tests_require_of(text_of("setup.py"))
    yield from lists.lists_of_ini_files(text_of("setup.cfg"), text_of("tox.ini"))


def _with_files_read(declared: DeclaredList, reader: RequirementsReader, metadata: Metadata | None) -> DeclaredList:
    """Returns a list with each `-r FILE` replaced by the file's requirements. A file that cannot be read has none."""
    lines: list[str] = []
    for line in declared.lines:
        lines += _lines_of_file(line, reader, metadata) if line.startswith("-r") else [line]
    return replace(declared, lines=tuple(map(without_credentials, lines)))


def _lines_of_file(option: str, reader: RequirementsReader, metadata: Metadata | None) -> Sequence[str]:
    try:
        requirements = reader.read([option]).requirements
    except Uninstallable:
        return ()
    lines = []
    for requirement in requirements:
        if not isinstance(requirement, UnnamedRequirement):
            lines.append(str(requirement))
            continue
        location = metadata.name if metadata and requirement.url == PROJECT_ROOT else requirement.url
        extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
        lines.append(location + extras + (f" ; {requirement.marker}" if requirement.marker else ""))
    return lines
