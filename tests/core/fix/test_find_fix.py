"""Which remedy a culprit gets, and that nothing unproved is offered."""

import itertools
import random

import pytest
from packaging.requirements import Requirement

from jaxwatch_core.fix.upgrade import is_a_wrong_use
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Failure
from support.simulated_fix import SKIPPED, Setting, SimulatedFix

A, B = "t.py::a", "t.py::b"
LIB = [[]] * 6
ENDS = {"lib": "1.1"}, {"lib": "1.5"}


def summary(report):
    return report.fix.verdict, [remedy.summary for remedy in report.fix.remedies]


def mended_by_code(setting):
    return "broken" if setting.lib >= 3 and not setting.code else None


def with_fixer(suite, floor=""):
    return SimulatedFix({"lib": LIB}, floor=floor, fixer=lambda task: "mended").fix(suite, *ENDS)


def test_a_change_that_loses_nothing_is_a_fix_and_what_always_failed_is_named():
    report = with_fixer(lambda s: {A: mended_by_code(s), B: "never passed"}, floor=">=1.0")
    assert summary(report) == ("fixed", ["the fixer's changes to app.py"])
    assert report.fix.still_failing == (B,)
    assert report.executions == 6  # four environments, the floor, and the floor as it was


@pytest.mark.parametrize("harm", ["fails", SKIPPED, "vanishes"])
@pytest.mark.parametrize(("minor", "where"), [(0, "the floor"), (1, "the good end"), (5, "the bad end")])
def test_a_change_that_loses_a_test_anywhere_is_not_offered(harm, minor, where):
    def suite(s):
        other = {B: None} if not (s.code and s.lib == minor) else {} if harm == "vanishes" else {B: harm}
        return {A: mended_by_code(s), **other}

    report = with_fixer(suite, floor=">=1.0")
    assert summary(report) == ("not_fixed", ["lib<1.3"])
    assert not report.fix.diff
    assert any(f"breaks 1 test at {where}" in note for note in report.fix.notes)


@pytest.mark.parametrize("outcome", [SKIPPED, "broken", "broken otherwise"])
def test_a_change_with_which_the_broken_test_does_not_pass_is_not_offered(outcome):
    report = with_fixer(lambda s: {A: outcome if s.code else mended_by_code(s), B: None})
    assert summary(report) == ("not_fixed", ["lib<1.3"])


def test_a_change_that_fails_on_the_last_good_release_is_not_offered():
    report = with_fixer(lambda s: {A: "too old" if s.code and s.lib == 2 else mended_by_code(s)})
    assert summary(report) == ("not_fixed", ["lib<1.3"])


def test_one_flaky_failure_does_not_cost_the_remedy():
    runs = itertools.count()
    report = with_fixer(
        lambda s: {A: mended_by_code(s), B: "by chance" if s.code and s.lib == 5 and not next(runs) else None}
    )
    assert report.fix.verdict == "fixed"


def test_each_uncovered_breakage_gets_its_own_culprit_and_remedy():
    def suite(s):
        return {
            A: "first"
            if s.lib >= 2 and "1.2" not in s.code
            else "second"
            if s.lib >= 4 and "1.4" not in s.code
            else None
        }

    def fixer(task):
        return task.revision.patch.applied_to({}).get("app.py", "") + f"{task.culprit.first_bad}\n"

    fix = SimulatedFix({"lib": LIB}, fixer=fixer).fix(suite, *ENDS).fix
    assert (fix.verdict, fix.patch.applied_to({})) == ("fixed", {"app.py": "1.2\n1.4\n"})
    assert [(culprit.first_bad, len(culprit.remedies)) for culprit in fix.culprits] == [("1.2", 2), ("1.4", 1)]


def third_party(breaks, needs=None, bad="1.5"):
    """Searches with `third` held at 1.0, as by a requirements file. `needs` has the requirements of some releases."""
    third = [[(needs or {}).get(minor, "lib")] for minor in range(8)]
    index = SimulatedFix({"lib": LIB, "third": third}, requirements=("lib", "third==1.0"))
    return index.fix(lambda s: {A: "third: gone" if breaks(s) else None}, {"lib": "1.1"}, {"lib": bad})


@pytest.mark.parametrize("first", range(1, 8))
def test_an_upgrade_is_to_the_first_release_that_works(first):
    report = third_party(lambda s: s.lib >= 3 and s.third < first)
    assert summary(report) == ("fixed", [f"third>=1.{first}"])


