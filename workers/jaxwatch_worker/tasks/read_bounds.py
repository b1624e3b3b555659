"""Reads the bounds that a project declares, and the files in which they may be written."""

import re
from contextlib import suppress

from jaxwatch_core.protocol.results import Declarations
from jaxwatch_core.protocol.tasks import DeclarationsTask
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_worker.builds.project_files import PACKAGING_FILES
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext

_REQUIREMENTS = ("requirements*.txt", "requirements*.in", "requirements/*.txt", "requirements/*.in")
_LARGEST_FILE = 200_000
_MOST_FILES = 30


def declarations(context: AttemptContext, task: DeclarationsTask) -> Declarations:
    installer = installer_for(context, task.recipe, task.revision)
    resolver = CellResolver(installer, task.recipe, task.revision, task.wanted)
    needs = resolver.files.requirements_for(task.recipe, resolver.metadata(), installer.interpreter.markers)
    root = installer.root
    named = [
        found[1] for line in task.recipe.requirements if (found := re.match(r"(?:-r|--requirement)[\s=]*(.+)", line))
    ]
    # The shortest name first: requirements.txt before requirements-test.txt.
    others = sorted((path for glob in _REQUIREMENTS for path in root.glob(glob)), key=lambda one: (len(str(one)), one))
    files = {}
    for path in [*(root / name for name in (*PACKAGING_FILES, *named * (not resolver.files.is_package))), *others][
        :_MOST_FILES
    ]:
        with suppress(OSError, ValueError):
            if path.resolve().is_relative_to(root.resolve()) and path.stat().st_size <= _LARGEST_FILE:
                files[path.relative_to(root).as_posix()] = redact(path.read_bytes().decode(), context.log.secrets)
    bounds = {one.name: str(needs.bounds(one.name, declared_only=True)) for one in needs.declared if not one.url}
    suite_bounds = {
        requirement.name: str(needs.bounds(requirement.name)) for requirement in (*needs.named, *needs.constraints)
    }
    if not resolver.files.is_package:
        # It has no users to install it any other way, so a constraints file bounds it as much as a requirement does.
        bounds = {name: suite_bounds[name] for name in bounds}
    return Declarations(bounds=bounds, suite_bounds=suite_bounds, files=files)
