"""The pull request that holds a cause's tested fix, against real git behind the fake GitHub."""

import pytest
from sqlalchemy import select, update

from jaxwatch_core.github.fix_pull_request import FixPullRequest, branch_for, holds_all_of
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.remedy import Remedy
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.fixes.branch import CannotPush, FixBranch
from jaxwatch_service.settings import GitHubSettings
from jaxwatch_service.store.tables import OutboxRow
from support.fakes.github import TOKEN, Refusal
from support.hosted_project import REQUIREMENTS, HostedProject

BRANCH = "jaxwatch/app/jax-0.6.0"
FIXED = "# ours\njax!=0.6.0,!=0.6.1,!=0.6.2\n"


@pytest.fixture
def project(harness, github):
    return HostedProject(harness, github, "issues: true, fix_pull_requests: true")


def push(project, files=None):
    commit = project.push(files or {"notes.txt": project.github.git.git("rev-parse", "main")})
    project.settle()
    return commit


def cap_and_relapse(project):
    for version in ("0.5.0", "0.6.2"):
        project.harness.latest["jax"] = version
        push(project)


def retry_now(project):
    with project.harness.database.writing() as session:
        session.execute(update(OutboxRow).where(OutboxRow.due.is_not(None)).values(due=0))
    project.report()


def commit_to_branch(github, *arguments):
    github.git.git("checkout", BRANCH)
    (github.git.folder / "README.md").write_text("Mine")
    github.git.git("commit", "--all", *arguments)
    github.git.git("checkout", "main")
    return github.data.branch(BRANCH)


def assert_holds_the_fix(project, tested):
    git = project.github.git.git
    assert (git("rev-parse", f"{BRANCH}^"), git("diff", "--name-only", tested, BRANCH)) == (tested, REQUIREMENTS)
    assert project.file_at(BRANCH) == FIXED
    assert tested in project.github.opened[-1]["body"]


def test_it_is_opened_kept_current_closed_and_replaced_after_a_relapse(project, github):
    tested = push(project)
    (pull,), (issue,) = github.opened, github.issues
    assert (pull["title"], pull["head"]["ref"], pull["base"]["ref"]) == ("Fix app for jax 0.6.0", BRANCH, "main")
    assert f"#{issue['number']}" in pull["body"]
    assert f"Pull request: #{pull['number']}" in issue["body"]
    assert_holds_the_fix(project, tested)
    assert_holds_the_fix(project, push(project))
    assert project.harness.api(f"/runs/{project.harness.run()}")["fix_search"] is None  # the same commit

    cap_and_relapse(project)
    assert [pull["state"] for pull in github.opened] == ["closed", "open"]
    assert "Closed by jaxwatch.** Capped" in pull["body"]

    push(project, {"mended": "by hand"})
    assert (github.opened[1]["state"], github.data.branch(BRANCH)) == ("closed", None)
    assert "Closed by jaxwatch.** Fixed" in github.opened[1]["body"]


def test_a_cap_alone_gets_none_and_closes_one_that_no_longer_holds(project, github):
    push(project)
    project.bad.add("0.6.3")
    push(project)
    push(project)
    (pull,) = github.opened
    assert pull["state"] == "closed"
    assert "no longer proves" in pull["body"]


def test_none_is_opened_without_the_key(harness, github):
    push(HostedProject(harness, github))
    assert "(exclude)" in github.slack[-1]
    assert (github.opened, github.data.branch(BRANCH)) == ([], None)


def test_one_that_a_person_closed_stays_closed_even_after_a_relapse(project, github):
    push(project)
    github.close_pull(github.opened[0]["number"], send=False)
    head = github.data.branch(BRANCH)
    push(project)
    cap_and_relapse(project)
    assert ([pull["state"] for pull in github.opened], github.data.branch(BRANCH)) == (["closed"], head)


@pytest.mark.parametrize("how", [("--message", "Mine"), ("--amend", "--no-edit")], ids=["added", "amended"])
def test_a_branch_with_someone_elses_commit_is_neither_pushed_to_nor_closed(project, github, how):
    push(project)
    theirs = commit_to_branch(github, *how)
    push(project)
    assert "holds a commit that is not jaxwatch's" in github.issues[0]["body"]
    push(project, {"mended": "by hand"})
    assert (github.opened[0]["state"], github.data.branch(BRANCH)) == ("open", theirs)


