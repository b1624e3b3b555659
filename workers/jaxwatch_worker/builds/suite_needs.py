"""Works out what a project's tests need, from the project's files and without running any of its code."""

from pathlib import Path

from jaxwatch_core.model.requirements import Metadata
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.resolve.needs.choose import choose_needs
from jaxwatch_worker.builds.project_files import ProjectFiles


def work_out_needs(files: ProjectFiles, metadata: Metadata | None) -> SuiteNeeds:
    """Returns the extras, groups and requirements that install what the project's tests need."""
    return choose_needs(metadata, list(files.pyproject.get("dependency-groups", {})), _requirement_files(files.root))


def _requirement_files(root: Path) -> list[str]:
    patterns = ("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt")
    return sorted({path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern)})
