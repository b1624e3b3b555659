"""The pure search, against made-up histories."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from jaxwatch_core.github.messages.culprits import culprit_lines
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import ResolveTask, SuiteTask
from jaxwatch_core.search.find_culprit import find_culprit, progress_report
from jaxwatch_core.search.look_ahead import look_ahead
from jaxwatch_core.search.progress import SearchProgress
from support.simulator import FAIL, OUTAGE, PASS, SCENARIOS, Scenario, SimulatedHistory, trial


def blamed(report):
    return [(culprit.last_good, culprit.first_bad) for culprit in report.culprits]


@pytest.mark.parametrize("available_slots", [1, 4])
@pytest.mark.parametrize("hint", [None, "wrong"])
def test_every_position_is_found(available_slots, hint):
    for first_bad in range(2, 10):
        report = SimulatedHistory(Scenario("", versions=9, hint=hint), 0, first_bad).search(available_slots)
        assert blamed(report) == [(str(first_bad - 1), str(first_bad))]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_few_trials_of_each_scenario(scenario):
    for seed in range(2):
        assert trial(scenario, seed)["right"], seed


def test_a_flaky_test_would_rarely_give_the_runs_that_prove_a_culprit():
    """Sums, over every answer, the chance that a flaky test which just failed three times gives that answer's runs."""
    rates = np.linspace(0.1, 0.5, 100)
    chance = 0
    for first_bad in range(2, 10):
        probes = SimulatedHistory(Scenario("", versions=9), 0, first_bad).search().probes
        fails = sum(probe.failed for probe in probes)
        chance += np.average(rates**fails * (1 - rates) ** (len(probes) - fails), weights=rates**3)
    assert chance < 0.005


@pytest.mark.parametrize(("hint", "runs", "environments"), [(None, 14, 6), ("right", 4, 2)])
def test_the_cost_of_a_clean_search(hint, runs, environments):
    report = SimulatedHistory(Scenario("", hint=hint), 0, first_bad=21).search()
    assert report.executions == runs
    assert report.environments == environments


def test_idle_workers_get_probes_side_by_side():
    def rounds(available_slots):
        history, tasks_by_round = SimulatedHistory(Scenario("", versions=200), 0), []
        report = history.search(available_slots, lambda state, tasks: tasks_by_round.append(tasks))
        assert blamed(report) == [(str(history.first_bad - 1), str(history.first_bad))]
        return len(tasks_by_round)

    assert rounds(4) < rounds(1)


@pytest.mark.parametrize("hint", [None, "right", "wrong"])
@pytest.mark.parametrize("first_bad", [2, 7, 16])
def test_looking_ahead_resolves_early_and_asks_for_no_needless_probe(hint, first_bad):
    asked, asked_early, asked_late = [], [], []

    def on_round(state, tasks):
        asked.extend(tasks)
        asked_late.extend(task for task in tasks if task not in asked_early)
        if all(isinstance(task, SuiteTask) for task in tasks):
            asked_early.extend(look_ahead(find_culprit, state, tasks))

    SimulatedHistory(Scenario("", versions=16, hint=hint), 0, first_bad).search(2, on_round)
    assert [task for task in asked_early if isinstance(task, SuiteTask) and task not in asked] == []
    if not hint:  # the first follows the listing of releases
        assert sum(isinstance(task, ResolveTask) for task in asked_late) == 1


def test_a_probe_is_named_before_the_replay_reaches_its_bisection():
    history, states = SimulatedHistory(Scenario("", versions=9), 0, 4), []
    report = history.search(1, lambda state, _: states.append(state))
    early = progress_report(replace(states[-1], progress=SearchProgress())).probes
    assert len({probe.label for probe in early}) > 2
    assert all(probe.label in final.label for probe, final in zip(early, report.probes, strict=False))


class Scripted(SimulatedHistory):
    """A history in which version n always gives the nth result, except in the rounds of the outage."""

    def __init__(self, results, outage=range(0), during_outage=OUTAGE, **scenario):
        super().__init__(Scenario("", versions=len(results), **scenario), 0)
        self.results, self.outage, self.during_outage = results, outage, during_outage

    def run(self, lock):
        if self.round in self.outage:
            return self.during_outage
        return self.results[int(lock.releases[self.guilty]) - 1]


OTHER = FAIL.but(report=FAIL.report.but(failures=(FAIL.report.failures[0].but(kind="OSError", message="other"),)))
UNTESTABLE = SuiteResult(status=Status.UNINSTALLABLE, reason="no wheel")


def test_a_long_untestable_stretch_is_a_range_and_is_not_walked():
    report = Scripted([PASS] * 5 + [UNTESTABLE] * 50 + [FAIL] * 5).search()
    assert blamed(report) == [("5", "56")]
    assert len(report.culprits[0].range) == 50
    assert report.environments < 25


def test_a_failure_that_only_changes_is_one_culprit():
    (culprit,) = Scripted([PASS] * 3 + [OTHER] * 4 + [FAIL] * 3).search().culprits
    assert culprit.first_bad == "4"
    assert culprit.error == "OSError: other"
    assert culprit.notes[0].startswith("From lib00 8 it fails differently: AttributeError")


