"""The whole search: from the ends to a culprit for every test that regressed between them."""

from itertools import product

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Wanted
from jaxwatch_core.model.results import INSTALL, Counts
from jaxwatch_core.protocol.tasks import AnyTask, Only
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Pair
from jaxwatch_core.search.blame.project import blame_project, blame_requirements
from jaxwatch_core.search.blame.slowdown import blame_slowdown, timing_of
from jaxwatch_core.search.blame.upstream import blame_environment, name_commit
from jaxwatch_core.search.explain.culprit_list import Case, Casebook, unless_stopped
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.metrics import Metric, ratios
from jaxwatch_core.search.report import Conclusion, Findings, Probe
from jaxwatch_core.search.spec import Question
from jaxwatch_core.search.state import Abandon, Need, Notebook, Point, Stop, Trial, distinct, together
from jaxwatch_core.search.steps import ends
from jaxwatch_core.search.steps.find_good_date import earlier_points, run_doubtful_again
from jaxwatch_core.search.steps.workaround import find_workaround


def search(notebook: Notebook) -> tuple[Findings, list[AnyTask]]:
    """The findings so far, and the tasks to run before asking again. With no tasks, there is a verdict."""
    book = Casebook(notebook)
    tasks: list[AnyTask] = []
    try:
        _conduct(book)
    except Need as need:
        tasks = distinct(need.tasks)
    except Stop as stop:
        book.stops.append(stop)
    found, stops = merged([_for_its_cell(case, notebook.question) for case in book.cases]), book.stops
    conclusions = {stop.conclusion for stop in stops}
    verdict = Conclusion.FOUND if found else conclusions.pop() if len(conclusions) == 1 else Conclusion.INCONCLUSIVE
    findings = progress_of(notebook).but(
        culprits=found,
        notes=tuple(dict.fromkeys(map(str, stops))),
        worth_repeating=notebook.journal.cut_short or any(isinstance(stop, Abandon) for stop in stops),
    )
    return findings if tasks else findings.but(verdict=verdict, stage=""), tasks


def progress_of(notebook: Notebook) -> Findings:
    proved = ", ".join(dict.fromkeys(notebook.journal.proved))
    return Findings(
        stage=f"proved {proved}; " * bool(proved) + notebook.journal.stage,
        environments=len({probe.point.key for probe in notebook.all_probes}),
        executions=len(notebook.all_probes),
        probes=tuple(_probe(notebook, trial) for trial in notebook.all_probes),
        walks=tuple(notebook.journal.walks),
    )


def _probe(notebook: Notebook, trial: Trial) -> Probe:
    result, counts = trial.result, Counts.of(trial.result.report.outcomes)
    error = result.failing[0].headline if result.failing else result.reason or timing_of(result)
    # A replay that waits for evidence has not reached the line that names this point.
    label = notebook.journal.labels.get(trial.point.key) or ends.pins_or_date(notebook.question.bad, trial.point.lock)
    label += f" ({trial.aside})" * bool(trial.aside)
    return Probe(
        job=trial.job, label=label, status=result.status, passed=counts.passed, failed=counts.failed, error=error
    )


def _conduct(book: Casebook) -> None:
    question = book.notebook.question
    _explain_bad_end(book)
    # A test that passes at no earlier date is not worth stepping back from each cell.
    for end in question.other_bad if question.good or book.cases else ():
        other = Casebook(book.notebook.towards(end), stops=book.stops)
        try:
            _explain_bad_end(other)
        finally:
            book.cases += other.cases
    steps = (_work_around, name_commit) if question.depth == "commit" else (_work_around,)
    together(lambda task: task[0](task[1]), product(steps, book.cases))


def _for_its_cell(case: Case, asked: Question) -> Culprit:
    """A culprit holds for the bad end that it was found from. Merging adds the others that led to it."""
    own = case.hunt.notebook.question.bad.cell
    others = (end.cell for end in (asked.bad, *asked.other_bad) if end.cell and end.cell != own)
    return case.culprit.but(spared_cells=tuple(others))


