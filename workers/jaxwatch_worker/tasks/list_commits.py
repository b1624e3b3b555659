"""Lists the commits between two releases, or two revisions of the project, and marks the suspect ones."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import Commit, CommitsResult
from jaxwatch_core.protocol.tasks import CommitRangeEnd, CommitsTask
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.source.checkout import revision_at
from jaxwatch_worker.source.git import GitError, Repository
from jaxwatch_worker.workspace.context import AttemptContext

_FORMAT = "--format=%x01%H%x00%T%x00%P%x00%cI%x00%s%x00%b%x00"
_TOUCHES_THE_TRACEBACK = 0.15
# A nightly is built some time before it is uploaded.
_NIGHTLY_LAG = timedelta(days=2)


@dataclass(frozen=True)
class _Entry:
    """One commit as `git log` printed it."""

    commit: Commit
    tree: str
    message: str
    changes: dict[str, tuple[str, str]]  # for each file, its blob before and after


def _parse_log(printed: str) -> list[_Entry]:
    entries = []
    for record in printed.split("\x01")[1:]:
        sha, tree, parents, date, subject, body, raw = record.split("\0", 6)
        commit = Commit(
            sha=sha, subject=strip_control_codes(subject), date=datetime.fromisoformat(date), parents=parents.split()
        )
        changes = {path: (old, new) for old, new, path in re.findall(r"^:\d+ \d+ (\w+) (\w+) \w+\t(.*)$", raw, re.M)}
        entries.append(_Entry(commit, tree, f"{subject}\n{body}", changes))
    return entries


def _commit_of(
    repository: Repository, upstream: Upstream | None, name: str, end: CommitRangeEnd, lag: timedelta
) -> str:
    """Returns the commit of a range's end. A nightly has no tag, so it gets the commit from `lag` before its upload."""
    if end.commit or upstream is None:
        repository.require_commit(end.commit or "", end.fetched_as)
        return end.commit or ""
    tags = upstream.tags(name, end.version)
    for _ in range(2):  # the tag may be newer than the cached clone
        for tag in tags:
            if commit := repository.find_commit(f"refs/tags/{tag}"):
                return commit
        repository.fetch()
    branch = repository.default_branch_commit()
    if "dev" in end.version and end.uploaded:
        before = f"--before={(end.uploaded - lag).isoformat()}"
        if commit := repository.git("rev-list", "-1", "--first-parent", before, branch).strip():
            return commit
        return repository.git("rev-list", "--first-parent", "--max-parents=0", branch).strip()
    raise GitError(f"{upstream.repo} has no tag {' or '.join(tags)}. Set the upstream's `tag`.")


def _commits_changing(repository: Repository, commit_range: str, clue: Clue) -> list[str]:
    """Returns the commits that add or remove a clue, outside the tests."""
    module = (clue.module or "").replace(".", "/")
    paths = [f":(glob)**/{module}.py", f":(glob)**/{module}/__init__.py"] if module else [":(glob)**/*.py"]
    if clue.in_requirements:
        paths = ["pyproject.toml", "setup.py", "setup.cfg"]
    change = f"-S{clue.text}" if clue.text else "--diff-filter=AD"
    tests = [":(glob,exclude)**/tests/**", ":(glob,exclude)**/*_test.py"]
    return repository.git(
        "log", "--first-parent", "--no-renames", "--no-patch", "--format=%H", change, commit_range, "--", *paths, *tests
    ).split()


def _commits_undone(entries: list[_Entry]) -> dict[str, list[str]]:
    """Returns, for each commit, the earlier ones that it reverts by name, or one of whose files it puts back."""
    undoes: dict[str, list[str]] = {}
    replaced: dict[tuple[str, str], str] = {}
    by_prefix: dict[str, str] = {}
    for entry in entries:
        sha = entry.commit.sha
        named = re.findall(r"(?i)(?:revert|roll(?:ing)? ?back)[^\n]*?\b([0-9a-f]{7})[0-9a-f]*\b", entry.message)
        undoes[sha] = [by_prefix[prefix] for prefix in named if prefix in by_prefix]
        undoes[sha] += [replaced[path, new] for path, (_, new) in entry.changes.items() if (path, new) in replaced]
        replaced |= {(path, old): sha for path, (old, _) in entry.changes.items()}
        by_prefix[sha[:7]] = sha
    return undoes


def _read_range(repository: Repository, base: str, commit_range: str) -> list[_Entry]:
    """Returns a range's first-parent commits, oldest first, and before them the commit that they start from."""
    log = ["log", "--first-parent", "--reverse", "--raw", "--no-abbrev", "--no-renames", _FORMAT]
    entries = _parse_log(repository.git(*log, commit_range, "--"))
    # The first commit's parent is the base, unless the base came in by a merge.
    start = entries[0].commit.parents[0] if entries and entries[0].commit.parents else base
    return _parse_log(repository.git("log", "-1", _FORMAT, start, "--")) + entries


def _commits_between(context: AttemptContext, task: CommitsTask, name: str) -> list[Commit]:
    """Lists the commits from the merge base to the bad end, each with how suspect it is."""
    upstream = task.recipe.upstream(task.package) if task.package else None
    repository = Repository(context, upstream.repo if upstream else task.recipe.source.location)
    good = _commit_of(repository, upstream, name, task.good, _NIGHTLY_LAG)
    bad = _commit_of(repository, upstream, name, task.bad, timedelta())
    # Release tags often sit on side branches, so the good one need not be an ancestor of the bad one.
    base = repository.git("merge-base", good, bad).strip()
    commit_range = f"{base}..{bad}"
    entries = _read_range(repository, base, commit_range)
    with_a_clue = [sha for clue in task.clues for sha in _commits_changing(repository, commit_range, clue)]
    undone = _commits_undone(entries)
    commits = []
    for entry in entries:
        sha = entry.commit.sha
        suspicion = float(with_a_clue.count(sha))
        if any(file.endswith(task.paths) for file in entry.changes):
            suspicion += _TOUCHES_THE_TRACEBACK
        revision = None if task.package else revision_at(sha, entry.tree)
        undoes = tuple(dict.fromkeys(undone[sha]))
        commits.append(entry.commit.but(undoes=undoes, suspicion=suspicion, revision=revision))
    return commits


def list_commits(context: AttemptContext, task: CommitsTask) -> CommitsResult:
    """Clones or updates the repository, and lists the commits from the task's good end to its bad one."""
    name = task.package or task.recipe.project
    context.start_phase(f"reading the history of {name}")
    if task.bad.fetched_as:
        context.mark_untrusted()
    try:
        return CommitsResult(commits=_commits_between(context, task, name))
    except GitError as error:
        raise Unavailable(str(error)) from None  # not worth a retry: the search can still name the release
