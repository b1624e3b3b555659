"""Blames the project's own commits."""

from collections.abc import Sequence
from dataclasses import replace

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import Commit, NotDone, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import CommitRangeEnd, TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Judge, Side, by_outcome
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, explained_by
from jaxwatch_core.search.state import Candidate, NoCulprit
from jaxwatch_core.search.steps import ends
from jaxwatch_core.search.steps.commits import (
    MOST_COMMITS_RUN_IN_FULL,
    CommitFinding,
    CommitSearch,
    project_commit,
    revision_of,
)
from jaxwatch_core.search.steps.ends import Failing


def _judge(test: str) -> Judge:
    def judge(result: SuiteResult) -> Side | None:
        # Before the commit that adds it, a test is simply not there. Skipped, or cut off by a crash, it is unknown.
        report = result.report
        ran_through = result.status.is_green or (result.status is Status.FAILED and not report.wrong_environment)
        is_absent = test != SUITE and report.outcomes.keys().isdisjoint((test, *containers(test)))
        return by_outcome(test)(result) or (Side.GOOD if ran_through and is_absent else None)

    return judge


def project_case(bisector: Bisector, finding: CommitFinding, failure: Failure, tests: list[str]) -> FoundCulprit:
    recipe, pair = bisector.state.question.recipe, finding.pair
    culprit = describe.describe(bisector, recipe.project, pair, failure, tests)
    culprit = culprit.but(kind="project", last_good=str(pair.good.revision), first_bad=str(pair.bad.revision))
    return FoundCulprit(
        describe.with_commit(culprit, bisector, finding, recipe.source.location), bisector, pair, failure
    )


def blame_project(book: CulpritList, pair: Bracket, failing: Failing) -> None:
    def follow(tests: tuple[str, ...], failing: Failing) -> list[str]:
        bisector = ends.reproducing(book.state, tests, _judge(tests[0]), pair, failing[tests[0]])
        finding = project_commit(bisector, failing[bisector.test], pair)
        failure = bisector.failure(finding.pair.bad) or failing[bisector.test]
        explained = explained_by(bisector, finding.pair, failure, failing, absent_is_good=True)
        book.cases.append(project_case(bisector, finding, failure, explained))
        return explained

    book.explain_each(failing, follow)


def blame_requirements(book: CulpritList, good: Candidate) -> None:
    """For a project whose requirements can no longer be met. Resolving is no matter of chance, so none is repeated."""
    state = book.state
    bad = state.question.bad.revision
    bisector, wanted = (
        Bisector(state, INSTALL, TestSelection(), by_outcome(INSTALL)),
        candidate_locks.wanted_like(state, good.lock),
    )

    def failure_at(revision: Revision) -> Failure | None:
        result = state.resolution(revision, wanted)
        return as_suite_result(result).failure_of(INSTALL) if isinstance(result, NotDone) else None

    failure = failure_at(bad)
    assert failure
    if failure_at(good.revision):
        raise NoCulprit(f"The source that passed no longer installs either: {failure.message}")
    commits: Sequence[Commit] = ()
    if good.revision.commit and bad.commit and good.revision.commit != bad.commit:
        commits = CommitSearch(bisector, failure, None).history(
            CommitRangeEnd(commit=good.revision.commit), CommitRangeEnd(commit=bad.commit, fetched_as=bad.fetched_as)
        )
    revisions = [good.revision, *(revision_of(commit, bad) for commit in commits), bad]
    # Going back from the bad end finds the last breakage, where there were several. A long history is halved first.
    low, high = 0, len(revisions) - 1
    while high - low > 1:
        tried = high - 1 if len(revisions) - high <= MOST_COMMITS_RUN_IN_FULL else (low + high) // 2
        low, high = (low, tried) if failure_at(revisions[tried]) else (tried, high)
    after, before = (commits[at - 1] if 0 < at <= len(commits) else None for at in (low, high))
    pair = Bracket(replace(good, revision=revisions[low]), replace(good, revision=revisions[high]))
    finding = CommitFinding(before if after else None, pair, after, before)
    book.cases.append(project_case(bisector, finding, failure_at(revisions[high]) or failure, [INSTALL]))
