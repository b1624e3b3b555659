"""From a release to the commit in it, and from two revisions of the project to the commit between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import find
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import Commit, NotDone, SuiteResult
from jaxwatch_core.protocol.tasks import CommitRangeEnd, CommitsTask
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.narrowing import Candidates, walk
from jaxwatch_core.search.bisection.priors import FAIR, STRONG, clues_in, with_odds
from jaxwatch_core.search.state import Candidate, NoCulprit

_OUTSIDE_THE_SOURCE = 0.15  # odds that compiled code, not a commit's Python, is to blame
_MOST_HINTED = 12
MOST_COMMITS_RUN_IN_FULL = 48  # in a longer history, only a revert shows that a breakage was fixed

PointOf = Callable[[Commit], Candidate | None]


@dataclass(frozen=True)
class CommitFinding:
    commit: Commit | None
    pair: Bracket
    after: Commit | None  # the last commit that passed
    before: Commit | None  # the first that failed


@dataclass
class CommitSearch:
    bisector: Bisector
    failure: Failure
    package: str | None  # None: the project

    def history(self, good: CommitRangeEnd, bad: CommitRangeEnd) -> Sequence[Commit]:
        state = self.bisector.state
        state.progress.stage = f"reading the history of {self.package or 'the project'}"
        paths = tuple(dict.fromkeys(frame.path for frame in self.failure.frames if frame.package == self.package))
        task = CommitsTask(
            recipe=state.question.recipe,
            package=self.package,
            good=good,
            bad=bad,
            clues=clues_in(self.failure),
            paths=paths,
        )
        result = state.ask(task)
        if isinstance(result, NotDone):
            state.progress.cut_short = True
            raise NoCulprit(result.reason)
        return result.commits

    def find(self, ends: Bracket, commits: Sequence[Commit], point_of: PointOf) -> CommitFinding:
        """The ends lie just outside `commits`, so both sides of any answer are commits that really ran."""
        finding = self._walk(ends, commits, point_of)
        while finding.commit and (undone := self._undone(finding.commit, commits, point_of, finding.pair.good)):
            commits = commits[commits.index(undone[0]) :]
            finding = self._walk(Bracket(undone[1], ends.bad), commits, point_of)
        merge = finding.commit
        if merge and len(merge.parents) == 2:
            branch = self.history(CommitRangeEnd(commit=merge.parents[0]), CommitRangeEnd(commit=merge.parents[1]))
            inner = self.find(finding.pair, branch, point_of)
            return inner if inner.commit else finding
        return finding

    def _walk(self, ends: Bracket, commits: Sequence[Commit], point_of: PointOf) -> CommitFinding:
        name = self.package or self.bisector.state.question.recipe.project
        labels = [f"{name} (good end)", *(f"{name} {commit.sha[:10]}" for commit in commits), f"{name} (bad end)"]
        candidates = Candidates(
            f"{name} commits",
            labels,
            self._weights(commits),
            lambda at, _: point_of(commits[at - 1]),
            may_relapse=len(commits) <= MOST_COMMITS_RUN_IN_FULL,
        )
        pair = walk(self.bisector, ends, candidates)
        # A commit with the same content as an end was tested as that end.
        inside = range(max(pair.positions[0], 1) - 1, min(pair.positions[1], len(commits)))
        keys = {at: point.key for at in inside if (point := point_of(commits[at]))} if len(inside) < 50 else {}
        good = max((at for at, key in keys.items() if key == pair.good.key), default=pair.positions[0] - 1)
        bad = min((at for at, key in keys.items() if key == pair.bad.key), default=pair.positions[1] - 1)
        after = commits[good] if good >= 0 else None
        before = commits[bad] if bad < len(commits) else None
        between = tuple(commit.sha[:10] for commit in commits[good + 1 : bad])
        named = before if after and before and not between else None
        return CommitFinding(named, Bracket(pair.good, pair.bad, between), after, before)

    def _weights(self, commits: Sequence[Commit]) -> list[float]:
        question = self.bisector.state.question
        known = {one.commit for one in question.precedents if one.symptom == self.failure.symptom}
        odds = [(at, STRONG) for at, commit in enumerate(commits) if commit.sha in known]
        suspicion = sum(commit.suspicion for commit in commits)
        strength = FAIR if sum(commit.suspicion >= 1 for commit in commits) in range(1, _MOST_HINTED) else 0.5
        odds += [(at, strength * one.suspicion / suspicion) for at, one in enumerate(commits) if one.suspicion]
        odds += [(len(commits), _OUTSIDE_THE_SOURCE)] if self.package == "jax" else []
        return with_odds(len(commits) + 1, odds)

    def _undone(
        self, culprit: Commit, commits: Sequence[Commit], point_of: PointOf, parent: Candidate
    ) -> tuple[Commit, Candidate] | None:
        """A commit that was reverted is not the one that reached the release: the search resumes after the revert."""
        for commit in commits:
            if culprit.sha in commit.undoes and (point := point_of(commit)):
                self.bisector.state.progress.labels.setdefault(point.key, f"revert {commit.sha[:10]}")
                if self.bisector.passes(point, times=1, control=parent):
                    return commit, point
        return None


def upstream_commit(bisector: Bisector, failure: Failure, package: str, releases: Bracket) -> CommitFinding:
    """Lays each commit's files over the good environment, and then over the bad one if that leaves a gap."""

    def judge(result: SuiteResult) -> Side | None:
        # Commits between releases are often broken in ways of their own, and those say nothing.
        found = result.failure_of(bisector.test)
        if found is None:
            return Side.GOOD if result.passes(bisector.test) else None
        same_place = (found.kind, found.place) == (failure.kind, failure.place) and not found.is_in_an_import(package)
        return Side.BAD if found.symptom == failure.symptom or same_place else None

    def landmark(locked: Locked) -> CommitRangeEnd:
        release = find(bisector.state.releases(package), locked.version) if locked.is_release else None
        return CommitRangeEnd(version=locked.version, commit=locked.commit, uploaded=release and release.uploaded)

    def over(base: Candidate) -> PointOf:
        return lambda commit: Candidate(base.revision, base.lock.overlaid(package, commit.sha))

    search = CommitSearch(replace(bisector.judged_by(judge), expected=failure), failure, package)
    commits = search.history(*(landmark(point.lock.by_name[package]) for point in (releases.good, releases.bad)))
    finding = search.find(Bracket(releases.good, releases.bad), commits, over(releases.good))
    same_company = releases.good.lock.labels | {package: ""} == releases.bad.lock.labels | {package: ""}
    if finding.commit or finding.before or not finding.pair.untestable or same_company:
        return finding
    rest = commits[commits.index(finding.after) :] if finding.after else commits
    return search.find(Bracket(finding.pair.good, releases.bad), rest, over(releases.bad))


def revision_of(commit: Commit, tip: Revision) -> Revision:
    """On the way to a fork's commit lie more of the fork's."""
    assert commit.revision
    return commit.revision.but(trusted=tip.trusted, fetched_as=tip.fetched_as)


def project_commit(bisector: Bisector, failure: Failure, ends: Bracket) -> CommitFinding:
    good, bad = ends.good.revision, ends.bad.revision

    def point_of(commit: Commit) -> Candidate | None:
        if commit.sha == good.commit and not good.dirty:
            return ends.good
        if commit.sha == bad.commit and not bad.dirty:
            return ends.bad
        return candidate_locks.like(bisector.state, ends.good.lock, revision_of(commit, bad))

    search = CommitSearch(bisector, failure, None)
    if not good.commit or not bad.commit or good.commit == bad.commit:
        pair = walk(bisector, ends, Candidates("the project's edits", [str(good), str(bad)]))
        return CommitFinding(None, pair, None, None)
    return search.find(
        ends,
        search.history(
            CommitRangeEnd(commit=good.commit), CommitRangeEnd(commit=bad.commit, fetched_as=bad.fetched_as)
        ),
        point_of,
    )
