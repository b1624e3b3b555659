"""Reads which distributions a suite imports, so that only those of an environment file need be installed."""

import os
from pathlib import Path

from jaxwatch_core.model.config_files import words_of
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.requirements import Metadata
from jaxwatch_core.resolve.needs.choose import Usage, usage_of
from jaxwatch_core.resolve.needs.collection import PytestCommand
from jaxwatch_core.resolve.needs.imports import SourceTree
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_worker.source.tree import pytest_settings, source_tree


def usage_of_suite(root: Path, recipe: Recipe, metadata: Metadata | None) -> Usage:
    """Returns what a suite's tests or scripts import, directly or through the project's other files."""
    tree, workdir = source_tree(root), os.path.normpath(recipe.workdir)
    if recipe.script is None or recipe.script.needs_pytest:
        command = PytestCommand(recipe.run or recipe.pytest, pytest_settings(root / workdir, root), workdir)
        return usage_of(tree, command, metadata)

    def read(path: str) -> bytes:
        content = (root / path).read_bytes()
        if not path.endswith(".ipynb"):
            return content
        return "\n".join(cell.python for cell in read_notebook(path, content).cells).encode()

    named = {os.path.normpath(Path(workdir, word)) for word in words_of(recipe.run)}
    scripts = [path for path in named & tree.paths if path.endswith((".py", ".ipynb"))]
    reach = SourceTree(tree.paths, read).reach(scripts)
    return Usage(set(map(distribution_for, reach.required)), set(map(distribution_for, reach.optional)), set())
