"""A release breaks a project on GitHub, and jaxwatch's own pull request mends it, with real runs."""

from datetime import UTC, datetime

import pytest

from support.workspace import eventually, pyproject

OLD = """
import warnings
def new(): return 1
def __getattr__(name):
    if name != "old": raise AttributeError(name)
    warnings.warn("lib.old is deprecated: use lib.new", DeprecationWarning, stacklevel=2)
    return new
"""
APP = "import lib\n\n\ndef value():\n    return lib.old()\n"
TEST = "import app\n\ndef test_it():\n    assert app.value() == 1\n"


@pytest.mark.slow
def test_a_rewrite_arrives_as_a_diff_and_as_a_pull_request_that_ends_the_regression(jaxwatch, index, github, serve):
    index.add("lib", "1.0", OLD)
    github.git.commit("Start", {"pyproject.toml": pyproject(requires=["lib"]), "app.py": APP, "test_app.py": TEST})
    keys = "github: {issues: true, fix_pull_requests: true}\nnotify: SLACK_URL"
    jaxwatch.matrix(f"source: {github.clone_url}\n{keys}")
    serve(JAXWATCH_REMEDIES="1", SLACK_URL=f"{github.origin}/slack")
    github.announce_push()
    eventually(lambda: github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)") == "success")

    index.add("lib", "1.1", "def new(): return 1", uploaded=datetime.now(UTC).isoformat())
    github.announce_push()
    (pull,) = eventually(lambda: github.opened)
    (issue,) = github.issues
    assert github.git.git("show", f"{pull['head']['ref']}:app.py") == APP.replace("old", "new").strip()
    assert "+    return lib.new()\n" in issue["body"]
    eventually(lambda: "There is a tested fix" in github.slack[-1])

    github.push_to_pull(1, {"README.md": "An unrelated change"}, send=False)
    github.say(1, "/te-ci fix")
    assert "+    return lib.new()\n" in github.wait_for_answer(1, "jaxwatch fix for")

    github.close_pull(pull["number"], merge=True)
    eventually(lambda: issue["state"] == "closed")
    assert (issue["state_reason"], len(github.opened)) == ("completed", 1)
    assert "Closed by jaxwatch" not in pull["body"]
