"""Which failures a pull request answers for."""

from dataclasses import replace

import pytest

from jaxwatch_core.github.checks import overall_check
from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.github.verdict import cells_to_retest
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from support.service_harness import FRAGILE, GONE, STEADY, report

AXES = {"python": "3.11", "accelerator": "cpu", "packages": {}, "choices": {}, "env": {}, "as_of": None}
CELL = PlannedCell(project="app", suite="tests", allow_failure=False, **AXES)
GREEN, BROKEN = report([STEADY, FRAGILE]), report([STEADY], [GONE])
NO_IMPORT = report([], [GONE.but(test="tests/test_b.py")])
NEW = GONE.but(test="tests/test_new.py::test_new")
JAX = Culprit(
    project="app",
    suite="tests",
    package="jax",
    last_good="0.5.3",
    first_bad="0.6.0",
    tests=(FRAGILE,),
    error="",
    symptom="",
    proof=Proof(good_job=1, bad_job=2),
)


def cell(result, base=None, key="a", **more):
    return CheckedCell(key, 1, 1, CELL, result, True, base=base, **more)


def conclusion(*cells):
    return overall_check(cells, ["a"], "/te-ci")[0]


@pytest.mark.parametrize(
    ("checked", "expected"),
    [
        (cell(BROKEN, BROKEN), "success"),
        (cell(BROKEN, GREEN), "failure"),
        (cell(BROKEN), "failure"),
        (cell(BROKEN, base_is_running=True), None),
        (cell(BROKEN, SuiteResult(status=Status.ERROR)), "failure"),
        (cell(BROKEN, BROKEN, is_new=True), "failure"),
        (cell(report([], [GONE, GONE.but(test=STEADY)]), BROKEN), "failure"),
        (cell(BROKEN, report([STEADY], [GONE.but(kind="KeyError")])), "failure"),
        (cell(BROKEN, report([STEADY], [GONE.but(frames=(Frame(path="b.py", line=1, function="f"),))])), "failure"),
        (cell(SuiteResult(status=Status.UNAVAILABLE), SuiteResult(status=Status.UNAVAILABLE)), "failure"),
        (cell(NO_IMPORT, NO_IMPORT), "failure"),
        (cell(NO_IMPORT, NO_IMPORT, base_is_running=True), None),
    ],
)
def test_only_a_failure_that_is_the_same_on_the_base_is_excused(checked, expected):
    assert conclusion(checked) == expected


def test_tests_that_an_upstream_release_broke_are_judged_on_the_last_good_one():
    broken = cell(NO_IMPORT, NO_IMPORT, culprits=[JAX])
    assert cells_to_retest([broken]) == [(broken, {"jax": "0.5.3"})]
    assert conclusion(broken) is None
    retest = cell(GREEN, GREEN, "b", retests="a")
    assert overall_check([broken, retest], ["a"], "") == ("success", "1 passed, 1 failed as on the base")
    assert conclusion(broken, replace(retest, result=BROKEN)) == "failure"
    assert conclusion(cell(GREEN), replace(retest, result=BROKEN)) == "success"
    assert cells_to_retest([broken, cell(GREEN, key="pinned")]) == []


@pytest.mark.parametrize(
    ("on_the_last_good", "expected"),
    [
        (report([STEADY, FRAGILE, NEW.test]), "success"),
        (report([STEADY, FRAGILE], [NEW]), "failure"),
        (report([STEADY, FRAGILE], skipped=[NEW.test]), "failure"),
    ],
)
def test_a_new_test_with_the_releases_error_is_excused_only_by_a_pass(on_the_last_good, expected):
    broken = cell(report([STEADY], [GONE, NEW]), BROKEN, culprits=[JAX])
    assert conclusion(broken) is None
    assert conclusion(broken, cell(on_the_last_good, GREEN, "b", retests="a")) == expected


@pytest.mark.parametrize("failure", [NEW.but(kind="KeyError"), GONE.but(test=STEADY)])
def test_a_release_excuses_no_other_error_and_no_test_that_passes_on_the_base(failure):
    assert conclusion(cell(report([], [GONE, failure]), BROKEN, culprits=[JAX])) == "failure"


def test_the_title_leads_with_cells_beside_the_matrix_that_did_not_pass():
    on_a_gpu = replace(cell(SuiteResult(status=Status.UNAVAILABLE), key="gpu"), counts_for_the_check=False)
    title = "Beside the matrix, 1 unavailable. In it: 1 passed"
    assert overall_check([cell(GREEN), on_a_gpu], ["a"], "") == ("success", title)