@pytest.mark.parametrize("earlier", [FAIL, OTHER], ids=["the same error", "another error"])
def test_the_last_of_two_breakages_is_named_wherever_they_lie(earlier):
    for broken, fixed, again in combinations(range(2, 8), 3):
        results = [PASS] * (broken - 1) + [earlier] * (fixed - broken) + [PASS] * (again - fixed) + [FAIL] * (8 - again)
        (culprit,) = Scripted(results).search(available_slots=4 if broken % 2 else 1).culprits
        assert culprit.first_bad == str(again)
        assert culprit.pin == f"lib00<{again}"
        assert culprit.error.startswith("AttributeError")


def test_the_last_of_three_breakages_is_named_and_the_earlier_noted():
    (culprit,) = Scripted([PASS] + [FAIL] * 7 + [PASS, FAIL, FAIL, PASS, FAIL, FAIL]).search().culprits
    assert culprit.first_bad == "13"
    assert "was fixed before this one" in culprit.notes[0]


def test_a_long_range_of_releases_is_run_in_full_unless_the_search_is_to_stop_at_the_release():
    results = [PASS] * 25 + [FAIL] * 20 + [PASS] + [FAIL] * 4
    assert blamed(Scripted(results, depth="commit").search()) == [("46", "47")]
    (quick,) = Scripted(results).search().culprits
    assert quick.first_bad == "26"
    assert "later releases of lib00 did not run" in quick.notes[0]


def test_a_fixed_breakage_with_another_error_is_passed_over_in_a_long_range():
    (culprit,) = Scripted([PASS] * 5 + [OTHER] * 40 + [PASS] * 3 + [FAIL] * 2).search().culprits
    assert culprit.first_bad == "49"
    assert culprit.pin == "lib00<49"


@pytest.mark.parametrize("available_slots", [1, 4])
@pytest.mark.parametrize("error", [OUTAGE, FAIL], ids=["another error", "the same error"])
@pytest.mark.parametrize("hint", [None, "wrong"])
def test_no_outage_convicts_a_release(available_slots, error, hint):
    for start, length in product(range(1, 8), (1, 3, 1000)):
        history = Scripted([PASS] * 3 + [FAIL] * 2, range(start, start + length), error, hint=hint)
        history.hinted = 3
        report = history.search(available_slots)
        if report.culprits or length < 1000:
            assert blamed(report) == [("3", "4")], (start, length, report.notes)
            assert report.culprits[0].error.startswith("AttributeError")
        else:
            assert report.verdict == "inconclusive", (start, report.notes)
            assert report.worth_repeating or "now fails on the good end too" in report.notes[0]


def test_two_outages_convict_no_release():
    for first, second in combinations(range(1, 8), 2):
        history = Scripted([PASS] * 3 + [FAIL] * 2, {first, second}, hint="wrong")
        history.hinted = 3
        assert blamed(history.search()) == [("3", "4")], (first, second)


def test_each_cell_that_shares_a_search_gets_its_own_culprit():
    history = Scripted([PASS, FAIL, FAIL, PASS, FAIL, FAIL])
    ends = {version: history.end(version).but(cell=f"cell {version}") for version in (3, 5, 6)}
    report = history.search(bad=ends[3], other_bad=(ends[5], ends[6]))
    assert [(culprit.pin, culprit.spared_cells) for culprit in report.culprits] == [
        ("lib00<2", ("cell 5", "cell 6")),
        ("lib00<5", ("cell 3",)),
    ]


def test_an_error_of_jaxwatch_itself_is_never_evidence():
    report = Scripted([PASS] * 2 + [SuiteResult(status=Status.ERROR, reason="disk full")] * 4 + [FAIL] * 2).search()
    assert report.verdict == "inconclusive"
    assert report.culprits == ()
    assert report.worth_repeating


def test_a_cause_outside_the_lock_names_no_release():
    class Outage(Scripted):
        def perform(self, task):
            return FAIL if isinstance(task, SuiteTask) else super().perform(task)

    report = Outage([PASS] + [FAIL] * 7).search()
    assert report.culprits == ()
    assert "now fails on the good end too" in report.notes[0]


def test_an_exception_that_is_named_like_a_slowdown_is_a_breakage():
    for kind in ("Slowdown", "SlowdownError"):
        failed = FAIL.but(report=FAIL.report.but(failures=(FAIL.report.failures[0].but(kind=kind),)))
        (culprit,) = Scripted([PASS, PASS, failed, FAIL]).search().culprits
        assert culprit.error.startswith(f"{kind}: ")
        assert f"`jaxwatch repro {culprit.proof.bad_job}` fails" in "".join(culprit_lines(culprit))


def test_a_report_names_the_bisection_that_is_under_way_and_none_once_it_is_over():
    reports = []
    final = SimulatedHistory(Scenario("", versions=9), 0, 4).search(
        1, lambda state, _: reports.append(progress_report(state))
    )
    assert reports[0].bisecting == ""
    assert reports[-1].bisecting == reports[-1].walks[-1].title == "lib00 releases"
    assert final.bisecting == ""
