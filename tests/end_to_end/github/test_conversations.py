"""People, a GitHub and jaxwatch, with real runs."""

import os
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.servers.index_mirror import mirror
from support.workspace import BAD, GOOD, USES_LIB, eventually, pyproject

OWN_TEST = "import app\ndef test_own():\n    assert app.VALUE == 1\n"


def section(comment, heading):
    return re.search(rf"#### {heading}\n(.*?)(\n\n|$)", comment, re.DOTALL)[1]


def play_breakage_and_fix(github, serve, release, culprit, pin, fix, patience=60):
    """A release breaks main, an unrelated pull request is told so, and a second one fixes it."""
    github.announce_push()
    eventually(lambda: github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)") == "success", patience)

    release()
    (issue,) = eventually(lambda: github.issues, patience)
    assert issue["title"] == f"{culprit.split()[0]} {culprit.split()[-1]} breaks app"
    assert f"Pin: `{pin}`" in issue["body"]
    assert eventually(lambda: github.slack)[0].startswith(culprit)

    github.push_to_pull(1, {"README.md": "An unrelated change"})
    comment = github.wait_for_answer(1, "Caused by an upstream release", patience)
    assert "No failure is this pull request's own" in comment
    assert culprit in section(comment, "Caused by an upstream release")
    assert eventually(lambda: github.verdict(github.head(1)), patience) == "success"

    github.push_to_pull(2, fix)
    assert github.reaction_to(github.say(2, "/te-ci")) == "rocket"
    github.wait_for_answer(2, "Fixed by this pull request", patience)
    assert eventually(lambda: github.verdict(github.head(2))) == "success"

    github.close_pull(2, merge=True)
    eventually(lambda: issue["state"] == "closed" and len(github.slack) == 2, patience)
    assert len(github.issues) == 1
    assert issue["state_reason"] == "completed"
    assert len(github.answers(1)) == 1
    assert len(github.answers(2)) == 2  # the report, and the word to whoever gave the command
    assert [run["trigger"] for run in serve.get("/runs")].count("release") == 1


def test_a_release_breaks_the_project_and_a_pull_request_mends_it(jaxwatch, index, github, serve):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": USES_LIB.partition("def test_other")[0]})
    jaxwatch.matrix(f"source: {github.clone_url}\nrequirements: lib\ngithub: {{issues: true}}\nnotify: SLACK_URL")
    serve(JAXWATCH_POLL_SECONDS="1", SLACK_URL=f"{github.origin}/slack")

    def release():
        for version in ("1.1", "1.2"):
            index.add("lib", version, BAD, uploaded=datetime.now(UTC).isoformat())

    fix = {"test_lib.py": "import lib\ndef test_value():\n    assert lib.value() > 0\n"}
    play_breakage_and_fix(github, serve, release, "lib 1.0 → 1.1", "lib<1.1", fix)


@pytest.mark.slow
def test_a_real_release_of_flax_breaks_the_project_and_a_pull_request_mends_it(jaxwatch, index, github, serve):
    def upto(version):
        return lambda name, found, day: found.release <= version if name == "flax" else day < "2023-11-20"

    def release():
        # Its upload time is long past, so it is news only to a poll that has seen the listing without it.
        mirror(index, upto((0, 7, 0)))
        eventually(lambda: "flax" in set(index.listings))
        mirror(index, upto((0, 7, 1)))

    example = Path(__file__).parents[3] / "examples/frozen-encoder"
    files = {
        name: (example / name).read_text() for name in ("pyproject.toml", "frozen_encoder.py", "tests/test_encoder.py")
    }
    github.git.commit("Start", files)
    mirror(index, upto((0, 7, 0)))
    keys = "matrix: {python: '3.11'}\ngithub: {issues: true}"
    jaxwatch.matrix(f"source: {github.clone_url}\n{keys}\nnotify: {github.origin}/slack")
    serve(JAXWATCH_POLL_SECONDS="5", UV_HTTP_RETRIES="3")
    fix = (
        files["frozen_encoder.py"]
        .replace('variables.pop("params")', 'flax.core.pop(variables, "params")')
        .replace("import jax\n", "import flax\nimport jax\n")
    )
    play_breakage_and_fix(
        github,
        serve,
        release,
        "flax 0.7.0 → 0.7.1",
        "flax<0.7.1",
        {"frozen_encoder.py": fix},
        90,
    )


