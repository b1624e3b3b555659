"""Searches whose ends are on different versions of Python, on a made-up history of one package."""

import pytest

from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone, ReleasesResult, ResolveResult, ScanWheelsResult
from jaxwatch_core.protocol.tasks import ReleasesTask, ResolveTask, ScanWheelsTask, SuiteTask
from jaxwatch_core.search.spec import End, FindCulprit
from support.simulator import FAIL, NOW, OUTAGE, PASS, RECIPE, REVISION, lock_of, search_with

MINORS = range(8, 15)


class World:
    """lib 1 to 9. `outcome` and `installs` take a minor version of Python and a version of lib."""

    def __init__(self, outcome, installs=lambda minor, lib: True, absent=()):
        self.outcome, self.installs, self.absent = outcome, installs, absent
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
        possible = [lib for lib in range(1, 10) if self.installs(minor, lib) and pin in ("declared", str(lib))]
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


@pytest.mark.parametrize("libs", [(4, 4), (2, 8)])
@pytest.mark.parametrize("first_bad", [10, 11, 13])
def test_python_is_blamed_by_minor_version_whether_or_not_packages_changed_too(libs, first_bad):
    report = World(fails_if(lambda minor, lib: minor >= first_bad)).search(("3.9", libs[0]), ("3.13", libs[1]))
    assert blamed(report) == [("python", f"3.{first_bad - 1}", f"3.{first_bad}")]
    (culprit,) = report.culprits
    assert [change.package for change in culprit.changes] == ["python"]
    assert culprit.pin is None
    assert culprit.proof.good_job and culprit.proof.bad_job


def test_a_package_is_blamed_and_searched_on_the_bad_ends_python():
    world = World(fails_if(lambda minor, lib: lib >= 6))
    assert blamed(world.search(("3.10", 2), ("3.12", 8))) == [("lib", "5", "6")]
    assert {probe for probe in world.probes if probe[0] != 12} == {(10, 2)}


def test_old_packages_that_fail_on_the_new_python_for_another_reason_are_not_blamed_on_python():
    def outcome(minor, lib):
        if minor >= 11 and lib < 4:
            return OUTAGE
        return FAIL if lib >= 6 else PASS

    assert blamed(World(outcome).search(("3.10", 2), ("3.12", 8))) == [("lib", "5", "6")]


@pytest.mark.parametrize(
    ("is_broken", "expected"),
    [
        (lambda minor, lib: minor >= 10, ("python", "3.9", "3.10")),
        (lambda minor, lib: minor >= 13, ("python", "3.12", "3.13")),
        (lambda minor, lib: lib >= 2, ("lib", "1", "2")),
        (lambda minor, lib: lib >= 8, ("lib", "7", "8")),
    ],
)
def test_pythons_too_far_apart_to_share_a_release_are_crossed_in_stages(is_broken, expected):
    world = World(fails_if(is_broken), installs=lambda minor, lib: minor - 8 <= lib <= 2 * minor - 15)
    assert blamed(world.search(("3.8", 1), ("3.13", 9))) == [expected]


def test_a_python_that_the_workers_lack_is_reported_as_untestable():
    report = World(fails_if(lambda minor, lib: minor >= 11), absent=[11]).search(("3.10", 4), ("3.12", 4))
    assert blamed(report) == [("python", "3.10", "3.12")]
    assert report.culprits[0].range == ("3.11",)


def test_an_end_on_a_python_that_the_workers_lack_says_so():
    report = World(fails_if(lambda minor, lib: minor >= 11), absent=[10]).search(("3.10", 4), ("3.11", 4))
    assert not report.culprits
    assert "Python 3.10 is not on PATH" in report.notes[0]


def test_with_no_good_end_older_pythons_are_tried_after_the_dates():
    assert blamed(World(fails_if(lambda minor, lib: minor >= 11)).search(None, ("3.12", 4))) == [
        ("python", "3.10", "3.11")
    ]
    never = World(fails_if(lambda minor, lib: True), absent=[9]).search(None, ("3.12", 4))
    assert not never.culprits
    assert "nor on Python 3.11 or 3.10," in never.notes[0]


def test_an_end_gets_a_python_that_can_install_its_pin_unless_one_was_chosen():
    world = World(fails_if(lambda minor, lib: lib >= 8), installs=lambda minor, lib: lib < 7 or minor >= 12)
    assert blamed(world.search((None, 2), (None, 9), any_python=True)) == [("lib", "7", "8")]
    assert {minor for minor, _ in world.probes} == {12}
    assert "cannot be installed" in world.search((None, 2), (None, 9)).notes[0]