def test_a_package_that_is_not_in_the_traceback_may_be_the_one_to_upgrade():
    index = SimulatedFix({"lib": LIB, "other": [["lib"]] * 3}, requirements=("lib", "other==1.0"))
    report = index.fix(lambda s: {A: "a wrong value" if s.lib >= 3 and s.other < 2 else None}, *ENDS)
    assert summary(report) == ("fixed", ["other>=1.2"])


@pytest.mark.parametrize(
    ("message", "called", "is_wrong"),
    [
        ("module 'jax.random' has no attribute 'KeyArray'", [], True),
        ("key() missing 1 required positional argument: 'seed'", [], True),
        ("module 'jax.random' has no attribute 'KeyArray'", ["optax"], False),
        ("'NoneType' object has no attribute 'shape'", [], False),
    ],
)
def test_no_dependent_is_upgraded_for_the_projects_own_use_of_a_name(message, called, is_wrong):
    frames = [Frame(path="a.py", line=1, function="f", package=package) for package in (None, *called)]
    assert is_a_wrong_use(Failure(test=A, kind="Error", message=message, frames=frames)) is is_wrong


def test_an_upgrade_that_only_moves_the_culprit_is_no_remedy():
    report = third_party(lambda s: s.lib >= 3, needs=dict.fromkeys(range(1, 8), "lib<1.3"))
    assert summary(report) == ("not_fixed", ["lib<1.3"])


def test_an_upgrade_stops_short_of_a_newest_release_that_fails():
    report = third_party(lambda s: (s.lib >= 3 and s.third < 3) or s.third == 7)
    assert summary(report) == ("fixed", ["third>=1.3,<=1.4"])


def test_an_upgrade_says_when_it_drags_the_good_end_along():
    report = third_party(lambda s: s.lib >= 3 and s.third < 4, needs=dict.fromkeys(range(4, 8), "lib>=1.2"))
    assert summary(report) == ("fixed", ["third>=1.4"])
    assert report.fix.remedies[0].notes[-1].startswith("With it, the good end needs lib 1.")


@pytest.mark.parametrize("others", [{}, {B: None}])
def test_a_cap_comes_with_those_that_the_old_release_needs(others):
    def suite(s):
        if s.lib < 3 and s.dep >= 4:
            return dict.fromkeys([A, *others], "too new a neighbour")
        return {A: "broken" if s.lib >= 3 else None, **others}

    fix = SimulatedFix({"lib": [["dep"]] * 6, "dep": LIB}).fix(suite, *ENDS).fix
    assert (fix.verdict, fix.requirements, fix.still_failing) == ("not_fixed", ("lib<1.3", "dep<1.4"), ())


def test_ends_that_both_pass_are_not_called_fixed():
    assert summary(with_fixer(lambda s: {A: None})) == ("not_fixed", [])


def test_a_spent_budget_offers_nothing():
    index = SimulatedFix({"lib": LIB}, fixer=lambda task: "mended")
    report = index.fix(lambda s: {A: mended_by_code(s)}, *ENDS, budget=1)
    assert summary(report) == ("not_fixed", [])
    assert report.worth_repeating and "budget" in report.fix.notes[0]


@pytest.mark.parametrize("seed", range(25))
def test_the_requirements_of_any_fix_hold(seed):
    """Each test has a span of bad releases, and perhaps a release of `third` that mends it."""
    chance = random.Random(seed)
    rules = {test: (chance.randint(1, 4), chance.randint(4, 7), chance.randint(1, 6)) for test in (A, B)}

    def suite(s):
        return {
            test: f"third: {test}" if start <= s.lib <= end and s.third < mended else None
            for test, (start, end, mended) in rules.items()
        }

    index = SimulatedFix({"lib": LIB, "third": [["lib"]] * 4}, requirements=("lib", "third==1.0"))
    fix = index.fix(suite, {"lib": "1.0"}, {"lib": "1.4"}).fix
    assert not fix.still_failing, (rules, fix.requirements, fix.notes)
    assert (fix.verdict == "fixed") == all(remedy.kind != "cap" for remedy in fix.remedies)
    requirements = [Requirement(line) for line in fix.requirements]
    assert len({requirement.name for requirement in requirements}) == len(requirements)
    for lib, third in itertools.product(range(6), range(4)):
        versions = {"lib": f"1.{lib}", "third": f"1.{third}"}
        if all(versions[requirement.name] in requirement.specifier for requirement in requirements):
            assert not any(suite(Setting({"lib": lib, "third": third})).values()), (fix.requirements, versions)
