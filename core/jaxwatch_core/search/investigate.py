"""The whole search: from the ends to a culprit for every test that regressed between them."""

from dataclasses import dataclass, field, replace

from jaxwatch_core.recipe import Wanted
from jaxwatch_core.results import INSTALL, SUITE, Counts, Failure
from jaxwatch_core.search import culprits, ends, variants
from jaxwatch_core.search.commits import project_commit, upstream_commit
from jaxwatch_core.search.ends import Failing
from jaxwatch_core.search.environment import Blame, EnvironmentSearch
from jaxwatch_core.search.hunt import Hunt, Pair, Side, by_outcome
from jaxwatch_core.search.merging import merged
from jaxwatch_core.search.notebook import Abandon, Need, Notebook, Point, Stop, task_key, together
from jaxwatch_core.search.question import Conclusion, Culprit, Findings, Probe
from jaxwatch_core.search.rehearsal import Rehearsal, rehearse
from jaxwatch_core.tasks import AnyTask, Breadth, Only, Result


def search(notebook: Notebook) -> tuple[Findings, list[AnyTask]]:
    """The findings so far, and the tasks to run before asking again. With no tasks, there is a verdict."""
    investigation = _Investigation(notebook)
    tasks: list[AnyTask] = []
    try:
        investigation.conduct()
    except Need as need:
        tasks = list({task_key(task): task for task in need.tasks}.values())
    except Stop as stop:
        investigation.stops.append(stop)
    found, stops = merged([case.culprit for case in investigation.cases]), investigation.stops
    conclusions = {stop.conclusion for stop in stops}
    verdict = Conclusion.FOUND if found else conclusions.pop() if len(conclusions) == 1 else Conclusion.INCONCLUSIVE
    findings = Findings(
        verdict=None if tasks else verdict,
        stage=notebook.journal.stage if tasks else "",
        culprits=found,
        notes=tuple(dict.fromkeys(map(str, stops))),
        environments=len({probe.point.key for probe in notebook.all_probes}),
        executions=len(notebook.all_probes),
        probes=tuple(_probe(notebook, trial.job, trial.point, trial.result) for trial in notebook.all_probes),
        walks=tuple(notebook.journal.walks),
        worth_repeating=any(isinstance(stop, Abandon) for stop in stops),
    )
    return findings, tasks


def _probe(notebook: Notebook, job: int, point: Point, result: Result) -> Probe:
    counts = Counts.of(result.report.outcomes)
    error = result.failing[0].headline if result.failing else result.reason
    label = notebook.journal.labels.get(point.key, "a mixed environment")
    label += " (on the CPU)" * all(job != own.job for own in notebook.probes)
    return Probe(job=job, label=label, status=result.status, passed=counts.passed, failed=counts.failed, error=error)


@dataclass
class _Case:
    culprit: Culprit
    hunt: Hunt
    pair: Pair
    failure: Failure
    rehearsal: Rehearsal | None = None


