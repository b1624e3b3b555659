"""A result that was only partly loaded answers as the whole one would, or does not answer at all."""

import pytest

from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.store.bulk_results import overviews
from jaxwatch_service.store.excerpts import Excerpts
from jaxwatch_service.store.outlines import ReportOutline
from jaxwatch_service.store.results import save_result

CRASH = Failure(test=SUITE, kind="Crash", message="SIGSEGV")
RESULTS = {
    "one failed": SuiteResult(
        status=Status.FAILED,
        report=Report(
            outcomes={"a.py::good": Outcome.PASSED, "a.py::bad": Outcome.FAILED},
            failures=(Failure(test="a.py::bad", kind="ValueError", message="no"),),
        ),
    ),
    "crashed before any test": SuiteResult(status=Status.CRASHED, report=Report(failures=(CRASH,))),
    "crashed after another test": SuiteResult(
        status=Status.CRASHED, report=Report(outcomes={"b.py::first": Outcome.PASSED}, failures=(CRASH,))
    ),
    "skipped another test": SuiteResult(status=Status.PASSED, report=Report(outcomes={"b.py::first": Outcome.SKIPPED})),
}


@pytest.fixture
def session(new_harness):
    with new_harness(matrix=None).database.writing() as session:
        yield session


def test_partial_results_answer_as_the_whole_one_does(session):
    rows = {case: save_result(session, "app", whole) for case, whole in RESULTS.items()}
    for case, whole in RESULTS.items():
        row = rows[case]
        for test in ("a.py::good", "a.py::bad", "a.py::never_seen", SUITE, INSTALL):
            excerpt = Excerpts(session, "app", [test]).result(row, with_errors=True)
            for partial in (excerpt, overviews(session, [row])[row.id]):
                where = (case, test, type(partial))
                assert partial.passes(test) == whole.passes(test), where
                assert partial.failure_of(test) == whole.failure_of(test), where
                assert partial.report.has_outcomes == whole.report.has_outcomes, where
                assert partial.report.has_passes == whole.report.has_passes, where


def test_an_excerpt_refuses_questions_about_a_test_that_it_left_out(session):
    row = save_result(session, "app", RESULTS["one failed"])
    excerpt = Excerpts(session, "app", ["a.py::bad"]).result(row)
    assert excerpt.report.outcomes == {"a.py::bad": Outcome.FAILED}
    for ask in (excerpt.passes, excerpt.failure_of, excerpt.report.skips):
        with pytest.raises(LookupError, match=r"a\.py::good"):
            ask("a.py::good")


def test_an_outline_cannot_be_asked_about_tests(session):
    row = save_result(session, "app", RESULTS["one failed"])
    session.expire_all()
    assert row.outline.status is Status.FAILED
    assert not hasattr(row.outline, "passes")
    assert not hasattr(row.outline.report, "passes")


def test_every_field_of_a_report_is_stored_somewhere():
    with_tables_of_their_own = {"outcomes", "failures", "durations", "remarks", "metrics"}
    assert Report.model_fields.keys() == ReportOutline.model_fields.keys() | with_tables_of_their_own