def test_a_commit_that_arrives_during_an_update_is_kept(project, github, monkeypatch):
    push(project)
    update_refs, theirs = github.data.update_refs, []

    def after_a_push(*request):
        theirs.append(commit_to_branch(github, "--message", "Mine"))
        return update_refs(*request)

    monkeypatch.setattr(github.data, "update_refs", after_a_push)
    push(project)
    retry_now(project)
    assert [github.data.branch(BRANCH)] == theirs


def test_a_branch_of_that_name_that_it_did_not_make_is_left_alone(project, github):
    github.git.git("branch", BRANCH)
    theirs = github.data.branch(BRANCH)
    push(project)
    assert (github.opened, github.data.branch(BRANCH)) == ([], theirs)


@pytest.mark.parametrize("call", ["POST .*/git/refs", "POST .*/pulls"])
def test_a_lost_answer_makes_no_second_one(project, github, call):
    github.faults.append((call, Refusal(502), True))
    push(project)
    retry_now(project)
    (pull,) = github.opened
    assert not github.faults
    assert f"Pull request: #{pull['number']}" in github.issues[0]["body"]


def test_a_missing_permission_is_explained_and_tried_again_only_after_a_run(project, harness, github):
    github.may_write_contents = False
    push(project)
    assert "needs write access to the repository's contents" in github.issues[0]["body"]
    with harness.database.reading() as session:
        assert set(session.scalars(select(OutboxRow.due))) == {None}
    github.may_write_contents = True
    harness.run()
    project.report()
    assert len(github.opened) == 1
    assert "needs write access" not in github.issues[0]["body"]


def branch_with(github, old, new):
    commit = github.git.git("rev-parse", "HEAD")
    texts = {"title": "Fix", "body": "", "message": "Fix"}
    wanted = FixPullRequest(branch=BRANCH, base=None, commit=commit, patch=Patch.between(old, new), **texts)
    client = GitHub(GitHubSettings(api_url=f"{github.origin}/api/v3", token=TOKEN))
    return FixBranch(client, github.name, wanted, "nonce"), wanted.patch.diff


def test_the_commit_is_what_git_apply_makes_of_the_diff(github):
    old = {"bin/run tool.py": "\ufeffa\r\né\r\n", "gone.py": "x\n", "kept.py": "y"}
    github.git.commit("Start", old)
    (github.git.folder / "bin/run tool.py").chmod(0o755)
    github.git.commit("Make it executable")
    branch, diff = branch_with(github, old, {"bin/run tool.py": "\ufeffb\r\né\r\n", "gone.py": None, "new/a.py": "z"})
    branch.push()
    (github.git.folder.parent / "diff").write_bytes(diff.encode())
    github.git.git("apply", "--index", "../diff")
    assert github.git.git("write-tree") == github.git.git("rev-parse", f"{BRANCH}^{{tree}}")


def test_it_pushes_nothing_but_what_was_tested(github):
    (github.git.folder / "link.py").symlink_to("a.py")
    github.git.commit("Start", {"a.py": "a\n"})
    for path, old, words in (("a.py", "a\r\n", "as it was tested"), ("link.py", "a.py", "is a link")):
        with pytest.raises(CannotPush, match=words):
            branch_with(github, {path: old}, {path: "b\n"})[0].push()
    github.git.git("checkout", "-b", "other")
    github.git.commit("Unmerged work")
    with pytest.raises(CannotPush, match="is not on the branch main"):
        branch_with(github, {"a.py": "a\n"}, {"a.py": "b\n"})[0].push()


def test_a_diff_is_no_fix_by_itself_if_its_proof_needed_more():
    patch = Patch.between({"requirements.txt": ""}, {"requirements.txt": "Some_Lib>=2\n"})
    upgrade = Remedy(kind="upgrade", summary="", requirements=["some-lib>=2"])
    assert holds_all_of(patch, [upgrade])
    assert not holds_all_of(patch, [upgrade, upgrade.but(requirements=["other>=1"])])
    assert not holds_all_of(patch, [upgrade, Remedy(kind="variable", summary="", env={"A": "1"})])


def test_any_cause_has_a_name_that_git_takes(github):
    for cause in (("my app.lock", "a..b", "1!2.0+local.lock"), ("..", "jax", None), ("app", "jax", "0.7.0.dev1")):
        assert github.git.git("check-ref-format", "--branch", branch_for(*cause)) == branch_for(*cause)


def test_the_key_needs_a_git_source(harness):
    with pytest.raises(UsageError, match="Give its git URL"):
        harness.configure("projects: {app: {source: app, github: {repository: o/app, fix_pull_requests: true}}}")
