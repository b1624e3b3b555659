"""Runs the real search on one made-up package, whose test may depend on its release and on the version of Python.

history = PythonHistory(fails_if(lambda minor, lib: minor >= 11))
assert blamed(history.search(good=("3.10", 4), bad=("3.12", 4))) == [("python", "3.10", "3.11")]
"""

from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone, ReleasesResult, ResolveResult, ScanWheelsResult
from jaxwatch_core.protocol.tasks import ReleasesTask, ResolveTask, ScanWheelsTask, SuiteTask
from jaxwatch_core.search.spec import End, FindCulprit
from support.simulator import FAIL, NOW, PASS, RECIPE, REVISION, lock_of, search_with

MINORS = range(8, 15)


class PythonHistory:
    """Releases 1 to 9 of lib. `outcome` and `installs` take a minor version of Python and a release of lib.

    The workers lack the Pythons whose minor versions are in `absent`.
    """

    def __init__(self, outcome, installs=lambda minor, lib: True, absent=(), last_that_resolves=9):
        self.outcome, self.installs, self.absent = outcome, installs, absent
        self.last_that_resolves = last_that_resolves
        self.probes = []

    def perform(self, task):
        match task:
            case ReleasesTask():
                return ReleasesResult(releases=tuple(map(self._release, range(1, 10))))
            case ScanWheelsTask():
                return ScanWheelsResult(suspects=())
            case ResolveTask():
                return self._resolve(int(task.recipe.python[2:]), task.wanted)
            case SuiteTask():
                self.probes.append((int(task.recipe.python[2:]), int(task.environment.releases["lib"])))
                return self.outcome(*self.probes[-1])
        return NotDone(status=Status.UNINSTALLABLE)

    def _release(self, lib):
        tags = tuple(f"cp3{minor}-cp3{minor}" for minor in MINORS if self.installs(minor, lib))
        return Release(version=str(lib), wheel_tags=tags)

    def _resolve(self, minor, wanted):
        if minor in self.absent:
            return NotDone(status=Status.UNAVAILABLE, reason=f"Python 3.{minor} is not on PATH")
        pin = wanted.hold.get("lib", wanted.choices["lib"])
        releases = range(1, self.last_that_resolves + 1)
        possible = [lib for lib in releases if self.installs(minor, lib) and pin in ("declared", "latest", str(lib))]
        if not possible:
            return NotDone(status=Status.UNINSTALLABLE, reason="no wheel")
        nearest = min(possible, key=lambda lib: abs(lib - int(wanted.prefer.get("lib", 9))))
        return ResolveResult(lock=lock_of({"lib": str(nearest)}))

    def search(self, good, bad, **recipe):
        def end(python, lib):
            return End(revision=REVISION, wanted=ResolveRequest(now=NOW, choices={"lib": str(lib)}), python=python)

        recipe = RECIPE.but(python=bad[0] or "3.11", **recipe)
        spec = FindCulprit(recipe=recipe, now=NOW, good=good and end(*good), bad=end(*bad), depth="release")
        return search_with(self.perform, spec)


def blamed(report):
    return [(culprit.package, culprit.last_good, culprit.first_bad) for culprit in report.culprits]


def fails_if(condition):
    return lambda minor, lib: FAIL if condition(minor, lib) else PASS
