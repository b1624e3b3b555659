"""The GitHub Action, with its scripts really run against the fake GitHub."""

import os
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from ruamel.yaml import YAML

from support.fakes.actions_runner import ACTION, MAIN, ROOT, ActionsRunner
from support.fakes.github import ACTIONS_TOKEN
from support.workspace import GOOD, USES_LIB, pyproject, write_files

MATRIX = "projects: {app: {source: ., matrix: {packages: {lib: latest}}}}"
OLD = """
import warnings
def new(): return 1
def __getattr__(name):
    if name != "old": raise AttributeError(name)
    warnings.warn("lib.old is deprecated: use lib.new", DeprecationWarning, stacklevel=2)
    return new
"""
APP = "from lib import old\n\n\ndef value():\n    return old()\n\n\ndef double(x):\n    return 2 * x\n"
TESTS = """
import app

def test_value():
    assert app.value() == 1

def test_double():
    assert app.double(2) == 4
"""
# Looks where a token could be: in the variables of this process and of those above it, and in the checkout.
LOOKS_FOR_THE_TOKEN = f"""
import os, pathlib

def test_no_token():
    pid, places = os.getpid(), []
    while b"RUNNER_TEMP=" not in b"".join(places):
        places.append(pathlib.Path(f"/proc/{{pid}}/environ").read_bytes())
        config = pathlib.Path(f"/proc/{{pid}}/cwd/.git/config")
        places.append(config.read_bytes() if config.exists() else b"")
        pid = int(pathlib.Path(f"/proc/{{pid}}/stat").read_text().rpartition(")")[2].split()[1])
    assert {ACTIONS_TOKEN!r}.encode() not in b"".join(places)
"""
RUN = "Run the matrix"


@pytest.mark.slow
def test_a_week_with_no_server(jaxwatch, index, github):
    index.add("lib", "1.0", OLD)
    files = {"app.py": APP, "test_app.py": TESTS, "matrix.yaml": MATRIX}
    github.git.commit("Start", files | {"pyproject.toml": pyproject(requires=["lib"])})
    runner = ActionsRunner(jaxwatch, github, issues="true")
    runner.variables["JAXWATCH_REMEDIES"] = "1"

    green = runner.night()
    assert (green.failed, github.issues) == ([], [])
    assert "lib 1.0 (latest)" in green.summary
    assert [key.split("-")[1] for _, key, *_ in runner.caches] == ["history", "packages"]

    index.add("lib", "1.1", "def new(): return 1", uploaded=datetime.now(UTC).isoformat())
    red = runner.night()
    (issue,) = github.issues
    assert red.failed == [RUN]
    for text in (red.summary, issue["body"]):
        assert "lib 1.0 → 1.1" in text and "+from lib import new" in text
    (logs,) = red.artifacts.values()
    assert any("failed" in name and "ImportError" in text for name, text in logs.items())
    assert any("probe" in name for name in logs)
    assert [key.split("-")[1] for _, key, *_ in runner.caches] == ["history", "packages", "history"]

    caches, writes = list(runner.caches), len(github.writes)
    unrelated = runner.pull_request(1, {"README.md": "Unrelated"})
    assert unrelated.failed == []
    assert "Caused by an upstream release" in unrelated.summary and "lib 1.0 → 1.1" in unrelated.summary
    assert f"#{issue['number']}" in unrelated.summary

    # The release keeps every test from running, so only a cell on the last good release can show this.
    breaking = runner.pull_request(2, {"app.py": APP.replace("2 * x", "3 * x")})
    assert breaking.failed == [RUN]
    assert "test_double" in breaking.summary.partition("Caused by this pull request")[2].partition("####")[0]

    fixing = runner.pull_request(3, {"app.py": APP.replace("old", "new")})
    assert fixing.failed == [] and "Fixed by this pull request" in fixing.summary
    assert (runner.caches, len(github.writes), issue["state"]) == (caches, writes, "open")

    runner.caches.clear()
    assert runner.night().failed == [RUN]
    assert github.issues == [issue]

    github.close_pull(3, merge=True, send=False)
    assert runner.push().failed == []
    assert github.issues == [issue]
    assert (issue["state"], issue["state_reason"]) == ("closed", "completed")
    assert "**Fixed" in issue["body"]


