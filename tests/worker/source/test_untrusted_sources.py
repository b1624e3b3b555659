"""The steps that run on the worker itself give a fork none of its files, and none of its network."""

import os
from contextlib import closing

import pytest

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Indexes, Revision
from jaxwatch_core.model.requirements import PROJECT_ROOT, Uninstallable
from jaxwatch_worker.builds.dependency_sources import DependencySource, identify_url
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.git import GitError, Repository
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from support.servers.web_server import WebServer
from support.workspace import GitRepository

PULL = "refs/pull/1/head"


@pytest.fixture
def context(tmp_path):
    (folder := tmp_path / "private/work").mkdir(parents=True)
    with closing(AttemptContext(folder, Machine(tmp_path / "cache"), AttemptLog())) as untrusted:
        untrusted.mark_untrusted()
        yield untrusted


@pytest.fixture
def repositories(tmp_path):
    """A project, and the repository that is its submodule."""
    project, data = GitRepository(tmp_path / "project"), GitRepository(tmp_path / "data")
    data.commit("Start")
    project.git("submodule", "add", str(data.folder), "data")
    project.commit("Start")
    return project, data


def fork_of(repository, files=None, submodules=None):
    """Makes a commit that only a pull request's ref leads to."""
    repository.git("checkout", "--detach")
    commit = repository.commit("From a fork", files)
    for path, target in (submodules or {}).items():
        repository.git("update-index", "--add", "--cacheinfo", f"160000,{target},{path}")
        repository.git("commit", "--message", "Move a submodule")
        commit = repository.git("rev-parse", "HEAD")
    repository.git("update-ref", PULL, commit)
    repository.git("checkout", "main")
    return commit


def check_out(context, project, commit):
    return Repository(context, str(project.folder)).check_out(commit, context.folder / "checkout", PULL)


@pytest.mark.parametrize("file", [".gitmodules", ".lfsconfig"])
def test_a_fork_may_not_change_where_git_fetches_from(context, repositories, file):
    project, _ = repositories
    with pytest.raises(Unavailable, match=f"changes {file}"):
        check_out(context, project, fork_of(project, {file: "# changed"}))


def test_a_fork_may_move_a_submodule_along_its_branch(context, repositories):
    project, data = repositories
    root = check_out(context, project, fork_of(project, submodules={"data": data.commit("Newer")}))
    assert (root / "data/notes.txt").read_text() == "Newer"
    assert {os.lstat(file).st_nlink for file in (root / ".git/modules").rglob("*") if file.is_file()} == {1}


def test_a_fork_cannot_name_a_server_in_a_submodules_own_submodules(context, repositories):
    project, data = repositories
    with closing(WebServer()) as elsewhere:
        nested = f'[submodule "loot"]\npath = loot\nurl = {elsewhere.url}/private.git\n'
        moved = fork_of(data, {".gitmodules": nested}, {"loot": "1" * 40})
        with pytest.raises(Unavailable, match="only along its branches and tags"):
            check_out(context, project, fork_of(project, submodules={"data": moved}))
        assert elsewhere.requests == []


def test_git_keeps_to_the_protocols_that_the_workers_owner_allows(context, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    with closing(WebServer()) as elsewhere:
        with pytest.raises(GitError, match="transport 'http' not allowed"):
            Repository(context, f"{elsewhere.url}/app.git").fetch()
        assert elsewhere.requests == []
    assert variables.for_uv({})["GIT_ALLOW_PROTOCOL"] == "file"


@pytest.mark.parametrize("tail", ["/../../../cache", "/%2e%2e/%2e%2e/%2e%2e/cache", "/.#subdirectory=../../../cache"])
def test_a_forks_lock_cannot_name_a_folder_of_the_workers(context, tail):
    (root := context.folder / "project").mkdir()
    context.machine.cache.mkdir()
    installer = Installer(
        context, Indexes(url="http://index.invalid"), None, root, Revision(content="a", trusted=False)
    )
    package = Locked(name="loot", version="1", url=PROJECT_ROOT + tail)
    with pytest.raises(Uninstallable, match="outside the project"):
        DependencySource(installer, identify_url(installer, package)).check_out()


def test_a_record_cannot_name_a_file_of_the_workers(tmp_path):
    (tmp_path / "RECORD").write_text("lib/a.py,,\n/etc/b.py,,\nlib/../../c.py,,\n../d.py,,\n")
    assert Distribution("lib", tmp_path).python_files == ["lib/a.py"]
