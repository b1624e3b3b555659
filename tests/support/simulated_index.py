"""Runs the real search and the real resolver on made-up packages, with a small solver in place of uv.

index = SimulatedIndex({"lib": [[], ["dep>=1.1"]], "dep": [[], []]})  # the requirements of 1.0, 1.1 and so on
report = index.search(run, good=..., bad=...)  # `run` takes each package's minor version, and returns any error
"""

from datetime import UTC, datetime

from packaging.requirements import Requirement

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.requirements import ProjectRequirements, Uninstallable
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone, ReleasesResult, ResolveResult
from jaxwatch_core.protocol.tasks import ReleasesTask, ResolveTask, SuiteTask
from jaxwatch_core.replay.stored_results import CompletedTask
from jaxwatch_core.resolve.from_file import FileResolver
from jaxwatch_core.resolve.needs.choose import Usage
from jaxwatch_core.resolve.resolver import Resolver
from jaxwatch_core.search.find_culprit import find_culprit
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.views.request_to_spec import search_spec_for
from jaxwatch_core.views.requests import SearchRequest
from support.simulator import FAIL, FAILURE, NOW, PASS, RECIPE, REVISION


class SimulatedIndex:
    """Packages whose releases came out a month apart, in 2020. `changes` are other fields, by name and minor version."""

    def __init__(self, packages, imports=("lib",), requirements=(), changes=None):
        self.packages, self.imports, self.requirements = packages, set(imports), requirements
        self.changes = changes or {}
        self.tested = []  # the minor versions of each probe

    def releases(self, name):
        def release(minor):
            uploaded = datetime(2020, minor + 1, 1, tzinfo=UTC)
            plain = Release(version=f"1.{minor}", uploaded=uploaded, wheel_tags=("py3-none",))
            return plain.but(**self.changes.get((name, minor), {}))

        return [release(minor) for minor in range(len(self.packages.get(name, ())))]

    def solve(self, query):
        """Takes each preference that it can, and otherwise the newest release. An override drops extras, as in uv."""
        constraints, overrides = (list(map(Requirement, lines)) for lines in (query.constraints, query.overrides))

        def wanted(line, parent):
            requirement = Requirement(line)
            replaced = [override for override in overrides if override.name == requirement.name]
            return [] if requirement.name in query.excluded else [(one, parent) for one in replaced or [requirement]]

        def extend(chosen, pending):
            if not pending:
                return chosen
            (requirement, parent), *rest = pending
            name = requirement.name
            versions = [release.version for release in reversed(self.releases(name))]
            versions.sort(key=lambda version: version != query.preferences.get(name))
            bounds = [other.specifier for other in (requirement, *constraints) if other.name == name]
            for version in [chosen[name].version] if name in chosen else versions:
                if all(version in bound for bound in bounds):
                    lines = self._requirements_of(name, version, requirement.extras)
                    parents = {*(chosen[name].required_by if name in chosen else ()), parent} - {None}
                    locked = Locked(name=name, version=version, required_by=sorted(parents))
                    more = [pair for line in lines for pair in wanted(line, name)]
                    if solution := extend(chosen | {name: locked}, [*rest, *more]):
                        return solution
            return None

        solution = extend({}, [pair for line in query.requirements for pair in wanted(line, None)])
        if solution is None:
            raise Uninstallable("No solution.")
        return solution

    def _requirements_of(self, name, version, extras):
        lines = (line.partition(";") for line in self.packages[name][int(version[2:])])
        return [line for line, _, extra in lines if not extra or extra in extras]

    def _lock(self, task):
        needs = ProjectRequirements({})
        needs.add_lines(self.requirements)
        python, constraints = task.recipe.python, task.recipe.constraints
        resolver = Resolver(
            self.solve, self.releases, lambda _: None, None, python, None, needs, constraints, task.wanted
        )
        if task.wanted.file is None:
            return resolver.lock()
        runners = [name for name in self.requirements if name == "pytest"]
        return FileResolver(resolver, task.wanted.file, Usage(self.imports, set(), set()), runners).lock()

    def _perform(self, task, run):
        try:
            match task:
                case ReleasesTask():
                    return ReleasesResult(releases=self.releases(task.package))
                case ResolveTask():
                    return ResolveResult(lock=self._lock(task))
                case SuiteTask():
                    minors = {name: int(version[2:]) for name, version in task.environment.releases.items()}
                    self.tested.append(minors)
                    failures = (FAILURE.but(kind="Error", message=message),) if (message := run(minors)) else ()
                    return FAIL.but(report=FAIL.report.but(failures=failures)) if failures else PASS
            raise Uninstallable("Not simulated.")
        except Uninstallable as error:
            return NotDone(status=Status.UNINSTALLABLE, reason=str(error))

    def search(self, run, **ends):
        """Returns the report of a search. An end is as in a request, or a file's text with spaces for line breaks."""
        for name, end in ends.items():
            if isinstance(end, str):
                ends[name] = {"file": {"name": name, "text": end.replace(" ", "\n")}}
        request = SearchRequest(project="p", **ends)
        held = {name: versions[0] for name, versions in request.pins.items()}
        cell = Cell(recipe=RECIPE.but(any_python=True), choices=held)
        spec = search_spec_for(request, [cell], REVISION, NOW).but(depth="release")
        self.completed = []
        self.state, report = self._replay(find_culprit, spec, run)
        return report

    def _replay(self, replay, spec, run, history=()):
        """Drives a search to its end, and returns its last state with its report."""
        first = len(self.completed)
        while True:
            state = SearchState(spec, self.completed[first:], history)
            report, tasks = replay(state)
            if not tasks:
                return state, report
            for task in tasks:
                self.completed.append(CompletedTask(len(self.completed) + 1, task, self._perform(task, run)))
