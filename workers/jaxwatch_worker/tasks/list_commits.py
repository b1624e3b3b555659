"""The commits between two releases, or two revisions of the project, with what makes each one suspect."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import Commit
from jaxwatch_core.protocol.tasks import CommitRangeEnd, CommitsTask
from jaxwatch_worker.source.checkout import revision_at
from jaxwatch_worker.source.git import GitError, Repository
from jaxwatch_worker.workspace.context import AttemptContext

_FORMAT = "--format=%x01%H%x00%T%x00%P%x00%cI%x00%s%x00%b%x00"
_TOUCHES_THE_TRACEBACK = 0.15
# A nightly is built some time before it is uploaded.
_NIGHTLY_LAG = timedelta(days=2)


@dataclass(frozen=True)
class _Entry:
    commit: Commit
    tree: str
    message: str
    changes: dict[str, tuple[str, str]]  # for each file, its blob before and after


def _entries(printed: str) -> list[_Entry]:
    entries = []
    for record in printed.split("\x01")[1:]:
        sha, tree, parents, date, subject, body, raw = record.split("\0", 6)
        commit = Commit(
            sha=sha, subject=strip_control_codes(subject), date=datetime.fromisoformat(date), parents=parents.split()
        )
        changes = {path: (old, new) for old, new, path in re.findall(r"^:\d+ \d+ (\w+) (\w+) \w+\t(.*)$", raw, re.M)}
        entries.append(_Entry(commit, tree, f"{subject}\n{body}", changes))
    return entries


def _locate(
    repository: Repository, upstream: Upstream | None, name: str, landmark: CommitRangeEnd, lag: timedelta
) -> str:
    if landmark.commit or upstream is None:
        repository.require_commit(landmark.commit or "", landmark.fetched_as)
        return landmark.commit or ""
    tags = upstream.tags(name, landmark.version)
    for _ in range(2):
        if commit := next(filter(None, (repository.find_commit(f"refs/tags/{tag}") for tag in tags)), None):
            return commit
        repository.fetch()
    branch = repository.default_branch_commit()
    if "dev" in landmark.version and landmark.uploaded:
        before = f"--before={(landmark.uploaded - lag).isoformat()}"
        if commit := repository.git("rev-list", "-1", "--first-parent", before, branch).strip():
            return commit
        return repository.git("rev-list", "--first-parent", "--max-parents=0", branch).strip()
    raise GitError(f"{upstream.repo} has no tag {' or '.join(tags)}. Set the upstream's `tag`.")


def _hinted(repository: Repository, span: str, clue: Clue) -> list[str]:
    module = (clue.module or "").replace(".", "/")
    paths = [f":(glob)**/{module}.py", f":(glob)**/{module}/__init__.py"] if module else [":(glob)**/*.py"]
    if clue.in_requirements:
        paths = ["pyproject.toml", "setup.py", "setup.cfg"]
    change = f"-S{clue.text}" if clue.text else "--diff-filter=AD"
    tests = [":(glob,exclude)**/tests/**", ":(glob,exclude)**/*_test.py"]
    return repository.git(
        "log", "--first-parent", "--no-renames", "--no-patch", "--format=%H", change, span, "--", *paths, *tests
    ).split()


def _undone_by(entries: list[_Entry]) -> dict[str, list[str]]:
    """For each commit, the earlier ones that it reverts by name, or one of whose files it puts back."""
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


def commits_between(context: AttemptContext, task: CommitsTask) -> tuple[Commit, ...]:
    name = task.package or task.recipe.project
    context.start_phase(f"reading the history of {name}")
    if task.bad.fetched_as:
        context.mark_untrusted()
    upstream = task.recipe.upstream(task.package) if task.package else None
    repository = Repository(context, upstream.repo if upstream else task.recipe.source.location)
    good = _locate(repository, upstream, name, task.good, _NIGHTLY_LAG)
    bad = _locate(repository, upstream, name, task.bad, timedelta())
    # Release tags often sit on side branches, so the good one need not be an ancestor of the bad one.
    base = repository.git("merge-base", good, bad).strip()
    span = f"{base}..{bad}"
    # The line starts at the parent of its first commit: the base, unless that came in by a merge.
    log = ["log", "--first-parent", "--reverse", "--raw", "--no-abbrev", "--no-renames", _FORMAT]
    entries = _entries(repository.git(*log, span, "--"))
    start = entries[0].commit.parents[0] if entries and entries[0].commit.parents else base
    entries = _entries(repository.git("log", "-1", _FORMAT, start, "--")) + entries
    hinted = [sha for clue in task.clues for sha in _hinted(repository, span, clue)]
    undoes = _undone_by(entries)
    return tuple(
        entry.commit.but(
            undoes=tuple(dict.fromkeys(undoes[entry.commit.sha])),
            suspicion=hinted.count(entry.commit.sha)
            + _TOUCHES_THE_TRACEBACK * any(file.endswith(task.paths) for file in entry.changes),
            revision=None if task.package else revision_at(entry.commit.sha, entry.tree),
        )
        for entry in entries
    )
