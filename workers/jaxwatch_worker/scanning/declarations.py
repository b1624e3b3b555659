"""Reads what a project requires from its files alone. Unlike a cell's install, it never runs a build backend."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement

from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.scan.reading import declared
from jaxwatch_core.scan.reading.declared import Declared
from jaxwatch_core.scan.reading.project import Unreadable
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.scanning.parsing import SourceParser
from jaxwatch_worker.source.published import WHEEL_METADATA

_MAIN_FILES = ("requirements.in", "requirements.txt", "requirements/requirements.txt", "requirements/base.txt")
_OTHER_FILES = (
    "*requirements*.txt",
    "*requirements*.in",
    "requirements/*.txt",
    "requirements/*.in",
    "*/*requirements*.txt",
)


def read_declared(parser: SourceParser, of_suites: Sequence[str]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Returns what every user of a project gets, or None if no file says, and all else that it names.

    The first comes from the likeliest file that has it. `of_suites` are the `requirements` in the matrix.
    """
    found = list(_declared_in_files(parser, of_suites))
    requires = next((each.requires for each in found if each.requires is not None), None)
    others = [line for each in found for line in (*(each.requires or ()), *each.optional)]
    optional = tuple(sorted({requirement.name for requirement in declared.valid_requirements(others)}))
    if requires is None:
        return None, optional
    return tuple(without_credentials(str(valid)) for valid in declared.valid_requirements(requires)), optional


def _declared_in_files(parser: SourceParser, of_suites: Sequence[str]) -> Iterator[Declared]:
    root = parser.root
    files = ProjectFiles(root, trusted=False)
    yield declared.in_pyproject(files.pyproject)
    for name in (WHEEL_METADATA, "PKG-INFO"):  # of a published release
        with suppress(Uninstallable):
            if requires_dist := parse_email(files.read(name))[0].get("requires_dist"):
                yield declared.in_metadata(requires_dist)
    with suppress(Uninstallable):
        yield declared.in_setup_cfg(files.read("setup.cfg"))
    with suppress(Unreadable):
        yield declared.in_setup_py(parser.parse("setup.py").tree)
    for name in _MAIN_FILES:
        yield Declared(_read(root, [f"-r {name}"]) if (root / name).is_file() else None)
    yield Declared(_read(root, of_suites))
    for path in sorted({path for pattern in _OTHER_FILES for path in root.glob(pattern)}):
        yield Declared(optional=_read(root, [f'-r "{path.relative_to(root)}"']) or ())


def _read(root: Path, lines: Sequence[str]) -> list[str] | None:
    """Returns the named requirements in some lines, following `-r` within the project. None if that gives none."""
    with suppress(Uninstallable):
        listed = RequirementsReader(root, trusted=False).read(lines)
        return [str(requirement) for requirement in listed.requirements if isinstance(requirement, Requirement)] or None
    return None