@pytest.mark.slow
def test_each_failure_is_sorted_and_the_buttons_work(jaxwatch, github, serve):
    mark = jaxwatch.folder / "tried"
    flaky = f"import os\ndef test_flaky():\n    tried = os.path.exists({str(mark)!r}); open({str(mark)!r}, 'w'); assert tried\n"
    old = "def test_old():\n    raise KeyError('@everyone `x` </details> <!-- \\n# big')\n"
    github.git.commit("Start", {"app.py": "VALUE = 1", "test_own.py": OWN_TEST, "test_old.py": old, "flaky.py": flaky})
    github.git_password = "hunter2222"  # a private repository
    source = github.clone_url.replace("//", "//user:hunter2222@")
    jaxwatch.matrix(
        f"source: {source}\nsuites: {{unit: {{setup: '! grep -r hunter[2] .git/config /proc/$$/environ'}}, odd: {{pytest: flaky.py}}}}"
    )
    serve(JAXWATCH_URL="http://ci.invalid")
    event = github.push_to_pull(1, {"app.py": "VALUE = 2"}, send=False)
    github.git.commit("Move on", {"notes.txt": "So there is a merge to make"})
    event["pull_request"]["title"] = "Größer ✅"
    github.deliver(event, form=True)

    comment = github.wait_for_answer(1, "Already failing on the base")
    assert "test_own.py::test_own" in section(comment, "Caused by this pull request")
    assert "test_old.py::test_old" in section(comment, "Already failing on the base")
    assert "flaky.py::test_flaky" in section(comment, "Flaky")
    assert "@everyone" not in comment
    assert "\n# big" not in comment
    assert "http://ci.invalid/runs/1" in comment

    (unit,) = eventually(lambda: [check for check in github.checks if "app/unit" in check["name"]])
    assert {(annotation["path"], annotation["start_line"]) for annotation in unit["annotations"]} == {
        ("test_own.py", 3),
        ("test_old.py", 2),
    }
    github.click_rerun(unit)
    eventually(
        lambda: [check.get("conclusion") for check in github.checks if check["name"] == unit["name"]] == ["failure"] * 2
    )
    assert len(github.answers(1)) == 1


def test_a_schedule_runs_once_for_all_the_ticks_that_it_missed(jaxwatch, github, serve):
    jaxwatch.matrix(
        f"source: {github.clone_url}\nschedule: '0 3 1 1 *'\nsuites: {{nightly: {{}}, other: {{triggers: push}}}}"
    )
    serve("--no-workers")
    with closing(sqlite3.connect(jaxwatch.folder / ".jaxwatch/jaxwatch.db", isolation_level=None)) as database:
        eventually(lambda: database.execute("UPDATE marks SET at = 0 WHERE name = 'schedule of app'").rowcount)
        eventually(lambda: database.execute("SELECT at FROM marks WHERE name = 'schedule of app'").fetchone()[0])
    (run,) = serve.get("/runs")
    assert run["trigger"] == "schedule"
    assert [cell["suite"] for cell in serve.get("/runs/1")["cells"]] == ["nightly"]


def ask_who_would_break(jaxwatch, index, github, serve, fork, **variables):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"pyproject.toml": pyproject("lib"), "lib.py": f"__version__ = old = '1'\n{GOOD}"})
    jaxwatch.write({"picky/untested.py": "import lib\nlib.old\nlib.long_gone\n"})
    jaxwatch.write({"picky/test_lib.py": USES_LIB, "easy/test_lib.py": "import lib\ndef test_it(): lib.value()\n"})
    projects = "".join(
        f"  {name}: {{source: {name}, requirements: lib, github: {{public: true}}}}\n" for name in ("picky", "easy")
    )
    jaxwatch.write({"matrix.yaml": f"upstreams: {{lib: {github.clone_url}}}\nprojects:\n{projects}"})
    serve(**variables)
    github.push_to_pull(1, {"lib.py": f"__version__ = '1'\n{BAD}"}, fork=fork)
    github.say(1, "/te-ci")
    comment = eventually(lambda: next((answer for answer in github.answers(1) if "Still " not in answer), None), 180)
    assert "- Removes `lib.old`: `picky` at `untested.py:2`\n- Removes no name that these use: `easy`\n" in comment
    assert "`picky`" in section(comment, "Would break"), comment
    assert section(comment, "Unaffected") == "- **`easy`**"


@pytest.mark.slow
def test_an_upstreams_pull_request_learns_who_would_break(jaxwatch, index, github, serve):
    ask_who_would_break(jaxwatch, index, github, serve, fork=False)


