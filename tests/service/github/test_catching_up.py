"""Webhooks that never arrive are made up for, once each. No worker takes part."""

from dataclasses import replace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from jaxwatch_service.github.catch_up import rounds
from jaxwatch_service.github.catch_up.rounds import CatchUp
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.deliveries import handle_next
from jaxwatch_service.http.api.webhook_routes import router
from jaxwatch_service.settings import GitHubSettings
from jaxwatch_service.store.tables import CursorRow, DeliveryRow, JobRow, OutboxRow
from support.fakes import github_people
from support.fakes.github import SECRET, TOKEN, Refusal
from support.workspace import eventually

PROJECT = "matrix: {packages: {jax: 0.6.0}}, suites: {quick: {}, extra: {triggers: comment}}"


class Server:
    """The service in the test's own thread. Webhooks reach it while `is_up`."""

    def __init__(self, harness, github, as_app):
        self.harness, self.service, self.is_up = harness, harness.service, True
        harness.configure(f"projects: {{app: {{source: '{github.clone_url}', {PROJECT}}}}}")
        key = github.variables(as_app=True)["JAXWATCH_GITHUB_PRIVATE_KEY"]
        login = {"app_id": "7", "private_key": key} if as_app else {"token": TOKEN}
        settings = GitHubSettings(api_url=f"{github.origin}/api/v3", webhook_secret=SECRET, **login)
        self.service.policy = replace(self.service.policy, github=settings)
        self._client = GitHub(settings)
        app = FastAPI()
        app.state.service = self.service
        app.include_router(router)
        self._webhooks = TestClient(app)

    def post(self, url, **request):
        if not self.is_up:
            raise github_people.httpx.ConnectError("refused")
        if b'"merge_group"' in request["content"] and not self.service.policy.github.app_id:
            return github_people.httpx.Response(202)  # GitHub sends this event only to an App
        return self._webhooks.post(url, **request)

    def replica(self):
        return CatchUp(self.service, self._client)

    def handle(self):
        while handle_next(self.service, self._client):
            pass
        assert self._all(select(DeliveryRow.problem).where(DeliveryRow.state != "done")) == []

    def restart(self):
        self.is_up = True
        self.replica().run_if_due()
        self.handle()

    def stop(self):
        self.handle()
        self.is_up = False

    def started(self):
        """Each run's commit and state, oldest first."""
        with self.harness.database.reading() as session:
            jobs = session.scalars(select(JobRow).filter_by(kind="source").order_by(JobRow.id))
            return [(job.task.source.ref, job.run.state) for job in jobs]

    def reactions(self):
        wanted = self._all(select(OutboxRow.wanted).filter_by(kind="reaction").order_by(OutboxRow.id))
        return [reaction["content"] for reaction in wanted]

    def _all(self, query):
        with self.harness.database.reading() as session:
            return session.scalars(query).all()


@pytest.fixture(params=["app", "token"])
def server(harness, github, request, monkeypatch):
    """A server that has started, and has had one webhook: a comment that is no command."""
    server = Server(harness, github, as_app=request.param == "app")
    monkeypatch.setattr(github_people.httpx, "post", server.post)
    monkeypatch.setattr(rounds, "_SECONDS_PER_CALL", 0)
    github.git.commit("Start")
    github.hook, server.is_up = "/webhooks/github", False
    github.push_to_pull(9, {"old": "1"})
    github.say(9, "/te-ci extra")  # before jaxwatch was installed
    github.close_pull(9)
    server.restart()
    github.say(9, "Thanks")
    server.restart()
    return server


def push(github, **options):
    commit = github.git.commit("Move on")
    return commit, github.announce_push(**options)


def test_each_missed_event_acts_once_even_if_its_webhook_comes_after_all(github, server):
    github.push_to_pull(1, {"a": "1"})
    github.push_to_pull(2, {"b": "1"})
    closed, pushed_over = github.head(1), github.head(2)
    server.stop()
    commit, late = push(github)
    missed = [late, github.close_pull(1), github.push_to_pull(2, {"b": "2"}), github.push_to_pull(3, {"c": "1"})]
    missed.append(github.say(3, "/te-ci extra"))
    expected = [(closed, "cancelled"), (pushed_over, "cancelled")]
    expected += [(sha, "running") for sha in (commit, github.head(2), github.head(3), github.head(3))]
    server.restart()
    assert (server.started(), server.reactions()) == (expected, ["rocket"])

    github.say(3, "/te-ci cancel")  # so that anything which acted again would start a run
    for payload in missed:
        github.deliver(payload)
    server.restart()
    assert server.started() == [*expected[:-2], *[(github.head(3), "cancelled")] * 2]
    assert server.reactions() == ["rocket", "+1"]


