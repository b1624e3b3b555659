"""Reads the bounds that a project declares, and the files in which they may be written."""

import re
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.config_files import PACKAGING_FILES
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.protocol.results import Declarations, DeclarationsResult
from jaxwatch_core.protocol.tasks import DeclarationsTask
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext

_REQUIREMENTS = ("requirements*.txt", "requirements*.in", "requirements/*.txt", "requirements/*.in")
_LARGEST_FILE = 200_000
_MOST_FILES = 30


def _likely_files(root: Path, recipe: Recipe, is_package: bool) -> list[Path]:
    """Returns the files in which a project may write its bounds, likeliest first. Some may not exist."""
    paths = [root / name for name in PACKAGING_FILES]
    if not is_package:
        for line in recipe.requirements:
            if included := re.match(r"(?:-r|--requirement)[\s=]*(.+)", line):
                paths.append(root / included[1])
    found = (path for pattern in _REQUIREMENTS for path in root.glob(pattern))
    # The shortest name first: requirements.txt before requirements-test.txt.
    paths += sorted(found, key=lambda path: (len(str(path)), path))
    return paths[:_MOST_FILES]


def _read_files(context: AttemptContext, root: Path, paths: list[Path]) -> dict[str, str]:
    """Returns the text of each file that is readable, small and inside the project, without any secret."""
    files = {}
    for path in paths:
        with suppress(OSError, ValueError):
            if path.resolve().is_relative_to(root.resolve()) and path.stat().st_size <= _LARGEST_FILE:
                files[path.relative_to(root).as_posix()] = redact(path.read_bytes().decode(), context.log.secrets)
    return files


def read_declarations(context: AttemptContext, task: DeclarationsTask) -> DeclarationsResult:
    """Checks out the project, and reads its bounds as the resolver sees them."""
    installer = installer_for(context, task.recipe, task.revision)
    resolver = CellResolver(installer, task.recipe, task.revision, task.wanted)
    requirements = resolver.files.requirements_for(task.recipe, resolver.metadata(), installer.interpreter.markers)
    is_package = resolver.files.is_package
    files = _read_files(context, installer.root, _likely_files(installer.root, task.recipe, is_package))
    installed = (requirement.name for requirement in (*requirements.named, *requirements.constraints))
    suite_bounds = {name: str(requirements.bounds(name)) for name in installed}
    declared = [requirement.name for requirement in requirements.declared if not requirement.url]
    if is_package:
        bounds = {name: str(requirements.bounds(name, declared_only=True)) for name in declared}
    else:
        # No user installs it any other way, so a constraints file bounds it as much as a requirement does.
        bounds = {name: suite_bounds[name] for name in declared}
    return DeclarationsResult(declarations=Declarations(bounds=bounds, suite_bounds=suite_bounds, files=files))