@pytest.mark.slow
def test_a_merge_group_answers_for_all_its_commits_and_keeps_nothing(jaxwatch, index, github):
    index.add("lib", "1.0", GOOD)
    base = github.git.commit("Start", {"test_app.py": USES_LIB, "matrix.yaml": MATRIX})
    github.push_to_pull(1, {"test_more.py": "def test_more(): assert 0"}, send=False)
    head = github.push_to_pull(1, {"README.md": "Unrelated"}, send=False)["pull_request"]["head"]["sha"]
    runner = ActionsRunner(jaxwatch, github, issues="true")
    job = runner.run("merge_group", "refs/heads/gh-readonly-queue/main/pr-1", head, {"merge_group": {"base_sha": base}})
    assert job.failed == [RUN] and "Caused by this pull request" in job.summary
    assert runner.caches == []


@pytest.mark.slow
def test_it_installs_itself_and_neither_an_input_nor_the_token_reaches_what_it_runs(jaxwatch, index, github):
    name = '-a "b" $(touch was-run)\n`touch was-run`.yaml'
    matrix = f"index: {index.url}\nprojects: {{app: {{source: .}}}}"
    github.git.commit("Start", {name: matrix, "test_token.py": LOOKS_FOR_THE_TOKEN, "venv.py": "raise SystemExit(1)"})
    runner = ActionsRunner(jaxwatch, github, installs=True, file=name, issues="true")
    del runner.variables["UV_DEFAULT_INDEX"]  # jaxwatch's own requirements come from the user's index
    runner.variables |= {name: value for name, value in os.environ.items() if name == "UV_DEFAULT_INDEX"}
    job = runner.night()
    assert job.failed == [] and "passed" in job.summary and "## Update the issues" in job.log
    assert list(jaxwatch.folder.rglob("was-run")) == []
    (installed,) = jaxwatch.folder.rglob("venv/lib/*/site-packages/pydantic-*.dist-info")
    assert installed.stem.replace("-", "==") in (ROOT / "requirements.lock").read_text().split()


@pytest.mark.parametrize(
    ("event", "inputs", "source", "message"),
    [
        ("pull_request_target", {}, ".", "does not run on pull_request_target"),
        ("schedule", {"issues": "yes"}, ".", "must be true or false"),
        ("schedule", {}, "OWN_URL", "Write `source: .`"),
    ],
)
def test_a_job_that_would_mislead_is_refused_at_once(jaxwatch, github, event, inputs, source, message):
    matrix = f"projects: {{app: {{source: '{source.replace('OWN_URL', github.clone_url)}'}}}}"
    job = ActionsRunner(jaxwatch, github, **inputs).run(
        event, MAIN, github.git.commit("A", {"matrix.yaml": matrix}), {}
    )
    assert job.failed == ["Read the event"]
    assert message in job.log and job.log.count("## ") == 2


def test_no_script_holds_an_expression_and_one_gets_the_token():
    steps = ACTION["runs"]["steps"]
    assert [step for step in steps if "${{" in step.get("run", "")] == []
    assert [step["name"] for step in steps if "github.token" in str(step)] == ["Update the issues"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_actionlint_accepts_the_examples_and_the_steps(tmp_path):
    examples = {
        f".github/workflows/{file.name}": file.read_text().replace("OWNER/jaxwatch@COMMIT", "./")
        for file in ROOT.glob("examples/github-actions/*.yml")
    }
    write_files(tmp_path, examples | {"action.yml": (ROOT / "action.yml").read_text(), ".git/HEAD": ""})
    # actionlint reads only an action's inputs, so its steps are checked as those of a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    jobs = {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}}
    YAML().dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}, tmp_path / ".github/workflows/steps.yml")
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert examples and (done.returncode, done.stdout + done.stderr) == (0, "")
