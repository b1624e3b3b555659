"""GitHub's documented limits, and what a public pull request may learn."""

from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import update

from jaxwatch_core.github.events import parse_event
from jaxwatch_service.github import outbox
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.comment_commands import CommentHandler
from jaxwatch_service.settings import GitHubSettings
from jaxwatch_service.store.tables import CursorRow
from support.fakes.github import TOKEN, FakeGitHub, Refusal


@pytest.fixture
def github(tmp_path):
    with closing(FakeGitHub(tmp_path / "hosted")) as fake:
        fake.client = GitHub(GitHubSettings(api_url=f"{fake.origin}/api/v3", token=TOKEN))
        yield fake


def test_an_hours_creations_are_kept_for_each_owner_and_cells_give_way(new_harness, monkeypatch):
    assert outbox._CREATIONS_PER_HOUR + max(outbox._BURST.values()) < 500
    monkeypatch.setattr(outbox, "_BURST", {outbox.URGENT: 4.5, outbox.LATER: 2.5})
    harness, sent = new_harness(), Counter()

    def send(target, rank, count, text="first"):
        with harness.database.writing() as session:
            session.execute(update(CursorRow).where(CursorRow.name == "outbox").values(at=0))
            for number in range(count):
                outbox.want(session, f"{target} {rank} {number}", "check", target, {"text": text}, rank)
        sent.clear()
        while outbox.send_next(harness.service, {"check": lambda write: sent.update([write.target]) or 1}):
            pass
        return sent[target]

    assert [send("a/x", outbox.LATER, 9), send("a/y", outbox.URGENT, 9), send("b/x", outbox.URGENT, 2)] == [3, 2, 2]
    assert send("a/x", outbox.LATER, 9, "edited") == 3


def test_the_pause_grows_while_a_secondary_limit_lasts(github):
    def wait_after_a_write():
        github.client._quiet_until = 0
        github.faults.append(("POST", Refusal(403, "You have exceeded a secondary rate limit"), False))
        with pytest.raises(GitHubError) as raised:
            github.client.call("POST", github.name, "/issues", {})
        return raised.value.wait

    assert [wait_after_a_write() for _ in range(3)] == [60, 120, 240]
    github.client._quiet_until = 0
    github.client.call("POST", github.name, "/issues", {})
    assert wait_after_a_write() == 60


@pytest.mark.parametrize("is_private", [False, True])
def test_a_public_upstreams_pull_request_runs_no_private_project(new_harness, github, is_private):
    sources = {
        "open": f"{github.origin}/acme/open.git",
        "elsewhere": "https://git.test/a/open",
        "closed": f"{github.origin}/acme/closed.git",
        "unseen": f"{github.origin}/acme/unseen.git",
        "password": "https://me:hunter2@git.test/a/password",
        "ssh": "git@git.test:a/ssh.git",
    }
    github.is_private = {"acme/open": False, "acme/closed": True}
    harness = new_harness(f"upstreams: {{lib: '{github.clone_url}'}}\nprojects: {sources}")
    github.git.commit("Start")
    github.push_to_pull(1, {"a": "1"}, send=False)
    payload = github.say(1, "/te-ci", send=False)
    payload["repository"]["private"] = is_private
    effect = CommentHandler(harness.service, github.client, parse_event(payload)).effect()
    with harness.database.writing() as session:
        effect(session)
    assert {run["project"] for run in harness.api("/runs")} == (set(sources) if is_private else {"open"})
