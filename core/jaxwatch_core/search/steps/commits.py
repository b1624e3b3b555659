"""Bisects commits: those of an upstream between two of its releases, or the project's own between two revisions.

Suppose that jax 0.5.3 passes and 0.6.0 fails. For each commit between their tags, a worker can lay that commit's
Python files over the environment of 0.5.3, so nothing has to be compiled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import find_release
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import Commit, NotDone, SuiteResult
from jaxwatch_core.protocol.tasks import CommitRangeEnd, CommitsTask
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.narrowing import CandidateList, bisect
from jaxwatch_core.search.bisection.priors import FAIR, STRONG, clues_in, with_odds
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate

_OUTSIDE_THE_SOURCE = 0.15  # odds that compiled code, not a commit's Python, is to blame
_TOO_MANY_HINTED = 12
_VAGUE_HINTS = 0.5  # odds for all the suspect commits together, when none or too many hold a clue
_TOO_MANY_TO_RESOLVE = 50
MOST_COMMITS_RUN_IN_FULL = 48  # in a longer history, only a revert shows that a breakage was fixed

# Returns the environment in which to test a commit, and may suspend.
CandidateFor = Callable[[Commit], Candidate | None]


@dataclass(frozen=True)
class CommitFinding:
    """What a bisection of commits showed."""

    commit: Commit | None  # the one to blame, if its parent passed
    bracket: Bracket
    last_good: Commit | None  # None: no commit passed
    first_bad: Commit | None  # None: no commit failed


@dataclass
class CommitSearch:
    """Bisects the commits of one repository for one failing test."""

    bisector: Bisector
    failure: Failure
    package: str | None  # None: the project

    def list_commits(self, good: CommitRangeEnd, bad: CommitRangeEnd) -> Sequence[Commit]:
        """Returns the first-parent commits of a range, oldest first. May suspend."""
        state = self.bisector.state
        state.progress.start_stage(f"reading the history of {self.package or 'the project'}")
        paths = tuple(dict.fromkeys(frame.path for frame in self.failure.frames if frame.package == self.package))
        clues = clues_in(self.failure)
        result = state.ask(
            CommitsTask(recipe=state.spec.recipe, package=self.package, good=good, bad=bad, clues=clues, paths=paths)
        )
        if isinstance(result, NotDone):
            state.progress.cut_short = True
            raise NoCulprit(result.reason)
        return result.commits

    def find(self, ends: Bracket, commits: Sequence[Commit], candidate_for: CandidateFor) -> CommitFinding:
        """Finds the commit that broke the test. It goes on past a revert, and into a merged branch. May suspend.

        The ends lie just outside `commits`, so both sides of any answer are commits that really ran.
        """
        finding = self._bisect(ends, commits, candidate_for)
        while finding.commit:
            reverted = self._passing_revert(finding.commit, commits, candidate_for, finding.bracket.good)
            if reverted is None:
                break
            # A commit that was reverted is not the one that reached the release.
            revert, passing = reverted
            commits = commits[commits.index(revert) :]
            finding = self._bisect(Bracket(passing, ends.bad), commits, candidate_for)
        if finding.commit and len(finding.commit.parents) == 2:
            mainline, merged = finding.commit.parents
            branch = self.list_commits(CommitRangeEnd(commit=mainline), CommitRangeEnd(commit=merged))
            in_the_branch = self.find(finding.bracket, branch, candidate_for)
            if in_the_branch.commit:
                return in_the_branch
        return finding

    def _bisect(self, ends: Bracket, commits: Sequence[Commit], candidate_for: CandidateFor) -> CommitFinding:
        """Bisects one list of commits. It blames a commit only if the one before it passes. May suspend."""
        name = self.package or self.bisector.state.spec.recipe.project
        labels = [f"{name} (good end)", *(f"{name} {commit.sha[:10]}" for commit in commits), f"{name} (bad end)"]
        candidates = CandidateList(
            f"{name} commits",
            labels,
            self._weights(commits),
            lambda position, _: candidate_for(commits[position - 1]),
            may_relapse=len(commits) <= MOST_COMMITS_RUN_IN_FULL,
        )
        bracket = bisect(self.bisector, ends, candidates)
        good, bad = _commit_indexes(bracket, commits, candidate_for)
        last_good = commits[good] if good >= 0 else None
        first_bad = commits[bad] if bad < len(commits) else None
        untestable = tuple(commit.sha[:10] for commit in commits[good + 1 : bad])
        to_blame = first_bad if last_good and not untestable else None
        return CommitFinding(to_blame, Bracket(bracket.good, bracket.bad, untestable), last_good, first_bad)

    def _weights(self, commits: Sequence[Commit]) -> list[float]:
        """Returns the prior for each commit, and last for the cause being in none of them."""
        precedents = self.bisector.state.spec.precedents
        known = {earlier.commit for earlier in precedents if earlier.symptom == self.failure.symptom}
        odds = [(index, STRONG) for index, commit in enumerate(commits) if commit.sha in known]
        total_suspicion = sum(commit.suspicion for commit in commits)
        with_a_clue = sum(commit.suspicion >= 1 for commit in commits)
        strength = FAIR if 0 < with_a_clue < _TOO_MANY_HINTED else _VAGUE_HINTS
        for index, commit in enumerate(commits):
            if commit.suspicion:
                odds.append((index, strength * commit.suspicion / total_suspicion))
        if self.package == "jax":
            odds.append((len(commits), _OUTSIDE_THE_SOURCE))
        return with_odds(len(commits) + 1, odds)

    def _passing_revert(
        self, blamed: Commit, commits: Sequence[Commit], candidate_for: CandidateFor, parent: Candidate
    ) -> tuple[Commit, Candidate] | None:
        """Returns a commit that undoes the blamed one and passes, with its candidate. May suspend."""
        for commit in commits:
            if blamed.sha in commit.undoes and (candidate := candidate_for(commit)):
                self.bisector.state.progress.label(candidate, f"revert {commit.sha[:10]}")
                if self.bisector.run_and_see_if_good(candidate, times=1, control=parent):
                    return commit, candidate
        return None


def _commit_indexes(bracket: Bracket, commits: Sequence[Commit], candidate_for: CandidateFor) -> tuple[int, int]:
    """Returns the indexes in `commits` of a bracket's sides: -1 for the good end, and the length for the bad end.

    A commit with the same content as a side was tested as that side, so it stands for that side here.
    """
    good, bad = (position - 1 for position in bracket.positions)
    inside = range(max(good, 0), min(bad + 1, len(commits)))
    if len(inside) >= _TOO_MANY_TO_RESOLVE:
        return good, bad
    keys = {index: candidate.key for index in inside if (candidate := candidate_for(commits[index]))}
    good = max((index for index, key in keys.items() if key == bracket.good.key), default=good)
    bad = min((index for index, key in keys.items() if key == bracket.bad.key), default=bad)
    return good, bad


def find_upstream_commit(bisector: Bisector, failure: Failure, package: str, releases: Bracket) -> CommitFinding:
    """Bisects a package's commits between its last good and first bad release. May suspend.

    Each commit's files are laid over the good environment. If the latest commits cannot be tested there, as when they
    need a newer jaxlib, they are laid over the bad environment.
    """

    def judge(result: SuiteResult) -> Side | None:
        # Commits between releases are often broken in ways of their own, and those failures say nothing.
        found = result.failure_of(bisector.test)
        if found is None:
            return Side.GOOD if result.passes(bisector.test) else None
        same_place = (found.kind, found.place) == (failure.kind, failure.place) and not found.is_in_an_import(package)
        return Side.BAD if found.symptom == failure.symptom or same_place else None

    def range_end(locked: Locked) -> CommitRangeEnd:
        release = find_release(bisector.state.releases(package), locked.version) if locked.is_release else None
        uploaded = release.uploaded if release else None
        return CommitRangeEnd(version=locked.version, commit=locked.commit, uploaded=uploaded)

    def laid_over(base: Candidate) -> CandidateFor:
        return lambda commit: replace(base, lock=base.lock.overlaid(package, commit.sha))

    good, bad = releases.candidates
    search = CommitSearch(replace(bisector.judged_by(judge), expected=failure), failure, package)
    commits = search.list_commits(range_end(good.lock.by_name[package]), range_end(bad.lock.by_name[package]))
    finding = search.find(Bracket(good, bad), commits, laid_over(good))
    others_are_the_same = good.lock.labels | {package: ""} == bad.lock.labels | {package: ""}
    if finding.commit or finding.first_bad or not finding.bracket.untestable or others_are_the_same:
        return finding
    rest = commits[commits.index(finding.last_good) :] if finding.last_good else commits
    return search.find(Bracket(finding.bracket.good, bad), rest, laid_over(bad))


def revision_of(commit: Commit, tip: Revision) -> Revision:
    """Returns a commit's revision, trusted no more than the `tip`: a fork's commit has more of the fork's behind it."""
    assert commit.revision
    return commit.revision.but(trusted=tip.trusted, fetched_as=tip.fetched_as).merged(tip.merged_with)


