"""Writes a remedy's requirement into a copy of a project. It runs none of the project's code."""

from functools import cache

from jaxwatch_core.protocol.results import RequireResult
from jaxwatch_core.protocol.tasks import RequireTask
from jaxwatch_core.requirement_edits.project_lists import ProjectLists
from jaxwatch_core.requirement_edits.require import require
from jaxwatch_worker.source.checkout import check_out_project
from jaxwatch_worker.source.patching import patch_with, read_texts
from jaxwatch_worker.source.tree import project_paths
from jaxwatch_worker.workspace.context import AttemptContext


def write_requirement(context: AttemptContext, task: RequireTask) -> RequireResult:
    """Returns the revision's patch with the requirement added to it, and where that now stands."""
    root = check_out_project(context, task.recipe.source, task.recipe.indexes, task.revision)
    project = ProjectLists(dict.fromkeys(project_paths(root)), cache(lambda path: read_texts(root, [path])[path] or ""))
    required = require(project, task.recipe, task.requirement, task.admitting, task.needed_by)
    return RequireResult(patch=patch_with(root, task.revision.patch, required.texts), places=required.places)
