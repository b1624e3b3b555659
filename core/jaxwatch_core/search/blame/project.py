"""Blames the project's own commits, for tests that fail on the new source even with the old packages."""

from dataclasses import replace

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import NotDone, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Judge, Side, by_outcome
from jaxwatch_core.search.bisection.last_change import last_good_position
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, tests_explained_by
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.steps.commits import (
    MOST_COMMITS_RUN_IN_FULL,
    CommitFinding,
    CommitSearch,
    find_project_commit,
    project_commits,
    revision_of,
)
from jaxwatch_core.search.steps.ends import Failing
from jaxwatch_core.search.steps.failing_tests import bisector_for


def _judge(test: str) -> Judge:
    """Returns a judge for which a commit from before the test was written is good."""

    def judge(result: SuiteResult) -> Side | None:
        if side := by_outcome(test)(result):
            return side
        # A test that was skipped, or cut off by a crash, is unknown and not absent.
        report = result.report
        ran_through = result.status.is_green or (result.status is Status.FAILED and not report.wrong_environment)
        is_absent = test != SUITE and report.outcomes.keys().isdisjoint((test, *containers(test)))
        return Side.GOOD if ran_through and is_absent else None

    return judge


def project_culprit(bisector: Bisector, finding: CommitFinding, failure: Failure, tests: list[str]) -> FoundCulprit:
    """Returns the culprit for a change in the project's own source."""
    recipe, bracket = bisector.state.spec.recipe, finding.bracket
    culprit = describe.culprit_from(bisector, recipe.project, bracket, failure, tests)
    culprit = culprit.but(kind="project", last_good=str(bracket.good.revision), first_bad=str(bracket.bad.revision))
    culprit = describe.with_commit(culprit, bisector, finding, recipe.source.location)
    return FoundCulprit(culprit, bisector, bracket, failure)


def blame_project(culprits: CulpritList, ends: Bracket, failing: Failing) -> None:
    """Adds the commit that broke each failing test, between two revisions with the same packages. May suspend."""

    def explain(tests: tuple[str, ...], failing: Failing) -> list[str]:
        at_bad_end = failing[tests[0]]
        bisector = bisector_for(culprits.state, tests, _judge(tests[0]), ends, at_bad_end)
        finding = find_project_commit(bisector, at_bad_end, ends)
        failure = bisector.failure(finding.bracket.bad) or at_bad_end
        explained = tests_explained_by(bisector, finding.bracket, failure, failing, absent_is_good=True)
        culprits.found.append(project_culprit(bisector, finding, failure, explained))
        return explained

    culprits.explain_each(failing, explain)


def blame_requirements(culprits: CulpritList, good: Candidate) -> None:
    """Adds the commit since which the project's requirements cannot be met. May suspend.

    It only resolves each revision, and runs no test. Resolving is no matter of chance, so nothing is repeated.
    """
    state = culprits.state
    bad = state.spec.bad.revision
    bisector = Bisector(state, INSTALL, TestSelection(), by_outcome(INSTALL))
    wanted = candidate_locks.request_like(state, good.lock)

    def failure_at(revision: Revision) -> Failure | None:
        result = state.resolution(revision, wanted)
        return as_suite_result(result).failure_of(INSTALL) if isinstance(result, NotDone) else None

    failure = failure_at(bad)
    assert failure
    if failure_at(good.revision):
        raise NoCulprit(f"The source that passed no longer installs either: {failure.message}")
    commits = project_commits(CommitSearch(bisector, failure, None), good.revision, bad) or ()
    revisions = [good.revision, *(revision_of(commit, bad) for commit in commits), bad]
    position = last_good_position(len(revisions), lambda at: not failure_at(revisions[at]), MOST_COMMITS_RUN_IN_FULL)
    commits_with_ends = [None, *commits, None]
    last_good, first_bad = commits_with_ends[position], commits_with_ends[position + 1]
    bracket = Bracket(replace(good, revision=revisions[position]), replace(good, revision=revisions[position + 1]))
    finding = CommitFinding(first_bad if last_good else None, bracket, last_good, first_bad)
    culprits.found.append(project_culprit(bisector, finding, failure_at(bracket.bad.revision) or failure, [INSTALL]))
