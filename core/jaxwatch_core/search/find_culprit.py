"""The whole search: from the ends to a culprit for every test that regressed between them."""

from itertools import product

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import INSTALL, Counts
from jaxwatch_core.protocol.tasks import AnyTask, TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket
from jaxwatch_core.search.blame.project import blame_project, blame_requirements
from jaxwatch_core.search.blame.slowdown import blame_slowdown, timing_of
from jaxwatch_core.search.blame.upstream import blame_environment, name_commit
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, unless_stopped
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.metrics import Metric, ratios
from jaxwatch_core.search.report import ProbeSummary, SearchReport, SearchVerdict
from jaxwatch_core.search.spec import SearchSpec
from jaxwatch_core.search.state import (
    Candidate,
    NoCulprit,
    Probe,
    ResultsNeeded,
    SearchAborted,
    SearchState,
    distinct,
    map_in_parallel,
)
from jaxwatch_core.search.steps import ends
from jaxwatch_core.search.steps.find_good_date import earlier_points, run_doubtful_again
from jaxwatch_core.search.steps.workaround import find_workaround


def search(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """The findings so far, and the tasks to run before asking again. With no tasks, there is a verdict."""
    book = CulpritList(state)
    tasks: list[AnyTask] = []
    try:
        _conduct(book)
    except ResultsNeeded as need:
        tasks = distinct(need.tasks)
    except NoCulprit as stop:
        book.stops.append(stop)
    found, stops = merged([_for_its_cell(case, state.question) for case in book.cases]), book.stops
    conclusions = {stop.conclusion for stop in stops}
    verdict = (
        SearchVerdict.FOUND if found else conclusions.pop() if len(conclusions) == 1 else SearchVerdict.INCONCLUSIVE
    )
    findings = progress_of(state).but(
        culprits=found,
        notes=tuple(dict.fromkeys(map(str, stops))),
        worth_repeating=state.progress.cut_short or any(isinstance(stop, SearchAborted) for stop in stops),
    )
    return findings if tasks else findings.but(verdict=verdict, stage=""), tasks


def progress_of(state: SearchState) -> SearchReport:
    proved = ", ".join(dict.fromkeys(state.progress.proved))
    return SearchReport(
        stage=f"proved {proved}; " * bool(proved) + state.progress.stage,
        environments=len({probe.point.key for probe in state.all_probes}),
        executions=len(state.all_probes),
        probes=tuple(_probe(state, trial) for trial in state.all_probes),
        walks=tuple(state.progress.walks),
    )


def _probe(state: SearchState, trial: Probe) -> ProbeSummary:
    result, counts = trial.result, Counts.of(trial.result.report.outcomes)
    error = result.failing[0].headline if result.failing else result.reason or timing_of(result)
    # A replay that waits for evidence has not reached the line that names this point.
    label = state.progress.labels.get(trial.point.key) or ends.pins_or_date(state.question.bad, trial.point.lock)
    label += f" ({trial.aside})" * bool(trial.aside)
    return ProbeSummary(
        job=trial.job, label=label, status=result.status, passed=counts.passed, failed=counts.failed, error=error
    )


def _conduct(book: CulpritList) -> None:
    question = book.state.question
    _explain_bad_end(book)
    # A test that passes at no earlier date is not worth stepping back from each cell.
    for end in question.other_bad if question.good or book.cases else ():
        other = CulpritList(book.state.towards(end), stops=book.stops)
        try:
            _explain_bad_end(other)
        finally:
            book.cases += other.cases
    steps = (_work_around, name_commit) if question.depth == "commit" else (_work_around,)
    map_in_parallel(lambda task: task[0](task[1]), product(steps, book.cases))


def _for_its_cell(case: FoundCulprit, asked: SearchSpec) -> Culprit:
    """A culprit holds for the bad end that it was found from. Merging adds the others that led to it."""
    own = case.bisector.state.question.bad.cell
    others = (end.cell for end in (asked.bad, *asked.other_bad) if end.cell and end.cell != own)
    return case.culprit.but(spared_cells=tuple(others))


def _explain_bad_end(book: CulpritList) -> None:
    state, question = book.state, book.state.question
    state.progress.stage = "resolving the ends"
    with unless_stopped(book.stops.append):
        if question.good is None:
            _step_back(book, ends.point_of(state, question.bad, "bad"))
        elif question.tests == (INSTALL,) and question.bad.lock is None:
            good = ends.point_of(state, question.good, "good")
            if candidate_locks.like(state, good.lock, question.bad.revision):
                _compare(book, good, ends.unresolvable_end(state, good), question.good.wanted)
            else:
                blame_requirements(book, good)
        else:
            named = [(question.good, "good"), (question.bad, "bad")]
            good, bad = map_in_parallel(lambda end: ends.point_of(state, *end), named)
            good = ends.with_builds_of_its_time(state, good, bad)
            if question.metrics:
                blame_slowdown(
                    book, Bracket(good, bad), [Metric(*one) for one in question.metrics], question.good.wanted
                )
            else:
                _compare_or_time(book, good, bad, question.good.wanted)


def _work_around(case: FoundCulprit) -> None:
    if case.culprit.kind == "package":
        case.culprit = case.culprit.but(
            workaround=find_workaround(case.bisector, case.pair, case.failure, case.culprit.tests)
        )


def _compare_or_time(book: CulpritList, good: Candidate, bad: Candidate, wanted: ResolveRequest) -> None:
    """Where a person asks about ends that both pass, the metrics may be what they mean."""
    try:
        _compare(book, good, bad, wanted)
    except NoCulprit as stop:
        if stop.conclusion is not SearchVerdict.NOT_REPRODUCED or book.state.question.tests is not None:
            raise
        before, after = (ends.whole_runs(book.state, point)[-1].result.report.metrics for point in (good, bad))
        if not (metrics := list(ratios(before, after))):
            raise
        blame_slowdown(book, Bracket(good, bad), metrics, wanted)


def _step_back(book: CulpritList, bad: Candidate) -> None:
    state, visited = book.state, []
    failing = ends.failures_at_bad_end(state, bad, None)
    for good, wanted in earlier_points(state, bad, ends.sample(failing)[0]):
        visited.append(good)
        found = ends.regressed(state, failing, good, bad)
        blame_environment(book, Bracket(good, bad), found, wanted)
        if not (failing := ends.unexplained(failing, found)):
            return
    test, failure = next(iter(failing.items()))
    trials = ends.whole_runs(state, bad)
    if any(trial.result.passes(test) for trial in trials):
        raise NoCulprit(f"{test} both passed and failed on the bad end: it is flaky.", SearchVerdict.FLAKY)
    if len(trials) < 2:
        raise state.run([(bad, TestSelection())])
    run_doubtful_again(state, visited, failure)
    for point in visited:
        if any(trial.result.report.skips(test) for trial in ends.whole_runs(state, point)):
            skipped = f"{test} is skipped as of {point.lock.date:%Y-%m-%d}"
            raise NoCulprit(
                f"{skipped} and passes at no earlier date, so there is no pass to search from: {failure.headline}"
            )
    since = f"back to {min(one.lock.date for one in visited):%Y-%m-%d}" if visited else "since none has other packages"
    raise NoCulprit(f"{test} passes at no earlier date, {since}, so no upstream change explains it: {failure.headline}")


def _compare(book: CulpritList, good: Candidate, bad: Candidate, wanted: ResolveRequest) -> None:
    """First: is it the project, or its environment?"""
    state = book.state
    failing = ends.failures_at_bad_end(state, bad, good)
    if good.revision.content == bad.revision.content:
        found = ends.regressed_for_sure(state, failing, good, bad)
        blame_environment(book, Bracket(good, bad), found, wanted)
        if rest := ends.unexplained(failing, found):
            raise NoCulprit(ends.why_not_good(state, rest, good))
        return
    state.progress.stage = "trying the new source on the old packages"
    crossed = candidate_locks.like(state, good.lock, bad.revision)
    if crossed is None:
        raise NoCulprit(
            "The project's new requirements rule out the packages that passed, so the two cannot be told apart."
        )
    state.progress.labels.setdefault(crossed.key, "new source, old packages")
    if not ends.whole_runs(state, crossed):
        raise state.run([(crossed, TestSelection())])
    found = ends.regressed(state, failing, crossed, bad) if crossed.key != bad.key else {}
    blame_environment(book, Bracket(crossed, bad), found, wanted)
    blame_project(book, Bracket(good, crossed), ends.unexplained(failing, found))