def test_a_webhook_that_is_stored_but_not_yet_handled_is_not_doubled(github, server):
    commit, _ = push(github)
    github.push_to_pull(1, {"a": "1"})
    github.say(1, "/te-ci cancel")
    server.restart()
    assert server.started() == [(commit, "running"), (github.head(1), "cancelled")]


def test_a_branch_that_really_returns_to_a_polled_commit_runs_again(github, server):
    first, _ = push(github, send=False)
    server.restart()
    second, _ = push(github)
    github.git.git("reset", "--hard", first)
    github.announce_push()
    server.restart()
    assert server.started() == [(first, "cancelled"), (second, "cancelled"), (first, "running")]


def test_a_pull_request_that_was_reopened_runs_again(github, server):
    github.push_to_pull(1, {"a": "1"})
    github.close_pull(1)
    server.stop()
    github.reopen_pull(1)
    server.restart()
    assert server.started() == [(github.head(1), "cancelled"), (github.head(1), "running")]


def test_a_missed_push_does_not_undo_a_later_cancel(github, server):
    github.push_to_pull(1, {"a": "1"}, send=False)
    github.say(1, "/te-ci")
    github.say(1, "/te-ci cancel")
    server.restart()
    assert server.started() == [(github.head(1), "cancelled")]


@pytest.mark.parametrize("is_up", [True, False])
def test_a_merge_group_runs_once_however_it_is_heard_of(github, server, is_up):
    github.push_to_pull(1, {"a": "1"})
    server.stop()
    server.is_up = is_up
    group = github.enqueue(1)
    server.handle() if is_up else server.restart()
    assert server.started()[1:] == [(group, "running")]
    server.restart()
    server.stop()
    github.dequeue(1)
    server.restart()
    assert server.started()[1:] == [(group, "cancelled")]


def test_a_repository_joins_while_the_service_is_down(github, server):
    server.harness.configure("admit: acme/*")
    server.stop()
    commit = github.git.commit("Join", {"matrix.yaml": "projects: {app: {source: .}}"})
    github.announce_push()
    server.restart()
    assert server.started() == [(commit, "running")]


def test_old_edited_and_unpermitted_commands_start_nothing(github, server):
    github.push_to_pull(1, {"a": "1"}, fork=True)
    server.stop()
    github.edit_comment(github.say(1, "Nice"), "/te-ci")
    github.say(1, "/te-ci", login="stranger")
    server.restart()
    assert (server.started(), server.reactions()) == ([], ["-1"])


@pytest.mark.parametrize("afterwards", ["nothing", "a new commit", "the withdrawn commit"])
def test_a_missed_approval_runs_only_the_commit_that_was_seen(github, server, afterwards):
    github.push_to_pull(1, {"a": "harmful"}, fork=True)
    withdrawn = github.head(1)
    server.stop()
    github.push_to_pull(1, {"a": "harmless"}, send=False)
    seen = github.head(1)
    github.say(1, "/te-ci", send=False)
    if afterwards != "nothing":
        github.push_to_pull(1, {"a": "harmful again"}, send=False)
    if afterwards == "the withdrawn commit":
        github.pulls[1]["head"]["sha"] = withdrawn
    server.restart()
    assert server.started() == ([(seen, "running")] if afterwards == "nothing" else [])
    assert server.reactions() == ["rocket" if afterwards == "nothing" else "confused"]
    github.say(1, "/te-ci extra")
    server.handle()
    assert server.started()[-1] == (github.head(1), "running")


def test_a_fork_that_was_opened_approved_and_pushed_to_unseen(github, server):
    server.stop()
    github.push_to_pull(1, {"a": "harmless"}, fork=True)
    seen = github.head(1)
    github.say(1, "/te-ci")
    github.push_to_pull(1, {"a": "harmful"})
    server.restart()
    is_in_the_log = bool(server.service.policy.github.app_id)  # which alone knows the commit in between
    assert [sha for sha, _ in server.started()] == ([seen] if is_in_the_log else [])


