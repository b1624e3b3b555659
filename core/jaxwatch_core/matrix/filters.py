"""Applies a suite's `branches` and `paths` to a push or a pull request."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec

from jaxwatch_core.matrix.project_config import ProjectConfig


def suites_left_out(project: ProjectConfig, branch: str | None, changed: Collection[str] | None) -> dict[str, str]:
    """Returns each suite that a filter leaves out, with that filter's key. What is None filters nothing.

    `branch` is the one that was pushed to, or that a pull request is for. A tag has the empty name.
    """
    if changed and project.repository_file and project.repository_file.path in changed:
        changed = None  # any suite's definition may be new
    left_out = {}
    for name, suite in project.suites.items():
        if suite.branches and branch is not None and not _takes_branch(suite.branches, branch):
            left_out[name] = "branches"
        elif suite.paths and changed is not None:
            patterns = GitIgnoreSpec.from_lines(_from_everything(suite.paths))
            if not any(map(patterns.match_file, changed)):
                left_out[name] = "paths"
    return left_out


def _from_everything(patterns: Sequence[str]) -> list[str]:
    """Returns the patterns, after one for everything if they start by leaving something out."""
    return ["**", *patterns] if patterns[0].startswith("!") else list(patterns)


def _takes_branch(patterns: Sequence[str], branch: str) -> bool:
    """Whether the last pattern that matches a branch is one that takes it."""
    matching = [pattern for pattern in _from_everything(patterns) if fnmatchcase(branch, pattern.removeprefix("!"))]
    return bool(branch and matching) and not matching[-1].startswith("!")
