"""Marks the failures of a suite that come from a missing test requirement."""

from contextlib import suppress

from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.results import MissingPackage, Status
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.resolve.needs.choose import names_in
from jaxwatch_core.suite_status.missing import has_found_no_tests, lacked_by, with_missing
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.environment.worked_out import once_brought
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.tree import source_tree


def mark_missing(installer: Installer, task: SuiteTask, lock: Lock, result: SuiteResult) -> SuiteResult:
    """Returns a result with its set-up problems marked. A package that earlier releases brought in is not one."""
    recipe = task.recipe
    if result.status is not Status.FAILED or recipe.exit_code_only:
        return result
    if task.revision.has_no_tests and not recipe.run and has_found_no_tests(result):
        reason = (
            "The release has none of the tests that the suite's `pytest` names. Give its repository as the `source`."
        )
        return result.but(status=Status.NEEDS_SETUP, reason=reason)
    now = lock.date if isinstance(task.environment, Lock) else task.environment.now
    suspects = [failure for failure in result.failing if lacked_by(failure, lambda _: False, None)]
    if not suspects:
        return result
    with suppress(Uninstallable, Outage):  # then the failures stay as they are
        metadata = CellResolver(installer, recipe, task.revision, ResolveRequest(now=now)).metadata()
        optional = names_in(metadata.requires) if metadata else None
        is_own = source_tree(installer.root).has_module
        lacked = {failure.test: lacked_by(failure, is_own, optional) for failure in suspects}
        names = {name for name in lacked.values() if name and name not in lock.by_name}
        needs = SuiteNeeds(extras=recipe.extras, groups=recipe.groups, requirements=recipe.requirements)
        if names:
            names -= once_brought(installer, recipe, lock, names, now)
        index = package_index_for_run(installer.context, lock.indexes or recipe.indexes, now)
        packages = {name: MissingPackage(name=name, is_on_the_index=bool(index.releases(name))) for name in names}
        if missing := {test: packages[name] for test, name in lacked.items() if name in packages}:
            is_probe = isinstance(task.environment, Lock)
            return with_missing(result, missing, needs.plus(lock.worked_out or SuiteNeeds()), is_probe)
    return result
