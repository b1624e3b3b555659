"""Finds the versions that cells' choices stand for, without installing them, for `jaxwatch plan`.

It asks the resolver that a run asks, about the same source on the same Python, so the two agree for as long as the
index stays as it is. A choice that cannot be resolved that way gets a reason, and never a guess.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime

from jaxwatch_core.matrix.published import declared_repository, fit_to_release, python_for_release
from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT
from jaxwatch_core.model.recipe import Accelerator, Cell, Recipe, Revision
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.redaction.credentials import Credentials, redact
from jaxwatch_core.regressions.cell_result import resolve_request_for
from jaxwatch_core.resolve.resolver import ChosenVersions
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.environment.worked_out import may_add_requirements, resolve_cell
from jaxwatch_worker.executors.base import Stopped, Unavailable
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

MOST_SECONDS = 30
_SIDE_BY_SIDE = 8  # most of the time goes on waiting for the index
_TOO_SLOW = f"Resolving it took more than {MOST_SECONDS} seconds."


@dataclass(frozen=True)
class Preview:
    """What is known of one cell's versions."""

    chosen: ChosenVersions = field(default_factory=lambda: ChosenVersions({}, ()))
    unresolved: str = ""  # why some choices have no version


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
            return Preview(unresolved="It depends on what the image holds.")
        if any(choice.startswith(GIT) for choice in cell.choices.values()):
            return Preview(unresolved="It depends on a commit that has to be built first.")
        if self._stop.is_set():
            return Preview(unresolved=_TOO_SLOW)
        preview = Preview()
        with self._context() as context:
            try:
                for chosen in self._ever_more_versions(context, cell):
                    preview = Preview(chosen)
                return preview
            except Stopped:
                reason = _TOO_SLOW
            except Uninstallable as error:
                reason = f"It cannot be installed. {error}"
            except (JaxwatchError, OSError) as error:
                reason = str(error)
            return replace(preview, unresolved=redact(reason, context.log.secrets))

    def _ever_more_versions(self, context: AttemptContext, cell: Cell) -> Iterator[ChosenVersions]:
        """Yields a cell's versions. Beside a floor, those of `declared` are slow, and come in a second answer."""
        revision = self._revision(cell.recipe)
        cell = fit_to_release(cell, revision, may_date=False)
        recipe, request = _for_resolving(cell.recipe), resolve_request_for(cell, self.now)
        python = python_for_release(revision, recipe.python)
        if recipe.any_python and python != recipe.python:
            raise Unavailable(f"The release will be tested on Python {python}. Name that in `python`.")
        installer = installer_for(context, recipe, revision)
        if may_add_requirements(installer, recipe, request):  # which may move any choice, and takes whole locks to tell
            yield ChosenVersions.in_lock(resolve_cell(installer, recipe, revision, request))
            return
        has_declared = DECLARED in cell.choices.values()
        floors = [name for name, choice in cell.choices.items() if choice == FLOOR]
        if floors and has_declared:
            pins = CellResolver(installer, recipe, revision, request).chosen_versions(with_declared=False)
            yield pins
            # A floor resolves as its release does, whose lock is cached.
            request = request.but(choices=request.choices | {name: pins.versions[name] for name in floors})
        yield CellResolver(installer, recipe, revision, request).chosen_versions(has_declared)

    def _revision(self, recipe: Recipe) -> Revision:
        """Fetches a project's source once, however many cells ask for it."""
        with self._fetching:
            if recipe.project not in self._revisions:
                with self._context() as context:
                    upstream = declared_repository(recipe.source, recipe.upstreams)
                    try:
                        self._revisions[recipe.project] = fetch_revision(
                            context, recipe.source, recipe.indexes, upstream
                        )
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
    versions = on_cpu.chosen.versions
    settled = {name: version for name, version in versions.items() if name == "jax" or cell.choices[name] != DECLARED}
    if cell.recipe.accelerator.kind == "cpu" or settled == versions:
        return on_cpu
    return Preview(replace(on_cpu.chosen, versions=settled), "It depends on the accelerator's own packages.")
