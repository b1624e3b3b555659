"""Prepares the command that runs a notebook's cells, with `injected/run_notebook.py`.

A notebook with magics needs IPython. That is installed in a folder of its own, outside the lock, so a search can
neither blame it nor see it change the versions under test.
"""

import json
import os
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_worker.environment.create import Environment
from jaxwatch_worker.executors.base import INJECTED

# In case a cell starts pip in some way that reading it did not show.
_PIP_CHANGES_NOTHING = "PIP_DRY_RUN=1"


def notebook_command(environment: Environment, file: Path) -> str:
    """Returns the shell command that runs a notebook in an environment."""
    context, file = environment.installer.context, Path(os.path.normpath(file))
    notebook = read_notebook(file.name, file.read_bytes())
    lacks_ipython = notebook.needs_ipython and "ipython" not in environment.distributions
    settings = {
        "notebook": str(file),
        "cells": [asdict(cell) for cell in notebook.cells],
        "needs_ipython": notebook.needs_ipython,
        "ipython": str(context.share(_ipython_folder(environment))) if lacks_ipython else None,
        "modules": list(environment.modules_of(environment.distributions)),
    }
    folder = context.new_folder("notebook")
    (folder / "cells.json").write_text(json.dumps(settings), encoding="utf-8")
    runner = shutil.copy(INJECTED / "run_notebook.py", folder)
    return f"{_PIP_CHANGES_NOTHING} {shlex.join(['python', str(runner), str(folder / 'cells.json')])}"


def _ipython_folder(environment: Environment) -> Path:
    """Returns a folder with IPython and its dependencies for the attempt's Python, installed once per machine."""
    installer = environment.installer
    context = installer.context
    entry = context.cache_entry("ipython", digest(installer.interpreter, installer.indexes))
    with context.lock_entry(entry):
        if not entry.exists():
            context.start_phase("installing IPython")
            target = context.new_folder("ipython")
            try:
                installer.install(environment.python, "--target", target, "--compile-bytecode", "ipython")
            except Uninstallable as error:  # which says nothing about the lock
                raise JaxwatchError(f"The notebook's magics need IPython, which cannot be installed: {error}") from None
            partial = entry.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.move(target, partial)
            partial.rename(entry)
    return entry
