"""Resolves a cell whose suite sets no requirements, with the test requirements that jaxwatch works out for it.

The project's own packages are resolved first, and are the ones under test. What the tests need is added around them.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.lock import Lock, difference
from jaxwatch_core.model.recipe import Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import installable_releases
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.model.text import some_of
from jaxwatch_core.resolve.by_date import SolverQuery
from jaxwatch_core.resolve.needs.brought import earlier_versions, under_test
from jaxwatch_core.resolve.needs.choose import Proposal, propose_for_import, provides
from jaxwatch_worker.builds.suite_needs import propose_needs
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.environment.suite_requirements import read_requirements
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.tree import source_tree

_RULES = 5  # raise it when the same files would give another proposal, since proposals are cached


def resolve_cell(
    installer: Installer, recipe: Recipe, revision: Revision, request: ResolveRequest, use_cache: bool = True
) -> Lock:
    """Returns a cell's lock, with the requirements that its suite sets or else with those that are worked out."""
    resolver = CellResolver(installer, recipe, revision, request, use_cache)
    lock = resolver.lock()
    if not recipe.works_out_requirements or lock.lacks_metadata:
        return lock
    proposal = _proposal(installer, recipe, resolver).without(request.adjustments.not_worked_out)
    return _Additions(installer, recipe, request, use_cache, lock).lock(proposal)


def may_add_requirements(installer: Installer, recipe: Recipe, request: ResolveRequest) -> bool:
    """Whether `resolve_cell` may give another lock than the suite's own requirements do."""
    if not recipe.works_out_requirements:
        return False
    proposal = _proposal(installer, recipe, CellResolver(installer, recipe, installer.revision, request))
    return bool(proposal.needs.by_key or proposal.guesses)


def _proposal(installer: Installer, recipe: Recipe, resolver: CellResolver) -> Proposal:
    """Returns what the project's files say. They are read once for all the cells and probes of a revision."""
    metadata, arguments = resolver.metadata(), recipe.run or recipe.pytest
    if recipe.import_only:
        return propose_for_import(source_tree(installer.root), recipe.import_only)
    is_published = recipe.source.kind == "pypi"
    key = digest("needs", _RULES, installer.revision.content, metadata, arguments, recipe.workdir, is_published)
    entry = installer.context.cache_entry("metadata", key)
    if stored := read_entry(entry):
        return Proposal.model_validate_json(stored)
    proposal = propose_needs(resolver.files, metadata, arguments, recipe.workdir, is_published)
    write_entry(entry, proposal.model_dump_json().encode())
    return proposal


def once_brought(installer: Installer, recipe: Recipe, lock: Lock, names: Collection[str], now: datetime) -> set[str]:
    """Returns those of `names` that earlier releases of a lock's packages brought in, as jax once brought SciPy.

    Such a package has gone because of an upstream release, which is a regression to report and not a gap to fill.
    """
    resolver = CellResolver(installer, recipe, installer.revision, ResolveRequest(now=now))
    requirements = resolver.files.requirements_for(recipe, resolver.metadata(), installer.interpreter.markers)
    index = package_index_for_run(installer.context, installer.local_indexes, now)
    release = installer.revision.release
    lines, constraints = requirements.lines_without_bounds_on(lock.pinned)
    lines += [name for name in lock.pinned if name in lock.by_name]
    project = requirements.metadata.name if requirements.metadata else None
    installer = replace(installer, indexes=lock.indexes or installer.indexes)
    found: set[str] = set()
    for versions in earlier_versions(lock, requirements, index.releases, release.uploaded if release else None):
        with suppress(Uninstallable):
            # An old release is not worth building only to read what it requires.
            query = SolverQuery(lines, constraints, versions, binary_only=list(versions))
            solution = installer.solve(query, project, refresh=False)
            found |= {name for name in names if name in solution and solution[name].required_by}
        if found == set(names):
            break
    return found


