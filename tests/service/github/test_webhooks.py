"""What may start a run, and what GitHub's faults must not lose. No worker takes part."""

import time

import httpx
import pytest

from support.fakes.github import Refusal
from support.workspace import eventually

SUITES = """
    github: {allow: Friend}
    matrix: {packages: {jax: 0.6.0}}
    suites:
      jax0: {tags: [jax, L0]}
      jax1: {tags: [jax, L1], triggers: comment}
"""


@pytest.fixture(autouse=True)
def project(jaxwatch, github):
    github.git.commit("Start")
    jaxwatch.matrix(f"    source: {github.clone_url}{SUITES}")


def started(serve):
    """Each run's commit and state, oldest first."""
    sources = [job for job in serve.get("/jobs")[::-1] if job["kind"] == "source"]
    return [
        (serve.get(f"/jobs/{job['id']}")["task"]["source"]["ref"], serve.get(f"/runs/{job['run']}")["state"])
        for job in sources
    ]


def catch_up(github, number=1):
    """Deliveries are handled in order, so once this one is answered, so are all before it."""
    assert github.reaction_to(github.say(number, "/te-ci help")) == "+1"


def test_nothing_starts_that_should_not(github, serve, index):
    index.add("jax", "0.6.2")
    serve("--no-workers")
    github.push_to_pull(1, {"a": "1"}, fork=True)
    command = github.say(1, "/te-ci", send=False)
    assert github.deliver(command, secret="a guess").status_code == 401
    assert httpx.post(github.hook, json=command).status_code == 401
    assert github.reaction_to(github.say(1, "/te-ci", login="stranger")) == "-1"
    for body in ("> /te-ci", "```\n/te-ci\n```", "try `/te-ci`"):
        github.say(1, body)
    github.say(1, "/te-ci", action="edited")
    github.say(1, "/te-ci", kind="Bot")
    for words in ("evil==1.0", "jax==git:main", "jax==0.6.9", "jax L2", "0" * 40):
        assert github.reaction_to(github.say(1, f"/te-ci {words}")) == "confused"
    assert "Did you mean `jax==0.6.2`?" in github.wait_for_answer(1, "is not on the index")
    assert started(serve) == []
    assert github.verdict(github.head(1)) == "action_required"

    command = github.say(1, "/te-ci L1 jax==0.6.2 gpu", login="friend")
    assert github.reaction_to(command) == "rocket"
    (cell,) = serve.get("/runs/1")["cells"]
    assert cell["suite"] == "jax1"
    assert cell["packages"] == {"jax": "0.6.2"}
    assert cell["accelerator"] == "gpu"
    github.reaction_to(github.say(1, "/te-ci cancel"))
    github.deliver(command)  # a replay, under a new delivery id
    catch_up(github)
    assert started(serve) == [(github.head(1), "cancelled")]


@pytest.mark.parametrize("push_is_announced", [True, False])
def test_a_push_that_races_the_approval_does_not_run(github, serve, push_is_announced):
    serve("--no-workers")
    github.push_to_pull(1, {"a": "harmless"}, fork=True)
    seen, command = github.head(1), github.say(1, "/te-ci", send=False)
    github.push_to_pull(1, {"a": "harmful"}, send=push_is_announced)
    github.deliver(command)
    github.reaction_to(command)
    assert started(serve) == [(seen, "running")]


def test_a_fork_that_no_webhook_told_of_needs_its_commit_named(github, serve):
    serve("--no-workers")
    github.push_to_pull(1, {"a": "harmless"}, fork=True, send=False)
    command = github.say(1, "/te-ci", send=False)
    github.push_to_pull(1, {"a": "harmful"}, send=False)
    github.deliver(command)
    github.wait_for_answer(1, f"/te-ci {github.head(1)}")
    assert started(serve) == []
    github.reaction_to(github.say(1, f"/te-ci {github.head(1)}"))
    assert started(serve) == [(github.head(1), "running")]


def test_a_new_push_or_closing_cancels_and_a_late_delivery_changes_nothing(github, serve):
    serve("--no-workers", as_app=False)
    github.push_to_pull(1, {"a": "1"})
    first, late = github.head(1), github.push_to_pull(1, {"a": "2"}, send=False)
    github.push_to_pull(1, {"a": "3"})
    github.deliver(late)
    catch_up(github)
    assert started(serve) == [(first, "cancelled"), (github.head(1), "running")]
    eventually(lambda: (github.verdict(first), github.verdict(github.head(1))) == ("error", "pending"))
    github.close_pull(1)
    eventually(lambda: started(serve)[1][1] == "cancelled")


@pytest.mark.parametrize("as_app", [True, False])
@pytest.mark.slow
def test_limits_outages_and_expired_tokens_lose_nothing_and_repeat_nothing(github, serve, as_app):
    serve("--no-workers", as_app=as_app)
    github.push_to_pull(1, {"a": "1"}, send=False)
    for number in range(150):
        github.say(1, f"<!-- jaxwatch {number} --> chatter", login="stranger", send=False)
    github.faults += [
        ("GET .*/permission", Refusal(502), False),
        (
            "GET .*/pulls/1",
            lambda: Refusal(403, x_ratelimit_remaining=0, x_ratelimit_reset=int(time.time()) + 1),
            False,
        ),
        ("POST .*/reactions", Refusal(429, retry_after=1), False),
        ("POST .*/issues/1/comments", Refusal(502), True),
        ("POST .*/(check-runs|statuses)", Refusal(500), True),
    ]
    assert github.reaction_to(github.say(1, "/te-ci")) == "rocket"
    eventually(lambda: not github.faults)
    github.tokens = {token for token in github.tokens if not token.startswith("ghs_")}
    github.say(1, "/te-ci cancel")
    github.wait_for_answer(1, "2 cancelled")
    eventually(lambda: github.verdict(github.head(1)) in ("cancelled", "error"))
    overall = [
        check for check in (*github.checks, *github.statuses) if check.get("name", check.get("context")) == "jaxwatch"
    ]
    assert len(github.answers(1)) == 1
    assert len(started(serve)) == 1
    assert len(overall) == (1 if as_app else 2)


def test_a_restart_in_the_middle_of_a_delivery_or_a_write(github, serve):
    def dying():
        serve.process.kill()
        serve.process.wait()
        return Refusal(500)

    github.faults += [("GET .*/pulls/1", dying, False), ("POST .*/issues/1/comments", dying, True)]
    serve("--no-workers", JAXWATCH_LEASE_SECONDS="1")
    github.push_to_pull(1, {"a": "1"}, send=False)
    github.say(1, "/te-ci")
    for left in (1, 0):
        eventually(lambda left=left: len(github.faults) == left and serve.process.poll() is not None)
        serve("--no-workers", JAXWATCH_LEASE_SECONDS="1")
    github.say(1, "/te-ci cancel")
    github.wait_for_answer(1, "2 cancelled")
    assert len(github.answers(1)) == 1
    assert len(started(serve)) == 1


def test_without_a_secret_webhooks_are_refused(jaxwatch, github):
    github.hook = f"{jaxwatch.serve('--no-workers')[1]}/webhooks/github"
    assert github.deliver({"zen": ""}, secret="").status_code == 403
