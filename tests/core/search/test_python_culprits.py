"""Searches whose ends are on different versions of Python."""

import pytest

from support.python_history import PythonHistory, blamed, fails_if
from support.simulator import FAIL, OUTAGE, PASS


@pytest.mark.parametrize("libs", [(4, 4), (2, 8)])
@pytest.mark.parametrize("first_bad", [10, 11, 13])
def test_python_is_blamed_by_minor_version_whether_or_not_packages_changed_too(libs, first_bad):
    report = PythonHistory(fails_if(lambda minor, lib: minor >= first_bad)).search(("3.9", libs[0]), ("3.13", libs[1]))
    assert blamed(report) == [("python", f"3.{first_bad - 1}", f"3.{first_bad}")]
    (culprit,) = report.culprits
    assert [change.package for change in culprit.changes] == ["python"]
    assert culprit.pin is None
    assert culprit.proof.good_job and culprit.proof.bad_job


def test_a_package_is_blamed_and_searched_on_the_bad_ends_python():
    history = PythonHistory(fails_if(lambda minor, lib: lib >= 6))
    assert blamed(history.search(("3.10", 2), ("3.12", 8))) == [("lib", "5", "6")]
    assert {probe for probe in history.probes if probe[0] != 12} == {(10, 2)}


def test_old_packages_that_fail_on_the_new_python_for_another_reason_are_not_blamed_on_python():
    def outcome(minor, lib):
        if minor >= 11 and lib < 4:
            return OUTAGE
        return FAIL if lib >= 6 else PASS

    assert blamed(PythonHistory(outcome).search(("3.10", 2), ("3.12", 8))) == [("lib", "5", "6")]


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
    history = PythonHistory(fails_if(is_broken), installs=lambda minor, lib: minor - 8 <= lib <= 2 * minor - 15)
    assert blamed(history.search(("3.8", 1), ("3.13", 9))) == [expected]


def test_a_python_that_the_workers_lack_is_reported_as_untestable():
    report = PythonHistory(fails_if(lambda minor, lib: minor >= 11), absent=[11]).search(("3.10", 4), ("3.12", 4))
    assert blamed(report) == [("python", "3.10", "3.12")]
    assert report.culprits[0].range == ("3.11",)


def test_an_end_on_a_python_that_the_workers_lack_says_so():
    report = PythonHistory(fails_if(lambda minor, lib: minor >= 11), absent=[10]).search(("3.10", 4), ("3.11", 4))
    assert not report.culprits
    assert "Python 3.10 is not on PATH" in report.notes[0]


def test_with_no_good_end_older_pythons_are_tried_after_the_dates():
    assert blamed(PythonHistory(fails_if(lambda minor, lib: minor >= 11)).search(None, ("3.12", 4))) == [
        ("python", "3.10", "3.11")
    ]
    never = PythonHistory(fails_if(lambda minor, lib: True), absent=[9]).search(None, ("3.12", 4))
    assert not never.culprits
    assert "nor on Python 3.11 or 3.10," in never.notes[0]


def test_an_end_gets_a_python_that_can_install_its_pin_unless_one_was_chosen():
    history = PythonHistory(fails_if(lambda minor, lib: lib >= 8), installs=lambda minor, lib: lib < 7 or minor >= 12)
    assert blamed(history.search((None, 2), (None, 9), any_python=True)) == [("lib", "7", "8")]
    assert {minor for minor, _ in history.probes} == {12}
    assert "cannot be installed" in history.search((None, 2), (None, 9)).notes[0]