class _Additions:
    """Adds what the tests need to `base`, which is the lock of the project alone."""

    def __init__(
        self,
        installer: Installer,
        recipe: Recipe,
        request: ResolveRequest,
        use_cache: bool,
        base: Lock,
    ) -> None:
        self._installer = installer
        self._recipe = recipe
        self._request = request
        self._use_cache = use_cache
        self._base = base
        self._index = package_index_for_run(installer.context, installer.local_indexes, request.now)
        self._notes: list[str] = []

    def lock(self, proposal: Proposal) -> Lock:
        """Returns the lock with all that is proposed, or else with only what the tests import."""
        try:
            needs, lock = self._with_guesses(proposal.needs, proposal.guesses)
            # A build can fail, and so keep every test from running.
            built = {package.name for package in lock.installed if package.from_source} - self._base.by_name.keys()
            if (leaner := proposal.without_optional(built)) is not proposal:
                proposal = leaner
                needs, lock = self._with_guesses(proposal.needs, proposal.guesses)
            origin = f" from {proposal.origin}" if proposal.origin and not needs.extras + needs.groups else ""
            without = f", without {some_of(proposal.left_out)}" if proposal.left_out else ""
        except Uninstallable as error:
            essential = SuiteNeeds(requirements=tuple(filter(self._is_offered, proposal.essential)))
            try:
                needs, lock = self._with_guesses(essential, proposal.guesses)
            except Uninstallable:
                tried = proposal.needs.plus(SuiteNeeds(requirements=proposal.guesses))
                advice = "Set the suite's own `requirements`."
                raise Uninstallable(
                    f"The worked-out test requirements, {tried}, do not resolve. {advice} {error}"
                ) from None
            origin, without = " from the tests' imports", ""
            self._notes.append(f"The project's own test requirements, {proposal.needs}, do not resolve here")
        if not needs.by_key:
            return lock.but(notes=(*lock.notes, *self._notes))
        note = f"Worked out the test requirements{origin}{without}: {needs}"
        return lock.but(notes=(*lock.notes, note, *self._notes), worked_out=needs)

    def _is_offered(self, name: str) -> bool:
        return bool(installable_releases(name, self._installer.interpreter.version, self._index.releases))

    def _has_a_wheel(self, name: str) -> bool:
        """Whether a guess can be installed with no build, which could fail and so keep every test from running."""
        return any(release.has_wheel_for(self._installer.interpreter.version) for release in self._index.releases(name))

    def _with_guesses(self, needs: SuiteNeeds, guesses: Sequence[str]) -> tuple[SuiteNeeds, Lock]:
        """Resolves with these needs, and then with each guess that nothing installs, and that nothing used to."""
        lock = self._resolve(needs)
        if self._request.file or self._request.adjustments.are_from_a_file:
            return needs, lock  # an environment file says what was there, and what was not
        lacking = [name for name in guesses if not any(provides(locked, name) for locked in lock.by_name)]
        lacking = [name for name in lacking if self._has_a_wheel(name)]
        if lacking:
            recipe = self._recipe.with_needs(needs)
            gone = once_brought(self._installer_for(recipe), recipe, lock, lacking, self._request.now)
            lacking = [name for name in lacking if name not in gone]
        if not lacking:
            return needs, lock
        needs = needs.plus(SuiteNeeds(requirements=tuple(lacking)))
        return needs, self._resolve(needs)

    def _installer_for(self, recipe: Recipe) -> Installer:
        installer = self._installer
        return replace(
            installer, listed=read_requirements(installer.context, recipe, installer.revision, installer.root)
        )

    def _resolve(self, needs: SuiteNeeds) -> Lock:
        """Returns the lock with these needs. The packages under test stay as they were if they can, or it says so."""
        self._notes.clear()
        if not needs.by_key:
            return self._base
        recipe, request = self._recipe.with_needs(needs), self._request
        installer = self._installer_for(recipe)

        def resolve(request: ResolveRequest) -> Lock:
            return CellResolver(installer, recipe, installer.revision, request, self._use_cache).lock()

        lock, tested = resolve(request), under_test(self._base)
        changes = [change for change in difference(tested, lock.labels) if change.before and change.after]
        if not changes:
            return lock
        latest = {name: tested[name] for name, choice in request.choices.items() if choice == LATEST and name in tested}
        held = request.but(choices=request.choices | latest, hold=tested | request.hold, as_of=self._base.date)
        with suppress(Uninstallable):
            return resolve(held).but(held_back=self._base.held_back)
        self._notes.append(f"The test requirements moved packages under test: {', '.join(map(str, changes))}")
        return lock
