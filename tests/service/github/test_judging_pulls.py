"""The check judges what a pull request would do to its base."""

from dataclasses import replace
from functools import partial

import pytest

from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_service.background import reconciler
from support.self_serving_project import SelfServingProject, own_matrix

LATEST = own_matrix("matrix: {packages: {jax: latest}}")
ON_THE_SERVER = "projects: {app: {source: URL, suites: {%s}}}"


@pytest.fixture
def hosted(harness, github, tmp_path):
    return partial(SelfServingProject, harness, github, tmp_path)


def test_a_stale_pull_request_is_tested_on_its_merge(hosted, github):
    project = hosted()
    opened = github.push_to_pull(1, {"notes": "mine"}, send=False)
    base = github.git.commit("Move on", own_matrix("suites: {unit: {}, more: {}}"))
    project.does(opened)
    assert {(task.recipe.suite, task.revision.merged_with) for task in project.ran} == {("unit", base), ("more", base)}
    assert f"merged with `main` at {base[:10]}" in project.summary(1)


def test_a_conflict_fails_the_check_until_a_retry_finds_none(hosted, github):
    project = hosted()
    opened = github.push_to_pull(1, {"notes": "mine"}, send=False)
    github.git.commit("Move on", {"notes": "theirs"})
    project.does(opened)
    assert project.verdict(1) == "failure"
    assert "conflicts with its base" in github.answers(1)[0]
    github.git.commit("Give way", {"notes": None})
    assert "1 passed" in project.say(1, "/te-ci retry")
    assert project.verdict(1) == "success"


def test_an_upstream_break_blocks_nobody_hides_nothing_and_is_refreshed_once_mended(hosted, harness, github):
    project = hosted(LATEST, "projects: {app: {source: URL, config: matrix.yaml, github: {issues: true}}}")
    harness.break_it()
    assert project.pull(1, {"notes": ""}) == "success"
    assert project.check(github.head(1))["output"]["title"] == "1 passed, 1 failed as on the base"
    assert f"tracked in #{github.issues[0]['number']}" in github.answers(1)[0]
    assert "`model.py:7` ([log](<https://ci.example.invalid/jobs/" in github.answers(1)[0]
    assert project.pull(2, {"breaks-tests": ""}) == "failure"
    project.push({"mended": ""})
    project.settle()
    assert project.check(github.head(1))["output"]["title"] == "1 passed"
    assert "Caused by an upstream release" not in github.answers(1)[0]
    assert project.verdict(2) == "failure"


def test_a_retry_takes_todays_matrix(hosted, github):
    project = hosted({"notes": ""}, ON_THE_SERVER % "unit: {}, old: {}, kept: {}")
    assert project.pull(1, {"breaks-old": "", "breaks-kept": ""}) == "failure"
    project.configure(ON_THE_SERVER % "unit: {}, new: {}, kept: {pytest: -x}")
    project.ran.clear()
    project.say(1, "/te-ci retry")
    at_the_head = {
        (task.recipe.suite, task.recipe.pytest) for task in project.ran if task.revision.commit == github.head(1)
    }
    assert at_the_head == {("new", ""), ("kept", "-x")}
    project.configure(ON_THE_SERVER % "unit: {}, new: {}")
    assert "2 passed" in project.say(1, "/te-ci retry")
    assert project.verdict(1) == "success"


def test_filters_choose_the_suites_of_a_pull_request(hosted, github):
    suites = "suites: {code: {paths: ['!*.md']}, docs: {paths: docs/}, old: {branches: [release/*]}}"
    project = hosted(own_matrix(suites))

    def suites_for(number, files):
        project.ran.clear()
        assert project.pull(number, files) == "success"
        return {task.recipe.suite for task in project.ran}

    assert suites_for(1, {"src/a.py": ""}) == {"code"}
    assert suites_for(2, {"docs/a/b.md": ""}) == {"docs"}
    assert suites_for(3, {"README.md": "more"}) == set()
    assert "no file of theirs has changed: `code`, `docs`" in project.summary(3)
    assert suites_for(4, own_matrix(f"{suites} # edited")) == {"code", "docs"}


