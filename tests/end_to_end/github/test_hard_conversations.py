"""Conversations in which the order of events, or a change of the matrix, could mislead."""

import os
from contextlib import closing
from datetime import UTC, datetime

import httpx
import pytest
from sqlalchemy import text

from jaxwatch_service.store.database import Database, url_of
from support.fakes.github import Refusal
from support.workspace import BAD, GOOD, USES_LIB, eventually, pyproject

OWN = "import app\ndef test_own():\n    assert app.VALUE == 1\n"


def commits_started(serve):
    sources = [job for job in serve.get("/jobs")[::-1] if job["kind"] == "source"]
    return [serve.get(f"/jobs/{job['id']}")["task"]["source"]["ref"] for job in sources]


# Each row is work that the service has yet to do. One statement sees them all at the same moment.
UNFINISHED_WORK = text("""
    SELECT 'run' FROM runs WHERE state = 'running'
    UNION ALL SELECT 'delivery' FROM deliveries WHERE state = 'pending'
    UNION ALL SELECT 'report' FROM commits WHERE shown IS NOT NULL
    UNION ALL SELECT 'announcement' FROM marks
        WHERE name = 'announcements of app' AND at < (SELECT max(finished) FROM runs WHERE ref = '')
    UNION ALL SELECT 'write' FROM outbox WHERE due IS NOT NULL
""")


@pytest.fixture
def wait_until_idle(jaxwatch, serve):
    """Waits until the service has some number of runs, and has told GitHub all that it is going to."""

    def wait(runs):
        eventually(lambda: len(serve.get("/runs")) >= runs)
        url = jaxwatch.variables.get("JAXWATCH_DATABASE_URL") or url_of(jaxwatch.folder / ".jaxwatch/jaxwatch.db")
        with closing(Database(url)) as database:

            def is_idle():
                with database.reading() as session:
                    return not session.scalars(UNFINISHED_WORK).all()

            eventually(is_idle)

    return wait


def today():
    return datetime.now(UTC).isoformat()


@pytest.mark.slow
def test_a_fork_never_runs_at_a_head_replaced_before_the_comment(jaxwatch, github, serve):
    github.git.commit("Start")
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve("--no-workers")
    github.push_to_pull(1, {"a": "withdrawn"}, fork=True)
    old = github.head(1)
    github.push_to_pull(1, {"a": "reviewed"}, send=False)  # this webhook is lost, or late
    github.reaction_to(github.say(1, "/te-ci"))
    github.wait_for_answer(1, f"/te-ci {github.head(1)}")
    assert old not in commits_started(serve)


@pytest.mark.slow
def test_required_cells_follow_the_matrix(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    jaxwatch.matrix(
        f"source: {github.clone_url}\nsuites: {{unit: {{triggers: comment}}}}\nmatrix: {{packages: {{lib: last 1}}}}"
    )
    serve(as_app=False)
    github.push_to_pull(1, {"a": "1"})
    eventually(lambda: github.verdict(github.head(1)))
    index.add("lib", "1.1", GOOD, uploaded=today())
    github.say(1, "/te-ci")
    wait_until_idle(runs=1)
    assert github.verdict(github.head(1)) == "success"


@pytest.mark.slow
def test_a_required_cell_that_failed_is_never_green(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", BAD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    jaxwatch.matrix(
        f"source: {github.clone_url}\nsuites: {{unit: {{triggers: comment}}}}\nmatrix: {{packages: {{lib: last 1}}}}"
    )
    serve()
    github.push_to_pull(1, {"a": "1"})
    eventually(lambda: github.verdict(github.head(1)))
    index.add("lib", "1.1", BAD, uploaded=today())
    github.say(1, "/te-ci lib==1.0")
    wait_until_idle(runs=2)
    assert github.verdict(github.head(1)) not in ("success", "neutral")


@pytest.mark.slow
def test_a_second_pull_request_at_the_same_commit_does_not_turn_the_first_green(
    jaxwatch, github, serve, wait_until_idle
):
    github.git.commit("Start", {"test_a.py": "def test_a(): pass", "full.py": "def test_b(): pass"})
    jaxwatch.matrix(
        f"source: {github.clone_url}\nsuites: {{quick: {{}}, full: {{pytest: full.py, triggers: comment}}}}"
    )
    serve(as_app=False)
    github.push_to_pull(1, {"full.py": "def test_b(): assert 0"})
    github.say(1, "/te-ci full")
    wait_until_idle(runs=3)
    assert github.verdict(github.head(1)) == "failure"
    github.pulls[2] = github.pulls[1] | {"number": 2}
    github._event(True, action="opened", pull_request=github.pulls[2])
    wait_until_idle(runs=4)
    assert github.verdict(github.head(1)) == "failure"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "change"),
    [
        (
            {"test_a.py": "import gone\ndef test_old(): pass"},
            {"test_a.py": "def test_old(): pass\ndef test_new(): 1/0"},
        ),
        ({"conftest.py": "import gone", "test_a.py": "def test_a(): pass"}, {"conftest.py": "def broken(:"}),
    ],
    ids=["new-test", "other-error"],
)
def test_a_new_failure_is_not_already_failing_on_the_base(jaxwatch, github, serve, base, change, wait_until_idle):
    github.git.commit("Start", base)
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve()
    github.push_to_pull(1, change)
    wait_until_idle(runs=2)
    assert "No failure is this pull request's own" not in github.answers(1)[0], github.answers(1)[0]


