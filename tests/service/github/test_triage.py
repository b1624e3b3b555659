"""What a comment, an issue and a notification claim about failures and culprits."""

import pytest

from jaxwatch_core.github.messages.commit_report import commit_report
from jaxwatch_core.github.messages.culprits import issue_body, issue_title, notification
from jaxwatch_core.github.triage import Attribution, CheckedCell, triage
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.results import SuiteResult
from support.service_harness import DAY, FRAGILE, GONE, STEADY, report

PASS, FAIL = report([STEADY, FRAGILE]), report([STEADY], [GONE])
CELL = PlannedCell(
    project="app",
    suite="tests",
    python="3.11",
    accelerator="cpu",
    packages={},
    choices={},
    env={},
    as_of=None,
    allow_failure=False,
)


def on(jax, result):
    return result.but(lock=Lock(packages=(Locked(name="jax", version=jax),), date=DAY))


def checked(result, **more):
    return CheckedCell("key", 1, 1, CELL, result, counts_for_the_check=True, **more)


def comment(result, **more):
    return commit_report([checked(result, **more)], "0" * 40, "", [], lambda run: None, is_pull=True)


@pytest.mark.parametrize(
    ("earlier", "attributions"),
    [
        (on("0.6.1", FAIL), [Attribution.FLAKY]),
        (on("0.6.0", FAIL), [Attribution.OTHER_PACKAGES]),
        (SuiteResult(status=Status.UNINSTALLABLE, reason="No solution"), []),
    ],
)
def test_a_pass_on_a_rerun_is_flaky_only_on_the_same_lock(earlier, attributions):
    assert [
        failure.attribution for failure in triage([checked(on("0.6.1", PASS), earlier=[earlier])]).failures
    ] == attributions


def test_a_pass_on_a_new_release_names_it():
    said = comment(on("0.6.1", PASS), earlier=[on("0.6.0", FAIL)])
    assert "jax 0.6.0 → 0.6.1" in said
    assert "flaky" not in said.lower()


def test_a_test_that_is_flaky_on_the_base_does_not_excuse_another_error():
    base = report([STEADY], flaky=[GONE.but(kind="TimeoutError")])
    assert [failure.attribution for failure in triage([checked(FAIL, base=base)]).failures] == [
        Attribution.PULL_REQUEST
    ]


@pytest.mark.parametrize("failure", [GONE, Failure(test="tests/test_b.py", kind="ImportError", message="gone")])
@pytest.mark.parametrize(
    ("result", "heading"),
    [
        (on("0.6.0", PASS), "Fixed by this pull request"),
        (on("0.5.3", PASS), "Failing on the base, and capped here"),
        (on("0.6.0", report([STEADY], known=[GONE])), "Failing on the base, and accepted as known here"),
        (on("0.6.0", report([STEADY], skipped=[FRAGILE])), "Failing on the base, and no longer run here"),
        (on("0.6.0", report([STEADY])), "Failing on the base, and no longer run here"),
    ],
)
def test_a_pull_request_fixes_only_tests_that_pass_on_the_same_releases(failure, result, heading):
    said = comment(result, base=on("0.6.0", report([STEADY], [failure])))
    assert [line[5:] for line in said.splitlines() if line.startswith("#### ")] == [heading, "Cells"]


@pytest.mark.parametrize(
    ("last_good", "first_bad", "title", "line"),
    [
        ("1.0", "1.1", "helper 1.1 breaks app", "helper 1.0 → 1.1 broke 1 test in app."),
        ("1.0", None, "helper 1.0 removed, which breaks app", "helper 1.0 removed, which broke 1 test in app."),
        (None, "1.0", "helper 1.0 added, which breaks app", "helper 1.0 added, which broke 1 test in app."),
    ],
)
def test_a_culprit_that_came_or_went_is_named_so(last_good, first_bad, title, line):
    fields = {"tests": (FRAGILE,), "error": "KeyError", "symptom": "", "proof": Proof(good_job=1, bad_job=2)}
    culprit = Culprit(
        project="app", suite="tests", package="helper", last_good=last_good, first_bad=first_bad, **fields
    )
    assert issue_title(culprit) == title
    assert notification(culprit, None, None).splitlines()[0] == line
    assert "None" not in issue_body(culprit, [], None, None) + comment(FAIL, base=FAIL, culprits=[culprit])