def test_a_push_to_a_pull_requests_branch_runs_once(hosted, harness, github):
    project = hosted({"notes": ""}, ON_THE_SERVER % "unit: {}")
    opened = github.push_to_pull(1, {"a": ""}, send=False)
    pull = github.pulls.pop(1)
    project.receive(github.announce_push(send=False, branch="topic-1"))  # before the pull request is opened
    github.pulls[1] = pull
    project.does(opened)
    assert github.verdict(github.head(1), "jaxwatch (push)") == "skipped"
    pushed = github.push_to_pull(1, {"b": ""}, send=False)
    project.receive(github.announce_push(send=False, branch="topic-1"))
    project.does(pushed)
    assert len(project.ran) == 2
    assert (project.verdict(1), github.verdict(github.head(1), "jaxwatch (push)")) == ("success", None)


def test_a_merge_group_is_judged_like_a_pull_request(hosted, harness, github, monkeypatch):
    project = hosted(own_matrix("suites: {unit: {}, old: {}}") | {"breaks-old": ""})
    github.push_to_pull(1, {"notes": ""}, send=False)
    github.push_to_pull(2, {"breaks-unit": ""}, send=False)
    events, event = [], github._event
    monkeypatch.setattr(github, "_event", lambda _, **fields: events.append(event(False, **fields)))
    groups = [github.enqueue(1), github.enqueue(2)]
    for payload in events:
        project.receive(payload)
    project.settle()
    assert [github.verdict(group) for group in groups] == ["success", "failure"]
    assert not any(check["name"].startswith("jaxwatch (push)") for check in github.checks)


def test_a_command_for_an_accelerator_that_nobody_has_is_not_headed_by_the_other_passes(hosted, harness):
    project = hosted({"notes": ""}, ON_THE_SERVER % "unit: {}")
    project.pull(1, {"a": ""})
    harness.service.policy = replace(harness.service.policy, unmatched_seconds=0)
    project.does(project.github.say(1, "/te-ci gpu", send=False))
    reconciler.run_maintenance(harness.service)
    project.settle()
    report, result = project.github.answers(1)
    assert "Beside the matrix, 1 unavailable" in report.partition("\n### ")[2].splitlines()[0]
    assert "@maintainer" in result
    assert project.verdict(1) == "success"


def test_a_floor_past_the_last_good_release_fails_and_a_cap_is_called_one(hosted, harness, github):
    project = hosted(own_matrix() | {"requires": "jax>=0.4"})
    project.push({"notes": ""})
    project.settle()
    harness.latest["jax"] = "0.6.2"
    harness.run()
    assert project.pull(1, {"requires": "jax>=0.6"}) == "failure"
    assert "this pull request rules out the last good one" in github.answers(1)[0]
    assert project.pull(2, {"requires": "jax>=0.5"}) == "success"
    assert project.pull(3, {"requires": "jax>=0.4,<0.6"}) == "success"
    assert "Failing on the base, and capped here" in github.answers(3)[0]


def test_a_command_after_the_base_has_moved_leaves_no_pass_from_the_old_base(hosted, github):
    project = hosted(own_matrix("suites: {unit: {}, qa: {}}"))
    assert project.pull(1, {"notes": ""}) == "success"
    base = github.git.commit("Move on", {"more": ""})
    project.ran.clear()
    project.say(1, "/te-ci qa")
    assert {(task.recipe.suite, task.revision.merged_with) for task in project.ran} == {("unit", base), ("qa", base)}
    assert f"merged with `main` at {base[:10]}." in project.summary(1)
    project.ran.clear()
    project.say(1, "/te-ci qa")
    assert "unit" not in {task.recipe.suite for task in project.ran}


def test_a_retest_is_repeated_on_a_new_base(hosted, harness, github):
    project = hosted(LATEST)
    harness.break_it()
    assert project.pull(1, {"notes": ""}) == "success"
    base = github.git.commit("Move on", {"more": ""})
    project.ran.clear()
    project.say(1, "/te-ci retry")
    asked = (task.environment for task in project.ran if task.revision.merged_with == base)
    assert {wanted.choices["jax"] for wanted in asked if isinstance(wanted, ResolveRequest)} == {"latest", "0.5.3"}
    assert project.verdict(1) == "success"
