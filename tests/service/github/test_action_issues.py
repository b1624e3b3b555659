"""The issues of the GitHub Action, whose store may be lost between any two jobs."""

import pytest

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_service.github.action_issues import keep_issues
from jaxwatch_service.settings import GitHubSettings, Policy
from support.fakes.git_data import Refusal
from support.fakes.github import ACTIONS_TOKEN
from support.service_harness import FRAGILE, GONE, STEADY, report

MATRIX = "projects: {app: {source: ., matrix: {packages: {jax: latest}}, suites: {quick: {triggers: [push, schedule]}, long: {triggers: [schedule]}}}}"


@pytest.fixture
def job(new_harness, github):
    """Gives a function that runs the matrix on a jax, keeps the issues, and returns the numbers that it wrote."""
    stores = []

    def run(jax, evicted=False, **request):
        if evicted or not stores:
            stores.append(harness := new_harness(MATRIX))
            settings = GitHubSettings(api_url=f"{github.origin}/api/v3", token=ACTIONS_TOKEN)
            harness.service.policy = Policy(depth="release", remedies=False, github=settings)
            harness.suite = lambda _, lock: (
                report([STEADY], [GONE]) if lock.releases["jax"] >= "0.6" else report([STEADY, FRAGILE])
            )
            harness.latest["jax"] = "0.5.0"
            harness.run(**request)
        stores[-1].latest["jax"] = jax
        stores[-1].run(**request)
        return keep_issues(stores[-1].service, github.name)

    return run


@pytest.mark.slow
def test_a_cause_has_one_issue_whatever_is_lost(job, github):
    github.faults.append(("POST .*/issues", Refusal(502, "Bad gateway"), True))
    job("0.6.2")
    (issue,) = github.issues
    assert job("0.6.2") == []

    job("0.6.1", evicted=True)
    assert github.issues == [issue] and "jax 0.6.1 (latest)" in issue["body"]

    assert job("0.5.0", evicted=True, trigger="push") == []  # which leaves out a suite
    assert job("0.5.0", trigger="schedule") == [issue["number"]]
    assert issue["state"] == "closed" and "Every cell passes" in issue["body"]
    assert job("0.5.0") == []

    job("0.6.2", evicted=True)
    assert github.issues == [issue] and issue["state"] == "open"


def test_an_issue_that_a_person_closed_stays_closed(job, github):
    job("0.6.2")
    (issue,) = github.issues
    issue["state"] = "closed"
    assert job("0.6.1", evicted=True) == [issue["number"]]
    assert github.issues == [issue] and issue["state"] == "closed"


def test_a_copy_of_the_hidden_line_does_not_make_an_issue_the_actions(job, github):
    job("0.6.2")
    (copy,) = github.issues
    copy["user"] = {"login": "stranger", "type": "User"}
    assert job("0.6.2") == [github.issues[1]["number"]]


def test_a_missing_permission_is_named(job, github):
    github.faults.append(("POST .*/issues", Refusal(403, "Resource not accessible by integration"), False))
    with pytest.raises(JaxwatchError, match="issues: write"):
        job("0.6.2")
    assert job("0.6.2") == [github.issues[0]["number"]]
