"""What a job of the GitHub Action does for each event."""

from datetime import date

import pytest

from jaxwatch_core.github.actions import ActionJob, job_for, storage_names
from jaxwatch_core.model.base import UsageError

PAYLOAD = {"repository": {"default_branch": "trunk"}, "merge_group": {"base_sha": "ahead"}}


@pytest.mark.parametrize(
    ("event", "ref", "attempt", "job"),
    [
        ("schedule", "refs/heads/trunk", 1, ActionJob("schedule", keeps_history=True)),
        ("schedule", "refs/heads/trunk", 2, ActionJob("schedule")),
        ("push", "refs/heads/trunk", 1, ActionJob("push", keeps_history=True)),
        ("push", "refs/heads/trunk", 2, ActionJob("push")),
        ("push", "refs/heads/main", 1, ActionJob("push")),
        ("push", "refs/tags/trunk", 1, ActionJob("push")),
        ("workflow_dispatch", "refs/heads/trunk", 1, ActionJob(None, keeps_history=True)),
        ("workflow_dispatch", "refs/heads/topic", 1, ActionJob(None)),
        ("pull_request", "refs/pull/7/merge", 1, ActionJob("pull_request", base="tested^1")),
        ("merge_group", "refs/heads/gh-readonly-queue/trunk/pr-7", 1, ActionJob("pull_request", base="ahead")),
    ],
)
def test_only_a_first_attempt_on_the_default_branch_keeps_its_history(event, ref, attempt, job):
    assert job_for(event, PAYLOAD, ref, "tested", attempt) == job


@pytest.mark.parametrize("event", ["pull_request", "pull_request_target", "issue_comment", "workflow_run"])
def test_an_event_about_a_pull_request_that_checks_out_the_default_branch_is_refused(event):
    with pytest.raises(UsageError):
        job_for(event, PAYLOAD, "refs/heads/trunk", "tested", 1)


def test_the_history_gets_a_key_in_each_run_and_the_packages_in_each_week():
    monday, sunday, next_monday = (storage_names("a", "test", str(day), date(2027, 1, day)) for day in (4, 10, 11))
    assert monday["history-key"] != sunday["history-key"]
    assert monday["packages-key"] == sunday["packages-key"] != next_monday["packages-key"]