@pytest.mark.slow
def test_the_comment_names_a_culprit_whose_search_was_under_way(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    slow = "import lib, time\ndef test_value():\n    time.sleep(1)\n    assert lib.value() == 1\n"
    github.git.commit("Start", {"test_lib.py": slow})
    jaxwatch.matrix(f"source: {github.clone_url}\nrequirements: lib\ngithub: {{issues: true}}")
    serve(JAXWATCH_POLL_SECONDS="1")
    github.announce_push()
    wait_until_idle(runs=1)
    for minor in range(1, 9):
        index.add("lib", f"1.{minor}", BAD if minor > 4 else GOOD, uploaded=today())
    eventually(lambda: len(serve.get("/runs")) == 2)
    github.push_to_pull(1, {"README.md": "Unrelated"})
    eventually(lambda: github.issues)
    wait_until_idle(runs=3)
    assert "Caused by an upstream release" in github.answers(1)[0], github.answers(1)[0]


@pytest.mark.slow
def test_the_issue_closes_when_the_next_release_mends_it(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    jaxwatch.matrix(f"source: {github.clone_url}\nmatrix: {{packages: {{lib: last 1}}}}\ngithub: {{issues: true}}")
    serve(JAXWATCH_POLL_SECONDS="1")
    github.announce_push()
    wait_until_idle(runs=1)
    index.add("lib", "1.1", BAD, uploaded=today())
    (issue,) = eventually(lambda: github.issues)
    index.add("lib", "1.2", GOOD, uploaded=today())
    wait_until_idle(runs=3)
    github.git.commit("More")
    github.announce_push()
    wait_until_idle(runs=4)
    assert github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)") == "success"
    assert issue["state"] == "closed"


@pytest.mark.slow
def test_rerunning_an_old_commit_of_main_leaves_the_issue_alone(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": "import lib\ndef test_value(): assert lib.value()"})
    jaxwatch.matrix(f"source: {github.clone_url}\nrequirements: lib\ngithub: {{issues: true}}")
    serve(JAXWATCH_POLL_SECONDS="1")
    github.announce_push()
    wait_until_idle(runs=1)
    old = next(check for check in github.checks if check["name"] == "jaxwatch (push)")
    github.git.commit("Stricter", {"test_lib.py": USES_LIB})
    github.announce_push()
    wait_until_idle(runs=2)
    index.add("lib", "1.1", BAD, uploaded=today())
    (issue,) = eventually(lambda: github.issues)
    github.click_rerun(old)
    wait_until_idle(runs=4)
    assert issue["state"] == "open", issue["body"]


@pytest.mark.slow
def test_no_check_run_stays_in_progress(jaxwatch, github, serve, wait_until_idle):
    github.git.commit("Start")
    jaxwatch.matrix(f"source: {github.clone_url}\nsuites: {{quick: {{}}, full: {{triggers: comment}}}}")
    serve("--no-workers")
    github.push_to_pull(1, {"a": "1"})
    eventually(lambda: github.checks)
    github.say(1, "/te-ci full")
    github.wait_for_answer(1, "app/full")
    github.say(1, "/te-ci cancel")
    github.wait_for_answer(1, "2 cancelled")
    wait_until_idle(runs=2)
    assert [check["name"] for check in github.checks if check["status"] != "completed"] == []


@pytest.mark.slow
def test_an_upstream_that_is_also_a_project_learns_who_would_break(jaxwatch, github, serve):
    github.git.commit("Start", {"pyproject.toml": pyproject("lib"), "lib.py": GOOD})
    jaxwatch.write({"picky/test_lib.py": USES_LIB})
    projects = f"  picky: {{source: picky, requirements: lib, github: {{public: true}}}}\n  lib: {{source: '{github.clone_url}'}}\n"
    jaxwatch.write({"matrix.yaml": f"upstreams: {{lib: {github.clone_url}}}\nprojects:\n{projects}"})
    serve("--no-workers")
    github.push_to_pull(1, {"lib.py": BAD})
    github.reaction_to(github.say(1, "/te-ci"))
    assert "picky" in {run["project"] for run in serve.get("/runs")}


@pytest.mark.slow
def test_a_cancel_is_not_overtaken_by_the_command_before_it(jaxwatch, github, serve):
    github.git.commit("Start")
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve("--no-workers")
    github.push_to_pull(1, {"a": "1"}, fork=True)
    github.faults += [("GET .*/pulls/[0-9]", Refusal(502), False)]
    command, cancel = github.say(1, "/te-ci"), github.say(1, "/te-ci cancel")
    github.reaction_to(cancel)
    github.reaction_to(command)
    assert "running" not in [run["state"] for run in serve.get("/runs")]


@pytest.mark.slow
def test_an_annotated_tag_reports_on_its_commit(jaxwatch, github, serve):
    commit = github.git.commit("Start")
    github.git.git("tag", "-a", "v1", "-m", "One")
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve("--no-workers", as_app=False)
    github._event(True, ref="refs/tags/v1", after=github.git.git("rev-parse", "v1"), head_commit={"id": commit})
    assert eventually(lambda: github.statuses)[0]["sha"] == commit


@pytest.mark.postgres
def test_two_replicas_that_get_every_delivery_say_each_thing_once(
    jaxwatch, index, github, serve, on_postgres, wait_until_idle
):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    jaxwatch.matrix(
        f"source: {github.clone_url}\nrequirements: lib\ngithub: {{issues: true}}\nnotify: {github.origin}/slack"
    )
    hooks = []
    for arguments in (["--no-workers"], []):
        serve(*arguments, JAXWATCH_POLL_SECONDS="1")
        hooks.append(github.hook)

    def to_both(payload):
        for github.hook in hooks:
            assert github.deliver(payload).status_code == 202

    to_both(github.announce_push())
    wait_until_idle(runs=1)
    index.add("lib", "1.1", BAD, uploaded=today())
    eventually(lambda: github.issues)
    to_both(github.push_to_pull(1, {"a": "1"}, send=False))
    github.wait_for_answer(1, "Caused by an upstream release")
    to_both(github.push_to_pull(2, {"test_lib.py": "import lib\ndef test_value(): pass"}, send=False))
    to_both(github.say(2, "/te-ci", send=False))
    github.wait_for_answer(2, "Fixed by")
    github.close_pull(2, merge=True)
    eventually(lambda: github.issues[0]["state"] == "closed" and len(github.slack) == 2)
    triggers = [run["trigger"] for run in serve.get("/runs")]
    assert len(github.issues) == 1
    assert len(github.answers(1)) == 1
    assert len(github.answers(2)) == 2  # the report, and the word to whoever gave the command
    assert len(github.reactions) == 1
    assert triggers.count("release") == 1
    assert triggers.count("push") == 2


@pytest.mark.slow
def test_rerunning_a_pull_requests_run_tests_the_pull_request(jaxwatch, github, serve, wait_until_idle):
    github.git.commit("Start", {"app.py": "VALUE = 1", "test_own.py": OWN})
    jaxwatch.matrix(f"source: {github.clone_url}")
    token = jaxwatch("token", "create", "me").out.strip()
    serve()
    github.push_to_pull(1, {"app.py": "VALUE = 2"})
    wait_until_idle(runs=2)
    again = httpx.post(f"{serve.url}/api/v1/runs/1/rerun", headers={"Authorization": f"Bearer {token}"}).json()
    wait_until_idle(runs=3)
    run = serve.get(f"/runs/{again['id']}")
    assert run["revision"]["commit"] == github.head(1)
    assert run["cells"][0]["status"] == "failed"


@pytest.mark.slow
def test_a_pin_keeps_a_cells_allow_failure(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    index.add("lib", "1.1", BAD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    include = "include: [{lib: '1.1', allow_failure: true, triggers: [schedule]}]"
    jaxwatch.matrix(f"source: {github.clone_url}\nmatrix: {{packages: {{lib: '1.0'}}, {include}}}")
    serve()
    github.push_to_pull(1, {"a": "1"})
    wait_until_idle(runs=1)
    assert github.verdict(github.head(1)) == "success"
    github.say(1, "/te-ci lib==1.1")
    wait_until_idle(runs=3)
    assert github.verdict(github.head(1)) == "success"


@pytest.mark.slow
def test_a_failed_cell_has_no_green_status(jaxwatch, index, github, serve, wait_until_idle):
    index.add("lib", "1.0", GOOD)
    index.add("lib", "1.1", BAD)
    github.git.commit("Start", {"test_lib.py": USES_LIB})
    include = "include: [{lib: '1.1', allow_failure: true}]"
    jaxwatch.matrix(f"source: {github.clone_url}\nmatrix: {{packages: {{lib: '1.0'}}, {include}}}")
    serve(as_app=False)
    github.push_to_pull(1, {"a": "1"})
    wait_until_idle(runs=2)
    states = [status["state"] for status in github.statuses if "1.1" in status["context"]]
    assert states[-1] != "success"


@pytest.mark.slow
def test_reopening_runs_what_closing_cancelled(jaxwatch, github, serve, wait_until_idle):
    github.git.commit(
        "Start", {"test_a.py": "def test_a(): pass", "slow.py": "import time\ndef test_b(): time.sleep(90)"}
    )
    projects = f"  a: {{source: '{github.clone_url}'}}\n  b: {{source: '{github.clone_url}', pytest: slow.py}}\n"
    jaxwatch.write(
        {"matrix.yaml": "projects:\n" + projects.replace("pytest: slow.py", "suites: {s: {pytest: slow.py}}")}
    )
    serve()
    github.push_to_pull(1, {"a": "1"})
    eventually(lambda: "finished" in [run["state"] for run in serve.get("/runs")])
    github.close_pull(1)
    wait_until_idle(runs=2)
    assert github.verdict(github.head(1)) == "cancelled"
    github.reopen_pull(1)
    eventually(lambda: github.verdict(github.head(1)) != "cancelled")
    assert [run["project"] for run in serve.get("/runs") if run["state"] == "running"] == ["b"]


@pytest.mark.docker
def test_bisect_names_a_forks_commit(jaxwatch, github, serve, wait_until_idle):
    github.git.commit("Start", {"app.py": "VALUE = 1", "test_own.py": OWN})
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve(**{name: os.environ[name] for name in ("DOCKER_HOST", "JAXWATCH_IMAGE", "JAXWATCH_CONTAINER_NETWORK")})
    github.push_to_pull(1, {"app.py": "VALUE = 2"}, fork=True)
    guilty = github.head(1)
    github.push_to_pull(1, {"notes.txt": "More"})
    github.say(1, "/te-ci")
    github.wait_for_answer(1, "Caused by this pull request")
    github.say(1, "/te-ci bisect")
    wait_until_idle(runs=3)
    assert guilty[:10] in github.answers(1)[0], github.answers(1)[0]
