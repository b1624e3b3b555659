"""The search for a change in a script's output, against made-up histories."""

from collections import Counter

from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.model.script import Printed, SameOutput, Script
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scripts.judge_script import with_failure
from jaxwatch_core.scripts.same_output import with_output
from jaxwatch_core.search.spec import FindCulprit
from support.simulator import NOW, RECIPE, Scenario, SimulatedHistory, search_with

SCRIPT = Script(name="walk.py", same_output=SameOutput())
PASS = SuiteResult(status=Status.PASSED, report=Report(outcomes={SCRIPT.name: Outcome.PASSED}))
RAISES = None


def search(*outputs, is_cut=False):
    """Searches releases 1, 2 and so on, which print these outputs. A function gets the number of the release's run."""
    history, runs = SimulatedHistory(Scenario("", versions=len(outputs)), seed=0), Counter()

    def perform(task):
        if not isinstance(task, SuiteTask):
            return history.perform(task)
        version = int(task.environment.releases[history.guilty])
        output = outputs[version - 1]
        runs[version] += 1
        if output is RAISES:
            return with_failure(PASS, Failure(test=SCRIPT.name, kind="TypeError", message="changed"))
        printed = Printed(text=output(runs[version]) if callable(output) else output, is_cut=is_cut)
        return with_output(PASS, printed, task, task.environment)

    ends = {"good": history.end(1), "bad": history.end(len(outputs))}
    return search_with(perform, FindCulprit(recipe=RECIPE.but(script=SCRIPT), now=NOW, depth="release", **ends))


def blamed(report):
    return [(int(culprit.last_good), int(culprit.first_bad)) for culprit in report.culprits]


def test_each_change_is_named_with_its_own_lines():
    report = search("x 0.5", "x 0.5", "x 0.6", "x 0.6", "x 0.6", "x 0.7", "x 0.7")
    assert blamed(report) == [(2, 3), (5, 6)]
    assert report.culprits[0].error == "OutputChanged: x 0.5 → x 0.6"
    assert [culprit.changed_lines[0].as_diff for culprit in report.culprits] == [
        ["- x 0.5", "+ x 0.6"],
        ["- x 0.6", "+ x 0.7"],
    ]


def test_a_change_that_was_undone_is_not_named():
    assert blamed(search("a 1\nb 1", "a 2\nb 1", "a 2\nb 1", "a 2\nb 2", "a 1\nb 2", "a 1\nb 2")) == [(3, 4)]
    assert blamed(search("a 1", "a 2", "a 1", "a 1", "a 3", "a 3")) == [(4, 5)]


def test_a_release_that_raises_is_not_taken_for_the_change():
    report = search("x 1", "x 1", RAISES, "x 2", "x 2")
    assert blamed(report) == [(2, 4)]
    assert report.culprits[0].range == ("3",)


def test_a_change_before_a_failure_is_named_too():
    report = search("x 1", "x 2", "x 2", RAISES, RAISES)
    assert blamed(report) == [(1, 2), (3, 4)]
    assert report.culprits[1].error == "TypeError: changed"


def test_noise_that_two_runs_did_not_show_is_learned_later():
    def good(run):
        return f"waited {1 if run <= 2 else 2}\nx 1"

    assert blamed(search(good, "waited 3\nx 1", "waited 3\nx 2", "waited 3\nx 2")) == [(2, 3)]


def test_why_no_change_is_found():
    def note_of(report):
        assert not report.culprits
        return report.verdict, report.notes[0]

    verdict, note = note_of(search(lambda run: f"x 0.{run}", "x 0.9"))
    assert verdict == "flaky"
    assert "never repeats, even at the good end: `x 0.1`, and then `x 0.2`" in note
    verdict, note = note_of(search("x 0.50000001", "x 0.50000002"))
    assert verdict == "not_reproduced"
    assert "within the tolerance: `x 0.50000001` became `x 0.50000002`" in note
    assert "prints no results" in note_of(search("", "\n"))[1]
    assert "more than the limit of 1 MB" in note_of(search("x 1", "x 2", is_cut=True))[1]
    assert "fails on the good end too" in note_of(search(RAISES, RAISES))[1]
