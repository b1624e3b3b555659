"""The pure search, against made-up histories."""

from dataclasses import replace

import pytest

from benchmarks.simulate import FAIL, PASS, SCENARIOS, Scenario, World, trial
from jaxwatch_core.github.messages import culprit_lines
from jaxwatch_core.results import Status
from jaxwatch_core.search.foresight import foresee
from jaxwatch_core.search.investigate import progress_of
from jaxwatch_core.search.notebook import Journal
from jaxwatch_core.tasks import ResolveTask, Result, SuiteTask


def blamed(findings):
    return [(culprit.last_good, culprit.first_bad) for culprit in findings.culprits]


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("hint", [None, "wrong"])
def test_every_position_is_found(width, hint):
    for first_bad in range(2, 10):
        findings = World(Scenario("", versions=9, hint=hint), 0, first_bad).investigate(width)
        assert blamed(findings) == [(str(first_bad - 1), str(first_bad))]


@pytest.mark.parametrize("scenario", SCENARIOS[:-1], ids=lambda scenario: scenario.name)
def test_a_few_trials_of_each_scenario(scenario):
    assert [trial(scenario, seed)["right"] for seed in range(5)] == [1] * 5


def test_idle_workers_get_probes_side_by_side():
    def rounds(width):
        world, count = World(Scenario("", versions=200), 0), []
        assert blamed(world.investigate(width, lambda *_: count.append(1))) == [
            (str(world.first_bad - 1), str(world.first_bad))
        ]
        return len(count)

    assert rounds(4) < rounds(1)


@pytest.mark.parametrize("hint", [None, "right", "wrong"])
@pytest.mark.parametrize("first_bad", [2, 7, 16])
def test_foresight_resolves_ahead_and_asks_for_no_needless_probe(hint, first_bad):
    asked, foreseen, unforeseen = [], [], []

    def look_ahead(notebook, tasks):
        asked.extend(tasks)
        unforeseen.extend(task for task in tasks if task not in foreseen)
        if all(isinstance(task, SuiteTask) for task in tasks):
            foreseen.extend(foresee(notebook, tasks))

    World(Scenario("", versions=16, hint=hint), 0, first_bad).investigate(2, look_ahead)
    assert [task for task in foreseen if isinstance(task, SuiteTask) and task not in asked] == []
    if not hint:  # the first follows the listing of releases
        assert sum(isinstance(task, ResolveTask) for task in unforeseen) == 1


def test_a_probe_is_named_before_the_replay_reaches_its_line():
    world, notebooks = World(Scenario("", versions=9), 0, 4), []
    findings = world.investigate(1, lambda notebook, _: notebooks.append(notebook))
    early = progress_of(replace(notebooks[-1], journal=Journal())).probes
    assert len({probe.label for probe in early}) > 2
    assert all(probe.label in final.label for probe, final in zip(early, findings.probes, strict=False))


class Scripted(World):
    def __init__(self, results):
        super().__init__(Scenario("", versions=len(results)), 0)
        self.results = results

    def run(self, lock):
        return self.results[int(lock.releases[self.guilty]) - 1]


OTHER = FAIL.but(report=FAIL.report.but(failures=(FAIL.report.failures[0].but(kind="OSError", message="other"),)))
UNTESTABLE = Result(status=Status.UNINSTALLABLE, reason="no wheel")


def test_a_long_untestable_stretch_is_a_range_and_is_not_walked():
    findings = Scripted([PASS] * 5 + [UNTESTABLE] * 50 + [FAIL] * 5).investigate()
    assert (blamed(findings), len(findings.culprits[0].range)) == ([("5", "56")], 50)
    assert findings.environments < 25


def test_a_failure_that_only_changes_is_one_culprit():
    (culprit,) = Scripted([PASS] * 3 + [OTHER] * 4 + [FAIL] * 3).investigate().culprits
    assert (culprit.first_bad, culprit.error) == ("4", "OSError: other")
    assert culprit.notes[0].startswith("From lib00 8 it fails differently: AttributeError")


def test_an_earlier_breakage_that_was_fixed_does_not_hide_the_real_one():
    first, second = Scripted([PASS] * 2 + [OTHER] * 7 + [PASS] * 3 + [FAIL] * 2).investigate().culprits
    assert (first.first_bad, first.fixed_in, second.first_bad, second.fixed_in) == ("3", "10", "13", None)


def test_a_fault_of_ours_is_never_evidence():
    findings = Scripted([PASS] * 2 + [Result(status=Status.ERROR, reason="disk full")] * 4 + [FAIL] * 2).investigate()
    assert (findings.verdict, findings.culprits, findings.worth_repeating) == ("inconclusive", (), True)


def test_a_cause_outside_the_lock_names_no_release():
    class Outage(Scripted):
        def perform(self, task):
            return FAIL if isinstance(task, SuiteTask) else super().perform(task)

    findings = Outage([PASS] + [FAIL] * 7).investigate()
    assert findings.culprits == ()
    assert "now fails on the good end too" in findings.notes[0]


def test_an_exception_that_is_named_like_a_slowdown_is_a_breakage():
    for kind in ("Slowdown", "SlowdownError"):
        failed = FAIL.but(report=FAIL.report.but(failures=(FAIL.report.failures[0].but(kind=kind),)))
        (culprit,) = Scripted([PASS, PASS, failed, FAIL]).investigate().culprits
        assert culprit.error.startswith(f"{kind}: ")
        assert f"`jaxwatch repro {culprit.proof.bad_job}` fails" in "".join(culprit_lines(culprit))
