"""Finds the versions that cells' choices stand for, without installing them, for `jaxwatch plan`.

It asks the resolver that a run asks, about the same source on the same Python, so the two agree for as long as the
index stays as it is. A choice that cannot be resolved that way gets a reason, and never a guess.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.choices import DECLARED, GIT
from jaxwatch_core.model.recipe import Accelerator, Cell, Recipe, Revision
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.redaction.credentials import Credentials, redact
from jaxwatch_core.regressions.cell_result import resolve_request_for
from jaxwatch_core.resolve.resolver import ChosenVersions
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

MOST_SECONDS = 30
_SIDE_BY_SIDE = 8  # most of the time goes on waiting for the index
_TOO_SLOW = f"Resolving them took more than {MOST_SECONDS} seconds."
Preview = ChosenVersions | str  # the versions, or why they are not known


@dataclass
class VersionPreview:
    """Resolves the choices of one plan's cells on this machine, within `MOST_SECONDS`."""

    machine: Machine
    credentials: Credentials
    now: datetime
    _stop: threading.Event = field(default_factory=threading.Event)
    _revisions: dict[str, Revision | JaxwatchError] = field(default_factory=dict)  # by project
    _fetching: threading.Lock = field(default_factory=threading.Lock)

    def of(self, cells: Sequence[Cell]) -> list[Preview]:
        """Returns the preview of each cell."""
        cell_by_question = {_question(cell): cell for cell in cells}
        timer = threading.Timer(MOST_SECONDS, self._stop.set)
        timer.start()
        with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
            try:
                answers = dict(zip(cell_by_question, pool.map(self._resolve, cell_by_question.values()), strict=True))
            finally:
                self._stop.set()  # so that Ctrl-C does not wait for the other cells
                timer.cancel()
        return [_for_accelerator(cell, answers[_question(cell)]) for cell in cells]

    @contextmanager
    def _context(self) -> Iterator[AttemptContext]:
        log = AttemptLog(self.credentials.secrets)
        with (
            attempt_folder() as folder,
            closing(AttemptContext(folder, self.machine, log, self.credentials, self._stop)) as context,
        ):
            yield context

    def _resolve(self, cell: Cell) -> Preview:
        if cell.recipe.image:
            return "They depend on what the image holds."
        if any(choice.startswith(GIT) for choice in cell.choices.values()):
            return "They depend on a commit that has to be built first."
        if self._stop.is_set():
            return _TOO_SLOW
        recipe, request = _for_resolving(cell.recipe), resolve_request_for(cell, self.now)
        with self._context() as context:
            try:
                revision = self._revision(recipe)
                return CellResolver(
                    installer_for(context, recipe, revision), recipe, revision, request
                ).chosen_versions()
            except Stopped:
                return _TOO_SLOW
            except Uninstallable as error:
                return redact(f"It cannot be installed. {error}", context.log.secrets)
            except (JaxwatchError, OSError) as error:
                return redact(str(error), context.log.secrets)

    def _revision(self, recipe: Recipe) -> Revision:
        """Fetches a project's source once, however many cells ask for it."""
        with self._fetching:
            if recipe.project not in self._revisions:
                with self._context() as context:
                    try:
                        self._revisions[recipe.project] = fetch_revision(context, recipe.source, recipe.indexes)
                    except JaxwatchError as error:
                        self._revisions[recipe.project] = error
        fetched = self._revisions[recipe.project]
        if isinstance(fetched, JaxwatchError):
            raise fetched
        return fetched


def _for_resolving(recipe: Recipe) -> Recipe:
    """Returns the recipe without what cannot change its choices, so that cells that differ only there share the work.

    A run too resolves the choices on the CPU first, and only then adds an accelerator's packages.
    """
    variables = recipe.env if recipe.requirements else {}  # a requirements file may name them
    return recipe.but(suite="", accelerator=Accelerator(), cuda=None, env=variables)


def _question(cell: Cell) -> str:
    """Returns a digest that is equal for cells whose choices must resolve alike."""
    return digest(_for_resolving(cell.recipe), cell.choices, cell.as_of)


def _for_accelerator(cell: Cell, on_cpu: Preview) -> Preview:
    """Drops the versions that an accelerator's packages could still change: those of `declared`, but for jax's."""
    if isinstance(on_cpu, str) or cell.recipe.accelerator.kind == "cpu":
        return on_cpu
    settled = {
        name: version for name, version in on_cpu.versions.items() if name == "jax" or cell.choices[name] != DECLARED
    }
    return ChosenVersions(settled, on_cpu.held_back)