@dataclass
class _Investigation:
    notebook: Notebook
    cases: list[_Case] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)

    def conduct(self) -> None:
        notebook, question = self.notebook, self.notebook.question
        notebook.journal.stage = "resolving the ends"
        if question.good is None:
            self._step_back(ends.point_of(notebook, question.bad, "bad"))
        elif question.tests == (INSTALL,) and question.bad.lock is None:
            good = ends.point_of(notebook, question.good, "good")
            self._compare(good, ends.unresolvable_end(notebook, good), question.good.wanted)
        else:
            named = [(question.good, "good"), (question.bad, "bad")]
            good, bad = together(lambda end: ends.point_of(notebook, *end), named)
            self._compare(good, bad, question.good.wanted)
        if question.depth == "commit":
            together(self._name_commit, [case for case in self.cases if case.culprit.kind == "package"])

    def _step_back(self, bad: Point) -> None:
        failing = ends.failures_at_bad_end(self.notebook, bad, None)
        dates = []
        for good, wanted in ends.earlier_points(self.notebook, bad):
            dates.append(good.lock.date)
            found = ends.regressed(self.notebook, failing, good, bad)
            self._blame_environment(Pair(good, bad), found, wanted)
            if not (failing := ends.unexplained(failing, found)):
                return
        since = f"back to {dates[-1]:%Y-%m-%d}" if dates else "since none has other packages"
        test, failure = next(iter(failing.items()))
        raise Stop(f"{test} passes at no earlier date, {since}, so no upstream change explains it: {failure.headline}")

    def _compare(self, good: Point, bad: Point, wanted: Wanted) -> None:
        """First: is it the project, or its environment?"""
        notebook = self.notebook
        failing = ends.failures_at_bad_end(notebook, bad, good)
        if good.revision.content == bad.revision.content:
            found = ends.regressed_for_sure(notebook, failing, good, bad)
            self._blame_environment(Pair(good, bad), found, wanted)
            if rest := ends.unexplained(failing, found):
                raise Stop(ends.why_not_good(notebook, rest, good))
            return
        notebook.journal.stage = "trying the new source on the old packages"
        crossed = variants.like(notebook, good.lock, bad.revision)
        if crossed is None:
            raise Stop("The project's new requirements cannot be met, so the cause is in its own change.")
        notebook.journal.labels.setdefault(crossed.key, "new source, old packages")
        if not ends.whole_runs(notebook, crossed):
            raise notebook.run([(crossed, Only())])
        found = ends.regressed(notebook, failing, crossed, bad) if crossed.key != bad.key else {}
        self._blame_environment(Pair(crossed, bad), found, wanted)
        self._blame_project(Pair(good, crossed), ends.unexplained(failing, found))

    def _blame_project(self, pair: Pair, failing: Failing) -> None:
        recipe = self.notebook.question.recipe
        while failing:
            tests = ends.sample(failing)
            test = tests[0]

            def judge(result: Result, test: str = test) -> Side | None:
                # Before the commit that adds it, a test is simply not there.
                absent = not result.report.wrong_environment and (result.status.is_green or result.status.is_red)
                return by_outcome(test)(result) or (Side.GOOD if absent and test != SUITE else None)

            explained = [test]
            try:
                hunt = ends.reproducing(self.notebook, tests, judge, pair)
                finding = project_commit(hunt, failing[test], pair)
                failure = hunt.failure(finding.pair.bad) or failing[test]
                explained = self._also_explained(hunt, finding.pair, failure, failing, absent_is_good=True)
                culprit = culprits.describe(hunt, recipe.project, finding.pair, failure, explained).but(
                    kind="project", last_good=str(finding.pair.good.revision), first_bad=str(finding.pair.bad.revision)
                )
                culprit = culprits.with_commit(culprit, hunt, finding, recipe.source.location)
                self.cases.append(_Case(culprit, hunt, finding.pair, failure))
            except Stop as stop:
                explained = self._give_up(stop, test, failing)
            failing = {other: failure for other, failure in failing.items() if other not in explained}

    def _blame_environment(self, pair: Pair, failing: Failing, wanted: Wanted) -> None:
        while failing:
            tests = ends.sample(failing)
            test = tests[0]
            try:
                if pair.good.key == pair.bad.key:
                    same = "on the same source and packages: it is flaky, or depends on something outside them"
                    raise Stop(f"{test} both passed and failed {same}.", Conclusion.FLAKY)
                hunt = ends.reproducing(self.notebook, tests, by_outcome(test), pair)
                explained = self._follow(EnvironmentSearch(hunt, failing[test], wanted), pair, failing)
            except Stop as stop:
                explained = self._give_up(stop, test, failing)
            failing = {other: failure for other, failure in failing.items() if other not in explained}

    def _give_up(self, stop: Stop, test: str, failing: Failing) -> list[str]:
        if isinstance(stop, Abandon):
            raise stop
        self.stops.append(stop)
        return [other for other, failure in failing.items() if failure.signature == failing[test].signature]

    def _follow(self, environment: EnvironmentSearch, outer: Pair, failing: Failing) -> list[str]:
        """Finds where one test first fails, and goes on if that is not yet the failure of the bad end."""
        hunt, final = environment.hunt, environment.failure
        rehearsal = rehearse(environment, outer)
        case = self._open_case(hunt, rehearsal.on_device if rehearsal else environment.blame(outer), failing)
        case.rehearsal = rehearsal
        explained = list(case.culprit.tests)
        if case.failure.symptom != final.symptom and case.pair.bad.key != outer.bad.key:
            try:
                case = self._go_on(environment, case, Pair(case.pair.bad, outer.bad), failing)
            except Abandon:
                raise
            except Stop:
                case.culprit = culprits.noted(case.culprit, f"At the bad end it fails differently: {final.headline}")
        if (later := self.notebook.question.later) and not case.culprit.fixed_in:
            self._find_fix(environment, case, Pair(outer.bad, ends.point_of(self.notebook, later, "later")))
        return explained

    def _go_on(self, environment: EnvironmentSearch, case: _Case, rest: Pair, failing: Failing) -> _Case:
        hunt, final = environment.hunt, environment.failure

        def judge(result: Result) -> Side | None:
            failure = result.failure_of(hunt.test)
            return Side.GOOD if failure and failure.symptom != final.symptom else hunt.judge(result)

        onward = replace(environment, hunt=hunt.judged_by(judge))
        pair, anchor = onward.through_time(rest)
        if anchor is None:
            blame = onward.isolate(pair, None, origin=pair.good)
            pair, anchor = blame.pair, blame.package
        if not hunt.tally(pair.good).passes:
            version = pair.bad.lock.labels.get(anchor)
            case.culprit = culprits.noted(
                case.culprit, f"From {anchor} {version} it fails differently: {final.headline}"
            )
            return case
        self._find_fix(environment, case, Pair(rest.good, pair.good))
        second = replace(environment, hunt=hunt.judged_by(hunt.judge))
        return self._open_case(second.hunt, second.isolate(pair, anchor, origin=pair.good), failing)

    def _open_case(self, hunt: Hunt, blame: Blame, failing: Failing) -> _Case:
        failure = hunt.failure(blame.pair.bad) or failing[hunt.test]
        tests = self._also_explained(hunt, blame.pair, failure, failing)
        culprit = culprits.describe(hunt, blame.package, blame.pair, failure, tests).but(given=blame.given)
        case = _Case(culprit.but(pin=culprits.pin_for(culprit, ())), hunt, blame.pair, failure)
        self.cases.append(case)
        return case

    def _also_explained(
        self, hunt: Hunt, pair: Pair, failure: Failure, failing: Failing, absent_is_good: bool = False
    ) -> list[str]:
        """The tests that turn bad on the same pair in the same way. Each of the others gets a search of its own."""
        others = [test for test in failing if test not in (hunt.test, SUITE, INSTALL)]
        unrun = [
            point
            for point in (pair.good, pair.bad)
            if not all(replace(hunt, test=test).trials(point) for test in others)
        ]
        if unrun:
            self.notebook.journal.stage = "running every failing test on the pair"
            only = Only(tests=tuple(sorted(others)), breadth=hunt.only.breadth)
            raise self.notebook.run([(point, Only() if only.breadth is Breadth.SUITE else only) for point in unrun])
        explained = [hunt.test]
        for test in others:
            other = replace(hunt, test=test, judge=by_outcome(test))
            before, after, found = other.tally(pair.good), other.tally(pair.bad), other.failure(pair.bad)
            if found and not before.fails and not after.passes and (before.passes or absent_is_good):
                as_followed = found.symptom == failure.symptom and failing[test].symptom == failing[hunt.test].symptom
                if as_followed or (found.symptom == failing[test].symptom and before.runs + after.runs > 4):
                    explained.append(test)
        return explained

    def _find_fix(self, environment: EnvironmentSearch, case: _Case, span: Pair) -> None:
        """`span` runs from a point that fails to a later one that passes, so good and bad trade places."""
        name, hunt = case.culprit.package, environment.hunt
        if name not in variants.moved(span.good.lock, span.bad.lock):
            return
        if not hunt.trials(span.bad):
            raise hunt.run(span.bad)
        if not hunt.tally(span.bad).passes:
            return  # the project was fixed, and not the package
        swapped = {Side.GOOD: Side.BAD, Side.BAD: Side.GOOD, None: None}
        backwards = replace(environment, hunt=hunt.judged_by(lambda result: swapped[hunt.judge(result)]))
        if backwards.releases_between(span, name):
            try:
                span = backwards.through_releases(span, name, hinted=False)
            except Abandon:
                raise
            except Stop:
                return
        culprit = case.culprit.but(fixed_in=span.bad.lock.labels[name])
        case.culprit = culprit.but(pin=culprits.pin_for(culprit, self.notebook.releases(name)))

    def _name_commit(self, case: _Case) -> None:
        name = case.culprit.package
        upstream = self.notebook.question.recipe.upstream(name)
        if name not in variants.moved(case.pair.good.lock, case.pair.bad.lock):
            return
        if upstream is None:
            case.culprit = culprits.noted(
                case.culprit, f"To go on to the commit, add {name}'s `repo` under `upstreams`."
            )
            return
        try:
            finding = case.rehearsal.commit(case.hunt, case.failure) if case.rehearsal else None
            finding = finding or upstream_commit(case.hunt, case.failure, name, case.pair)
            case.culprit = culprits.with_commit(case.culprit, case.hunt, finding, upstream.repo)
        except Stop as stop:
            case.culprit = culprits.noted(case.culprit, f"No commit is named. {stop}")
