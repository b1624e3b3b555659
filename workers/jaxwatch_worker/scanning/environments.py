"""Resolves and installs packages with no project beside them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import ListedRequirements
from jaxwatch_core.scan.reading.declared import valid_requirements
from jaxwatch_worker.environment.create import install_lock
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.installer.interpreters import find_interpreter
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.workspace.context import AttemptContext

# Many wheels install these by mistake.
_STRAY_MODULES = ("tests", "test", "docs", "examples", "benchmarks", "conftest", "setup")


class BareEnvironment:
    """An environment for some requirements or choices. Its packages are dated as a cell's would be."""

    def __init__(
        self, context: AttemptContext, recipe: Recipe, revision: Revision, requirements: Sequence[str] = ()
    ) -> None:
        listed = ListedRequirements(requirements=list(valid_requirements(requirements)))
        self.interpreter = find_interpreter(context, recipe.python)
        self._recipe = recipe
        self._installer = Installer(
            context, recipe.indexes, self.interpreter, context.new_folder("empty"), revision, listed=listed
        )

    def lock(self, choices: dict[str, str], now: datetime) -> Lock:
        request = ResolveRequest(now=now, choices=choices)
        return CellResolver(self._installer, self._recipe, self._installer.revision, request).lock()

    def install(self, lock: Lock) -> Path:
        """Installs a lock, and returns the environment's Python."""
        context = self._installer.context
        context.start_phase("installing")
        python = self._installer.create_venv(context.new_folder("names") / "env")
        packages = lock.installed
        if all(each.is_release and not (each.from_source or _is_nightly(each.version)) for each in packages):
            # Compiling all the bytecode, as a cell does, would take longer than the one import that follows.
            self._installer.with_links(lock.find_links).install_locked(python, packages)
        else:
            install_lock(self._installer, self._recipe, lock, python)
        return python


def _is_nightly(version: str) -> bool:
    return parse_version(version).is_devrelease


def modules_in(distribution: Distribution) -> list[str]:
    """Returns a distribution's outermost modules. Inside a namespace, that is a name such as `orbax.checkpoint`."""
    files = {file for file in distribution.files if file.endswith((".py", ".so", ".pyd"))}
    modules = set()
    for file in files:
        *folders, name = file.split("/")
        parts = [*folders, name.partition(".")[0]]
        packages = (length for length in range(1, len(parts)) if f"{'/'.join(parts[:length])}/__init__.py" in files)
        outermost = parts[: next(packages, len(parts))]
        if all(map(str.isidentifier, outermost)) and outermost[0] not in _STRAY_MODULES:
            modules.add(".".join(outermost))
    return sorted(modules)