def project_commits(search: CommitSearch, good: Revision, bad: Revision) -> Sequence[Commit] | None:
    """Returns the project's commits between two revisions, or None if these are not two commits. May suspend."""
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return None
    bad_end = CommitRangeEnd(commit=bad.commit, fetched_as=bad.fetched_as)
    return search.list_commits(CommitRangeEnd(commit=good.commit), bad_end)


def find_project_commit(bisector: Bisector, failure: Failure, ends: Bracket) -> CommitFinding:
    """Bisects the project's commits between two revisions, each with the good end's packages. May suspend."""
    good, bad = ends.good.revision, ends.bad.revision

    def candidate_for(commit: Commit) -> Candidate | None:
        if commit.sha == good.commit and not good.dirty and good.merged_with == bad.merged_with:
            return ends.good
        if commit.sha == bad.commit and not bad.dirty:
            return ends.bad
        return candidate_locks.with_revision(bisector.state, ends.good.lock, revision_of(commit, bad))

    search = CommitSearch(bisector, failure, None)
    commits = project_commits(search, good, bad)
    if commits is None:
        bracket = bisect(bisector, ends, CandidateList("the project's edits", [str(good), str(bad)]))
        return CommitFinding(None, bracket, None, None)
    return search.find(ends, commits, candidate_for)
