"""A week of one repository on a server, with real runs."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from support.workspace import BAD, GOOD, USES_LIB, eventually

MATRIX = "projects:\n  app:\n    source: .\n    requirements: lib\n    suites:\n      unit: {pytest: test_lib.py}\n"
OWN_SUITE = "      own: {pytest: test_own.py}\n"
OWN_TEST = "import app\n\ndef test_own():\n    assert app.VALUE == 1\n"


@pytest.mark.slow
def test_a_week(jaxwatch, index, github, serve):
    def check_of(number):
        return eventually(lambda: github.verdict(github.head(number)), 120)

    def check_of_main():
        return eventually(lambda: github.verdict(github.git.git("rev-parse", "main"), "jaxwatch (push)"), 120)

    index.add("lib", "1.0", GOOD)
    github.git.commit("Start", {"test_lib.py": USES_LIB, "app.py": "VALUE = 1\n"})
    jaxwatch.write({"matrix.yaml": "admit:\n  acme/*: {github: {issues: true}}\n"})
    settings = {"JAXWATCH_POLL_SECONDS": "1", "JAXWATCH_URL": "https://ci.example.invalid"}
    serve(catches_up=True, **settings)

    # Monday: the repository joins by itself.
    github.push_to_pull(1, {"README.md": "An app"})
    github.say(1, "/te-ci")
    github.wait_for_answer(1, "has no `matrix.yaml`")
    github.push_to_pull(1, {"matrix.yaml": MATRIX})
    assert check_of(1) == "success"
    github.close_pull(1, merge=True)
    assert check_of_main() == "success"

    # Tuesday: a pull request adds a suite, which fails until its test is right.
    github.push_to_pull(2, {"matrix.yaml": MATRIX + OWN_SUITE, "test_own.py": OWN_TEST.replace("1", "2")})
    assert check_of(2) == "failure"
    assert "test_own.py:4" in github.wait_for_answer(2, "Caused by this pull request")
    github.push_to_pull(2, {"test_own.py": OWN_TEST})
    assert check_of(2) == "success"
    github.close_pull(2, merge=True)
    assert check_of_main() == "success"

    # Wednesday: a release breaks main. An unrelated pull request merges through the queue, and a harmful one cannot.
    github.push_to_pull(3, {"README.md": "A fine app"}, send=False)
    index.add("lib", "1.1", BAD, uploaded=datetime.now(UTC).isoformat())
    (issue,) = eventually(lambda: github.issues, 120)
    github.say(3, "/te-ci")
    assert "2 passed, 1 failed as on the base" in github.wait_for_answer(3, "@maintainer")
    github.wait_for_answer(3, f"tracked in #{issue['number']}")
    assert check_of(3) == "success"
    group = github.enqueue(3)
    assert eventually(lambda: github.verdict(group), 120) == "success"
    github.dequeue(3, merge=True)
    assert check_of_main() == "failure"
    github.push_to_pull(4, {"app.py": "VALUE = 2\n"})
    github.wait_for_answer(4, "Caused by this pull request")
    assert check_of(4) == "failure"

    # Thursday: the fix lands, the issue closes, and the open pull request is left with its own failure.
    github.push_to_pull(5, {"test_lib.py": USES_LIB.replace("== 1", "> 0")})
    github.wait_for_answer(5, "Fixed by this pull request")
    github.close_pull(5, merge=True)
    eventually(lambda: issue["state"] == "closed", 120)
    eventually(lambda: "1 failed, 1 passed\n" in github.answers(4)[0], 120)
    assert "upstream" not in github.answers(4)[0]

    # Friday: the service is down for a merge that breaks main, a push and a command.
    serve.process.terminate()
    serve.process.wait()
    github.close_pull(4, merge=True)
    github.push_to_pull(6, {"app.py": "VALUE = 1\n"})
    github.say(6, "/te-ci own")
    serve(port=urlsplit(serve.url).port, catches_up=True, **settings)
    assert check_of_main() == "failure"
    github.wait_for_answer(6, "@maintainer")
    eventually(lambda: github.verdict(github.head(6)) == "success", 120)
    github.wait_for_answer(4, "@contributor")
    for comment in [*github.issues, *github.comments]:  # shown with `pytest -rP`, to be read as their recipients would
        print(f"\n======== #{comment['number']}\n{comment['body']}")
