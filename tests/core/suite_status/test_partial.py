"""What `--failed` runs after a cell's results, and the cell in which nothing was selected."""

import pytest

from jaxwatch_core.model.results import NO_PASSES, SUITE, Failure, Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuitePart
from jaxwatch_core.suite_status.partial import LastFailed, judge_empty_part, last_failed, shards_for
from support.service_harness import report

A, B, C = "a.py::a", "a.py::b", "c.py::c"
WHOLE = LastFailed(is_whole_suite=True)
SOME = SuitePart(arguments=("-k", "x"))
NOTHING_SELECTED = SuiteResult(status=Status.UNAVAILABLE, report=Report(selected_nothing=True))


def result(passed=(), failed=(), skipped=(), kind="ValueError"):
    return report(passed, [Failure(test=test, kind=kind, message="") for test in failed], skipped=skipped)


def only(*tests):
    return LastFailed(frozenset(tests))


@pytest.mark.parametrize(
    ("whole", "left"),
    [
        (result([A]), only()),
        (result([A], [B, "c.py"]), only(B, "c.py")),
        (result([A], [B, SUITE]), WHOLE),
        (result([A], [B]).but(status=Status.CRASHED), WHOLE),
        (result([A], [B]).but(status=Status.TIMED_OUT), WHOLE),
        (SuiteResult(status=Status.UNINSTALLABLE), WHOLE),
        (SuiteResult(status=Status.ERROR), WHOLE),
    ],
)
def test_a_whole_run_replaces_all_that_came_before(whole, left):
    assert last_failed([(None, result([], [C])), (None, whole)]) == left
    assert last_failed([(None, result([], [SUITE])), (SuitePart(), whole)]) == left


RERUNS = {
    "one is fixed": ([A, B], result([A], [B]), only(B)),
    "-x stops at the first": ([A, B], result([], [A]), only(A, B)),
    "a crash cuts one off": ([A, C], result([], [A]).but(status=Status.CRASHED), only(A, C)),
    "an edit breaks conftest.py": ([A], result([], [SUITE]), only(A)),
    "an edit breaks the import": ([A], result([], ["a.py"]), only(A, "a.py")),
    "the file imports again": (["a.py"], result([A], [B]), only(B)),
    "a test is renamed": ([A, C], result([], [B]), only(B, C)),
    "its file is renamed": ([A], result([], [C]), only(C)),
    "its file is deleted": ([A], result([C]), only()),
    "its file is emptied": ([A], NOTHING_SELECTED, WHOLE),
    "it passes, and the script then fails": ([A], result([A], [SUITE]), WHOLE),
    "it is skipped, and so nothing passes": ([A], result([], [SUITE], [A], NO_PASSES), WHOLE),
    "the index is down": ([A], SuiteResult(status=Status.ERROR), only(A)),
}


@pytest.mark.parametrize(("failed", "rerun", "left"), RERUNS.values(), ids=RERUNS)
def test_running_the_failed_tests_again(failed, rerun, left):
    assert last_failed([(None, result([], failed)), (SuitePart(tests=tuple(failed)), rerun)]) == left


def test_arguments_clear_only_the_tests_that_they_ran():
    before = (None, result([], [A, B, "c.py"]))
    assert last_failed([before, (SOME, result([A, C]))]) == only(B, "c.py")
    assert last_failed([before, (SOME, NOTHING_SELECTED)]) == only(A, B, "c.py")
    assert last_failed([(None, result([], [SUITE])), (SOME, result([A]))]) == WHOLE
    assert last_failed([(None, result([A])), (SOME, result([], [A]))]) == only(A)
    assert not last_failed([(None, result([A])), (SOME, result([], [SUITE]))]), "a mistyped option is no failed test"


def test_a_few_tests_need_few_shards_but_a_file_may_need_all():
    assert [shards_for(SuitePart(tests=tests), 4) for tests in [(A,), (A, B), ("a.py",), ()]] == [1, 2, 4, 4]


def test_selecting_nothing_is_neither_a_pass_nor_a_failure():
    assert judge_empty_part(result([], [SUITE], ["skipped.py"], NO_PASSES)).status is Status.UNAVAILABLE
    assert judge_empty_part(result([], [SUITE], [A], NO_PASSES)) is None
    assert judge_empty_part(result([], [SUITE])) is None
