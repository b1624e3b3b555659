"""With no later end, a search finds out whether the newest release passes again."""

import pytest

from jaxwatch_core.model.results import Outcome, Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from support.python_history import PythonHistory, fails_if
from support.simulator import FAIL, FAILURE, OUTAGE, PASS, TEST


def culprit_of(history, bad=4):
    (culprit,) = history.search((None, 1), (None, bad)).culprits
    assert culprit.first_bad == "3"
    return culprit


def test_the_first_release_that_passes_again_is_the_fix():
    culprit = culprit_of(PythonHistory(fails_if(lambda minor, lib: 3 <= lib <= 5)))
    assert (culprit.fixed_in, culprit.pin, culprit.newest) == ("6", "lib!=3,!=4,!=5", None)


def test_a_newest_release_that_still_fails_costs_one_probe():
    history = PythonHistory(fails_if(lambda minor, lib: lib >= 3))
    culprit = culprit_of(history)
    assert (culprit.fixed_in, culprit.pin) == (None, "lib<3")
    assert (culprit.newest.version, culprit.newest.error, culprit.newest.for_python) == ("9", None, None)
    assert [lib for _, lib in history.probes if lib > 4] == [9]


def test_a_bad_end_on_the_newest_release_shows_that_by_itself():
    assert culprit_of(PythonHistory(fails_if(lambda minor, lib: lib >= 3)), bad=9).newest.version == "9"


def test_the_newest_release_is_the_one_that_this_python_can_install_and_says_so():
    history = PythonHistory(fails_if(lambda minor, lib: lib >= 3), installs=lambda minor, lib: lib < 8 or minor >= 12)
    newest = culprit_of(history).newest
    assert (newest.version, newest.for_python) == ("7", "3.11")


def test_a_fix_is_found_behind_a_newer_breakage_and_the_pin_keeps_both_out():
    culprit = culprit_of(PythonHistory(lambda minor, lib: {3: FAIL, 4: FAIL, 8: OUTAGE, 9: OUTAGE}.get(lib, PASS)))
    assert (culprit.fixed_in, culprit.pin) == ("5", "lib<3")
    assert culprit.newest.error == "HTTPError: Service Unavailable"


def test_a_release_that_mends_only_some_of_the_tests_is_no_fix():
    second = "test_p.py::test_second"

    def outcome(minor, lib):
        failing = [test for test, last in ((TEST, 5), (second, 9)) if 3 <= lib <= last]
        outcomes = {test: Outcome.FAILED if test in failing else Outcome.PASSED for test in (TEST, second)}
        report = Report(outcomes=outcomes, failures=tuple(FAILURE.but(test=test) for test in failing))
        return SuiteResult(status=Status.FAILED if failing else Status.PASSED, report=report)

    culprit = culprit_of(PythonHistory(outcome))
    assert (culprit.fixed_in, culprit.pin, culprit.newest.version) == (None, "lib<3", "9")


def test_the_newest_release_that_the_other_pins_allow_is_tried():
    newest = culprit_of(PythonHistory(fails_if(lambda minor, lib: lib >= 3), last_that_resolves=6)).newest
    assert (newest.version, newest.for_the_pins, newest.for_python) == ("6", True, None)
    assert culprit_of(PythonHistory(fails_if(lambda minor, lib: 3 <= lib <= 5), last_that_resolves=6)).fixed_in == "6"


@pytest.mark.parametrize(
    ("is_broken", "fixed_in", "newest"),
    [
        (lambda minor, lib: 3 <= lib <= 8, "9", None),
        (lambda minor, lib: lib >= 3, None, "9"),
        (lambda minor, lib: lib >= 3 and minor < 12, None, "7"),
    ],
)
def test_with_no_python_chosen_the_newest_release_runs_on_one_that_can_install_it(is_broken, fixed_in, newest):
    history = PythonHistory(fails_if(is_broken), installs=lambda minor, lib: lib < 8 or minor >= 12)
    (culprit,) = history.search((None, 1), (None, 4), any_python=True).culprits
    assert (culprit.fixed_in, culprit.newest and culprit.newest.version) == (fixed_in, newest)


def test_a_range_as_an_end_stands_for_its_newest_release():
    history = PythonHistory(fails_if(lambda minor, lib: lib >= 5))
    assert history.search((None, "<4"), (None, ">=5,<7")).culprits[0].first_bad == "5"
    assert {lib for _, lib in history.probes[:2]} == {3, 6}
    assert history.search((None, "<1"), (None, 6)).notes == ("The index has no release that matches lib<1.",)