def test_a_repository_that_never_sent_a_webhook_is_left_alone(harness, github):
    server = Server(harness, github, as_app=False)
    server.restart()
    push(github)
    server.restart()
    assert (server.started(), github.calls) == ([], [])


def test_an_app_catches_the_first_webhook_of_a_repository(harness, github, monkeypatch):
    server = Server(harness, github, as_app=True)
    monkeypatch.setattr(github_people.httpx, "post", server.post)
    server.restart()
    github.hook, server.is_up = "/webhooks/github", False
    commit, _ = push(github)
    server.restart()
    assert server.started() == [(commit, "running")]


def test_a_fault_of_github_only_delays_things(github, server, monkeypatch):
    monkeypatch.setattr(server.service.closing, "wait", lambda seconds: False)
    server.stop()
    commit, _ = push(github)
    github.faults += [("GET /app/hook/deliveries/", Refusal(502), False), ("GET .*/activity", Refusal(502), False)]
    server.restart()
    assert server.started() == []
    server.restart()
    assert server.started() == [(commit, "running")]


def test_a_quiet_repository_costs_nothing_against_the_rate_limit(github, server):
    server.restart()
    github.calls.clear()
    server.restart()
    assert [status for _, url, _, status in github.calls if "/repos/" in url] == [304] * 3


def test_one_replica_catches_up_at_a_time_and_then_pauses(github, server):
    first, second, calls_meanwhile = server.replica(), server.replica(), []

    def start_the_second():
        before = len(github.calls)
        second.run_if_due()
        calls_meanwhile.append(len(github.calls) - before)
        return Refusal(429, retry_after=0)

    github.faults.append(("GET .*/activity", start_the_second, False))
    first.run_if_due()
    assert calls_meanwhile == [0]
    github.calls.clear()
    first.run_if_due()
    assert github.calls == []
    with server.harness.database.writing() as session:
        session.execute(update(CursorRow).filter_by(name="catching up").values(at=CursorRow.at - 300))
    first.run_if_due()
    assert github.calls


def test_a_round_stops_when_its_calls_are_spent_and_the_next_takes_the_rest(github, server, monkeypatch):
    monkeypatch.setattr(server.service.closing, "wait", lambda seconds: False)
    other = {"full_name": "acme/gone", "clone_url": f"{github.origin}/acme/gone.git"}
    projects = f"app: {{source: '{github.clone_url}', {PROJECT}}}, gone: {{source: '{other['clone_url']}'}}"
    server.harness.configure(f"projects: {{{projects}}}")
    github.deliver(github.say(9, "Hello", send=False) | {"repository": other})
    server.handle()

    def polled_in_a_round():
        github.say(9, "News", send=False)
        github.calls.clear()
        server.restart()
        return {url.split("/")[5].partition("?")[0] for _, url, _, _ in github.calls if "/repos/" in url}

    assert polled_in_a_round() == {"app", "gone"}
    monkeypatch.setattr(rounds, "_CALLS_AT_START", 1)
    assert [polled_in_a_round() for _ in range(3)] == [{"app"}, {"gone"}, {"app"}]
    monkeypatch.setattr(rounds, "_UNFOLLOW_SECONDS", 0)  # GitHub refuses each call about the other
    assert [polled_in_a_round() for _ in range(3)] == [{"gone"}, {"app"}, {"app"}]


@pytest.mark.slow
def test_a_real_server_catches_up_when_it_starts(jaxwatch, github, serve):
    github.git.commit("Start")
    jaxwatch.matrix(f"    source: {github.clone_url}\n    matrix: {{packages: {{jax: 0.6.0}}}}")
    serve("--no-workers", catches_up=True)
    github.push_to_pull(1, {"a": "1"}, fork=True)
    eventually(lambda: github.verdict(github.head(1)))
    serve.process.terminate()
    serve.process.wait()
    push(github)
    command = github.say(1, "/te-ci")
    serve("--no-workers", catches_up=True)
    assert github.reaction_to(command) == "rocket"
    assert sorted(run["trigger"] for run in serve.get("/runs")) == ["comment", "push"]
