"""Groups open regressions by cause, across projects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.culprit import Culprit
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
    blamed = set(culprit.tests)
    holding = blamed.union([SUITE], *map(containers, blamed))
    return [test for test in tests if test in holding or SUITE in blamed or not blamed.isdisjoint(containers(test))]


def unexplained_tests(regression: RegressionView) -> tuple[str, ...]:
    explained = {test for culprit in regression.culprits for test in _broken_by(culprit, regression.tests)}
    return tuple(test for test in regression.tests if test not in explained)


def remaining_candidates(walk: BisectionTrace) -> int:
    """The steps between the first mark that failed and the last before it that only passed."""
    bad = min((mark.position for mark in walk.marks if mark.fails), default=walk.length - 1)
    return bad - max((mark.position for mark in walk.marks if mark.passes and mark.position < bad), default=0)


def progress_of(search: SearchView) -> Progress:
    walking = [walk for walk in search.walks if not search.verdict and search.stage.endswith(walk.title)]
    return Progress(
        search=search.id,
        verdict=search.verdict,
        stage=search.stage,
        executions=search.executions,
        candidates=remaining_candidates(walking[-1]) or None if walking else None,
    )


def _cause_key(culprit: Culprit) -> object:
    # A commit proven for one project says nothing about another that the same release broke.
    ends = culprit.commit.sha if culprit.commit else (culprit.last_good, culprit.first_bad)
    return culprit.project if culprit.kind == "project" else None, culprit.package, ends


def _affected(shares: Sequence[_Share]) -> tuple[Affected, ...]:
    by_project: dict[str, list[_Share]] = {}
    for share in shares:
        by_project.setdefault(share.regression.cell.project, []).append(share)
    return tuple(_in_one_project(project, own) for project, own in sorted(by_project.items()))


def _in_one_project(project: str, shares: Sequence[_Share]) -> Affected:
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
    if (culprit := first.culprit) is None:
        return affected
    return affected.but(
        error=culprit.error,
        verb=culprit.effect,
        pin=culprit.pin,
        fixed_in=culprit.fixed_in,
        given=culprit.given,
        untestable=culprit.range,
    )


def group_by_cause(regressions: Sequence[RegressionView], searches: Mapping[int, SearchView]) -> tuple[Cause, ...]:
    """Those that reach most projects come first, then those with a culprit to act on, then the newest."""
    blamed: dict[object, list[_Share]] = {}
    unknown: dict[str, list[_Share]] = {}
    for regression in sorted(regressions, key=lambda one: one.id):
        for culprit in regression.culprits:
            share = _Share(regression, _broken_by(culprit, regression.tests), culprit)
            blamed.setdefault(_cause_key(culprit), []).append(share)
        if tests := unexplained_tests(regression):
            symptom = Failure(test=SUITE, kind=regression.error, message="").symptom
            unknown.setdefault(symptom, []).append(_Share(regression, tests))
    causes = [Cause.blaming(shares[0].culprit, _affected(shares)) for shares in blamed.values() if shares[0].culprit]
    for shares in unknown.values():
        ids = dict.fromkeys(share.regression.search for share in shares)
        causes.append(Cause(affected=_affected(shares), searches=tuple(progress_of(searches[id]) for id in ids if id)))
    return tuple(sorted(causes, key=_urgency))


def _urgency(cause: Cause) -> tuple[int, bool, float]:
    projects = sum(not one.allowed for one in cause.affected)
    return -projects, cause.change is None, -min(one.since for one in cause.affected).timestamp()