def _explain_bad_end(book: Casebook) -> None:
    notebook, question = book.notebook, book.notebook.question
    notebook.journal.stage = "resolving the ends"
    with unless_stopped(book.stops.append):
        if question.good is None:
            _step_back(book, ends.point_of(notebook, question.bad, "bad"))
        elif question.tests == (INSTALL,) and question.bad.lock is None:
            good = ends.point_of(notebook, question.good, "good")
            if candidate_locks.like(notebook, good.lock, question.bad.revision):
                _compare(book, good, ends.unresolvable_end(notebook, good), question.good.wanted)
            else:
                blame_requirements(book, good)
        else:
            named = [(question.good, "good"), (question.bad, "bad")]
            good, bad = together(lambda end: ends.point_of(notebook, *end), named)
            good = ends.with_builds_of_its_time(notebook, good, bad)
            if question.metrics:
                blame_slowdown(book, Pair(good, bad), [Metric(*one) for one in question.metrics], question.good.wanted)
            else:
                _compare_or_time(book, good, bad, question.good.wanted)


def _work_around(case: Case) -> None:
    if case.culprit.kind == "package":
        case.culprit = case.culprit.but(
            workaround=find_workaround(case.hunt, case.pair, case.failure, case.culprit.tests)
        )


def _compare_or_time(book: Casebook, good: Point, bad: Point, wanted: Wanted) -> None:
    """Where a person asks about ends that both pass, the metrics may be what they mean."""
    try:
        _compare(book, good, bad, wanted)
    except Stop as stop:
        if stop.conclusion is not Conclusion.NOT_REPRODUCED or book.notebook.question.tests is not None:
            raise
        before, after = (ends.whole_runs(book.notebook, point)[-1].result.report.metrics for point in (good, bad))
        if not (metrics := list(ratios(before, after))):
            raise
        blame_slowdown(book, Pair(good, bad), metrics, wanted)


def _step_back(book: Casebook, bad: Point) -> None:
    notebook, visited = book.notebook, []
    failing = ends.failures_at_bad_end(notebook, bad, None)
    for good, wanted in earlier_points(notebook, bad, ends.sample(failing)[0]):
        visited.append(good)
        found = ends.regressed(notebook, failing, good, bad)
        blame_environment(book, Pair(good, bad), found, wanted)
        if not (failing := ends.unexplained(failing, found)):
            return
    test, failure = next(iter(failing.items()))
    trials = ends.whole_runs(notebook, bad)
    if any(trial.result.passes(test) for trial in trials):
        raise Stop(f"{test} both passed and failed on the bad end: it is flaky.", Conclusion.FLAKY)
    if len(trials) < 2:
        raise notebook.run([(bad, Only())])
    run_doubtful_again(notebook, visited, failure)
    for point in visited:
        if any(trial.result.report.skips(test) for trial in ends.whole_runs(notebook, point)):
            skipped = f"{test} is skipped as of {point.lock.date:%Y-%m-%d}"
            raise Stop(
                f"{skipped} and passes at no earlier date, so there is no pass to search from: {failure.headline}"
            )
    since = f"back to {min(one.lock.date for one in visited):%Y-%m-%d}" if visited else "since none has other packages"
    raise Stop(f"{test} passes at no earlier date, {since}, so no upstream change explains it: {failure.headline}")


def _compare(book: Casebook, good: Point, bad: Point, wanted: Wanted) -> None:
    """First: is it the project, or its environment?"""
    notebook = book.notebook
    failing = ends.failures_at_bad_end(notebook, bad, good)
    if good.revision.content == bad.revision.content:
        found = ends.regressed_for_sure(notebook, failing, good, bad)
        blame_environment(book, Pair(good, bad), found, wanted)
        if rest := ends.unexplained(failing, found):
            raise Stop(ends.why_not_good(notebook, rest, good))
        return
    notebook.journal.stage = "trying the new source on the old packages"
    crossed = candidate_locks.like(notebook, good.lock, bad.revision)
    if crossed is None:
        raise Stop("The project's new requirements rule out the packages that passed, so the two cannot be told apart.")
    notebook.journal.labels.setdefault(crossed.key, "new source, old packages")
    if not ends.whole_runs(notebook, crossed):
        raise notebook.run([(crossed, Only())])
    found = ends.regressed(notebook, failing, crossed, bad) if crossed.key != bad.key else {}
    blame_environment(book, Pair(crossed, bad), found, wanted)
    blame_project(book, Pair(good, crossed), ends.unexplained(failing, found))