@pytest.fixture
def with_docker():
    return {name: os.environ[name] for name in ("DOCKER_HOST", "JAXWATCH_IMAGE", "JAXWATCH_CONTAINER_NETWORK")}


@pytest.mark.docker
def test_an_upstreams_pull_request_from_a_fork_learns_who_would_break(jaxwatch, index, github, serve, with_docker):
    ask_who_would_break(jaxwatch, index, github, serve, fork=True, **with_docker)


@pytest.mark.docker
def test_a_fork_runs_in_a_container_at_the_commit_that_was_approved(jaxwatch, github, serve, with_docker):
    github.git.commit("Start", {"app.py": "VALUE = 1", "test_own.py": OWN_TEST})
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve(**with_docker)
    github.push_to_pull(
        1, {"test_where.py": "import os\ndef test_contained():\n    assert os.path.exists('/.dockerenv')\n"}, fork=True
    )
    approved, command = github.head(1), github.say(1, "/te-ci", send=False)
    github.push_to_pull(1, {"app.py": "VALUE = 2"})
    github.deliver(command)
    assert "was pushed after the command" in github.wait_for_answer(1, f"{approved[:10]}: 1 passed")
    assert eventually(lambda: github.verdict(approved) == "success")
    assert github.verdict(github.head(1)) == "action_required"


@pytest.mark.slow
def test_retry_and_bisect(jaxwatch, github, serve):
    github.git.commit("Start", {"app.py": "VALUE = 1", "test_own.py": OWN_TEST})
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve(as_app=False)
    github.push_to_pull(1, {"app.py": "VALUE = 2"}, send=False)
    guilty = github.head(1)
    github.push_to_pull(1, {"notes.txt": "More"})
    github.wait_for_answer(1, "Caused by this pull request")
    github.reaction_to(github.say(1, "/te-ci retry"))
    eventually(lambda: [run["state"] for run in serve.get("/runs")] == ["finished"] * 3)  # the base has already run
    github.say(1, "/te-ci bisect")
    assert f"Commit: `{guilty[:10]}`" in github.wait_for_answer(1, "#### Culprit")
    assert serve.get("/regressions?state=open") == []


@pytest.mark.slow
def test_a_pull_request_that_caps_a_release_or_skips_a_test_fixes_nothing(jaxwatch, index, github, serve):
    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"pyproject.toml": pyproject(requires=["lib"]), "app.py": "", "test_lib.py": USES_LIB})
    jaxwatch.matrix(f"source: {github.clone_url}\ngithub: {{issues: true}}\nnotify: {github.origin}/slack")
    serve(JAXWATCH_POLL_SECONDS="1")
    github.announce_push()
    eventually(lambda: github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)") == "success")
    for version, code in (("1.1", BAD), ("1.0.1", GOOD)):
        index.add("lib", version, code, uploaded=datetime.now(UTC).isoformat())
    (issue,) = eventually(lambda: github.issues)

    github.push_to_pull(1, {"pyproject.toml": pyproject(requires=["lib<1.1"])})
    assert "lib 1.0.1 instead of 1.1" in github.wait_for_answer(1, "capped here")
    github.push_to_pull(2, {"test_lib.py": USES_LIB.replace("test_value", "check_value")})
    github.wait_for_answer(2, "no longer run here")
    github.close_pull(2, merge=True)
    eventually(lambda: issue["state"] == "closed" and len(github.slack) == 2)
    assert issue["state_reason"] == "not_planned"
    assert "No longer run" in issue["body"]
    assert "Fixed" not in "".join([issue["body"], *github.slack, *github.answers(1), *github.answers(2)])

    github.git.commit("Break again", {"test_lib.py": USES_LIB})
    github.announce_push()
    eventually(lambda: issue["state"] == "open" and len(github.slack) == 3)


@pytest.mark.slow
def test_a_green_pull_request_is_told_of_a_test_that_it_switched_off(jaxwatch, github, serve):
    tests = "def test_kept(): pass\ndef test_lost(): pass\n"
    github.git.commit("Start", {"test_app.py": tests})
    jaxwatch.matrix(f"source: {github.clone_url}")
    serve()
    github.announce_push()
    eventually(lambda: github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)") == "success")

    github.push_to_pull(1, {"test_app.py": tests.replace("test_lost", "atest_lost")})
    warnings = section(github.wait_for_answer(1, "New warnings"), "New warnings")
    assert "`test_app.py::test_lost`" in warnings
    assert "atest_lost looks like a test" in warnings
    assert eventually(lambda: github.verdict(github.head(1))) == "success"
