"""Groups open regressions by cause, across projects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import is_a_fix
from jaxwatch_core.model.results import SUITE, Failure
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.search.report import BisectionTrace
from jaxwatch_core.views.dashboard import Affected, Cause, Progress
from jaxwatch_core.views.runs import RegressionView, SearchView


@dataclass(frozen=True)
class _Share:
    """The tests of one regression that one cause accounts for."""

    regression: RegressionView
    tests: Collection[str]
    culprit: Culprit | None = None


def _broken_by(culprit: Culprit, tests: Sequence[str]) -> list[str]:
    """Returns those of `tests` that the culprit broke. An id may be that of a file, a class or the whole suite."""
    blamed = set(culprit.tests)
    if SUITE in blamed:
        return list(tests)
    blamed_or_around = blamed.union([SUITE], *map(containers, blamed))
    return [test for test in tests if test in blamed_or_around or not blamed.isdisjoint(containers(test))]


def unexplained_tests(regression: RegressionView) -> tuple[str, ...]:
    """Returns the regression's tests that none of its culprits accounts for."""
    explained = {test for culprit in regression.culprits for test in _broken_by(culprit, regression.tests)}
    return tuple(test for test in regression.tests if test not in explained)


def remaining_candidates(trace: BisectionTrace) -> int:
    """Counts the candidates that may still be the first bad one: after the last pass, and up to the first failure."""
    last_good, first_bad = trace.narrowed_to
    return first_bad - last_good


def progress_of(search: SearchView) -> Progress:
    """Sums up how far a search has got."""
    bisection = search.current_bisection
    candidates = remaining_candidates(bisection) if bisection else 0
    return Progress(
        search=search.id,
        verdict=search.verdict,
        stage=search.stage,
        executions=search.executions,
        candidates=candidates or None,
    )


def _cause_key(culprit: Culprit) -> object:
    # A commit proven for one project says nothing about another that the same release broke.
    ends = culprit.commit.sha if culprit.commit else (culprit.last_good, culprit.first_bad)
    project = culprit.project if culprit.kind == "project" else None
    return project, culprit.package, ends


def _affected(shares: Sequence[_Share]) -> tuple[Affected, ...]:
    by_project: dict[str, list[_Share]] = {}
    for share in shares:
        by_project.setdefault(share.regression.cell.project, []).append(share)
    return tuple(_in_one_project(project, by_project[project]) for project in sorted(by_project))


def _in_one_project(project: str, shares: Sequence[_Share]) -> Affected:
    """Sums up what one cause has broken in one project."""
    first = shares[0]
    affected = Affected(
        project=project,
        regressions=tuple(dict.fromkeys(share.regression.id for share in shares)),
        since=first.regression.opened,
        cells=len({share.regression.cell.title for share in shares}),
        tests=len({test for share in shares for test in share.tests}),
        error=first.regression.error,
        allowed=all(share.regression.cell.allow_failure for share in shares),
    )
    culprit = first.culprit
    if culprit is None:
        return affected
    return affected.but(
        error=culprit.error,
        verb=culprit.effect,
        pin=culprit.pin,
        fixed_in=culprit.fixed_in,
        given=culprit.given,
        untestable=culprit.range,
        remedies=tuple(remedy.summary for remedy in culprit.remedies if is_a_fix(culprit.remedies)),
    )


def group_by_cause(regressions: Sequence[RegressionView], searches: Mapping[int, SearchView]) -> tuple[Cause, ...]:
    """Groups regressions by culprit, and the tests that have no culprit by their error.

    The causes that reach most projects come first, then those with a culprit to act on, then the newest.
    """
    blamed: dict[object, list[_Share]] = {}
    unknown: dict[str, list[_Share]] = {}
    for regression in sorted(regressions, key=lambda regression: regression.id):
        for culprit in regression.culprits:
            share = _Share(regression, _broken_by(culprit, regression.tests), culprit)
            blamed.setdefault(_cause_key(culprit), []).append(share)
        if tests := unexplained_tests(regression):
            symptom = Failure(test=SUITE, kind=regression.error, message="").symptom
            unknown.setdefault(symptom, []).append(_Share(regression, tests))
    causes = [Cause.blaming(shares[0].culprit, _affected(shares)) for shares in blamed.values() if shares[0].culprit]
    for shares in unknown.values():
        search_ids = dict.fromkeys(share.regression.search for share in shares)
        progress = tuple(progress_of(searches[search_id]) for search_id in search_ids if search_id)
        causes.append(Cause(affected=_affected(shares), searches=progress))
    return tuple(sorted(causes, key=_most_urgent_first))


def _most_urgent_first(cause: Cause) -> tuple[int, bool, float]:
    projects = [affected for affected in cause.affected if not affected.allowed]
    first_seen = min(affected.since for affected in cause.affected)
    return -len(projects), cause.change is None, -first_seen.timestamp()
