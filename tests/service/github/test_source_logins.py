"""Which leases get a token to clone with, and what a worker's git does with it."""

from contextlib import closing
from dataclasses import replace

import pytest

from jaxwatch_core.github.hosts import repository_on_github
from jaxwatch_core.model.base import Outage
from jaxwatch_core.protocol.worker import Lease
from jaxwatch_service.github import source_logins
from jaxwatch_service.settings import GitHubSettings
from jaxwatch_worker.source.git import GitError, Repository
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from support.fakes.github import TOKEN, Refusal
from support.service_harness import advance
from support.workspace import eventually


@pytest.fixture
def claim(new_harness, github):
    """Gives a function that starts a run of a private repository, and returns the lease that a worker then gets."""
    harness = new_harness()
    github.git.commit("Start")
    github.git_password = "hunter2222"
    key = github.variables(as_app=True)["JAXWATCH_GITHUB_PRIVATE_KEY"]

    def claim(source=github.clone_url, as_app=True):
        harness.configure(f"projects: {{app: {{source: '{source}', github: {{repository: {github.name}}}}}}}")
        login = {"app_id": "7", "private_key": key} if as_app else {"token": TOKEN}
        settings = GitHubSettings(api_url=f"{github.origin}/api/v3", **login)
        harness.service.policy = replace(harness.service.policy, github=settings)
        harness.start()
        advance(harness.service)
        return Lease.model_validate(harness.post("/claims", 200, id="one", name="one", slots=9))

    claim.harness = harness
    yield claim
    source_logins._logins_for.cache_clear()


@pytest.fixture
def fetch(tmp_path):
    """Gives a function that fetches a repository as the holder of a lease would."""

    def fetch(lease, location=None):
        (folder := tmp_path / "attempt" / "job").mkdir(parents=True, exist_ok=True)
        machine, login = Machine(cache=tmp_path / "cache"), lease.source_login
        with closing(AttemptContext(folder, machine, AttemptLog(), lease.credentials, source_login=login)) as context:
            return Repository(context, location or lease.task.source.location).default_branch_commit()

    return fetch


def test_a_lease_can_read_its_one_repository(github, claim, fetch):
    lease = claim()
    token = lease.source_login.token
    assert github.grants == {token: {"repositories": ["app"], "permissions": {"contents": "read"}}}
    assert fetch(lease) == github.git.git("rev-parse", "main")
    assert claim().source_login.token == token
    assert token not in repr(lease) + claim.harness.get(f"/api/v1/jobs/{lease.job}").text

    github.git_logins.clear()
    other = github.clone_url.replace("app.git", "app.git-other.git")
    with pytest.raises(GitError):
        fetch(lease, other)
    assert (github.git_logins, lease.credentials.restore(other)) == ([], other)


def test_the_token_replaces_a_login_of_the_workers_own(github, claim, fetch, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"http.{github.origin}/.extraHeader")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "Authorization: Basic b3RoZXI6bG9naW4=")
    assert fetch(claim())


def test_which_leases_get_no_token(github, claim, fetch):
    with_password = claim(github.clone_url.replace("://", "://user:hunter2222@"))
    assert fetch(with_password)
    leases = [with_password, claim(as_app=False), claim("https://git.example.invalid/acme/app.git")]
    assert github.calls == []
    github.is_installed = False
    leases.append(claim())
    assert [lease.source_login for lease in leases] == [None] * 4
    assert not any(TOKEN in lease.model_dump_json() for lease in leases)


def test_a_token_that_cannot_be_had_or_has_expired_is_an_outage(github, claim, fetch, monkeypatch):
    monkeypatch.setattr(source_logins, "_FAILURE_SECONDS", 0)
    github.faults.append(("POST .*/access_tokens", Refusal(503), False))
    without_a_token, with_one = claim(), claim()
    with pytest.raises(Outage, match="GitHub gave the service no token"):
        fetch(without_a_token)
    github.tokens.remove(with_one.source_login.token)
    with pytest.raises(Outage, match="token was refused"):
        fetch(with_one)
    github.git_password = None  # a public repository needs none
    assert fetch(without_a_token)


@pytest.mark.parametrize(
    ("location", "api_url", "expected"),
    [
        ("https://github.com/acme/app", "https://api.github.com", "acme/app"),
        ("https://GitHub.com/acme/app.js.git/", "https://api.github.com/", "acme/app.js"),
        ("https://acme.ghe.com/acme/app.git", "https://api.acme.ghe.com", "acme/app"),
        ("https://api.acme.test/acme/app", "https://api.acme.test/api/v3", "acme/app"),
        ("https://acme.test/acme/app", "https://api.acme.test/api/v3", None),
        ("http://github.com/acme/app", "https://api.github.com", None),
        ("https://github.com.evil.test/acme/app", "https://api.github.com", None),
        ("https://github.com/other/../acme/app", "https://api.github.com", None),
        ("https://github.com/acme/..", "https://api.github.com", None),
        ("git@github.com:acme/app.git", "https://api.github.com", None),
    ],
)
def test_only_githubs_own_host_counts(location, api_url, expected):
    assert repository_on_github(location, api_url) == expected


LOOKING_FOR_THE_TOKEN = """
import base64, os, pathlib

def test_sees_no_token():
    files = [path for path in pathlib.Path.cwd().rglob("*") if path.is_file() and ".git" in path.parts]
    seen = repr(dict(os.environ)) + "".join(path.read_text("latin-1") for path in files)
    assert files and "ghs_" not in seen and base64.b64encode(b"x-access-tok").decode() not in seen
"""


@pytest.mark.slow
def test_a_private_repository_is_tested_and_its_token_is_left_nowhere(jaxwatch, github, serve):
    commit = github.git.commit("Start", {"test_it.py": LOOKING_FOR_THE_TOKEN})
    github.git_password = "hunter2222"
    jaxwatch.matrix(f"    source: {github.clone_url}")
    serve()
    github.announce_push()
    assert eventually(lambda: github.verdict(commit, "jaxwatch (push)"), 200) == "success"
    (token,) = set(github.git_logins)
    files = [path for path in jaxwatch.folder.rglob("*") if path.is_file()]
    assert any(path.suffix == ".db" for path in files)
    assert [path for path in files if token.encode() in path.read_bytes()] == []
