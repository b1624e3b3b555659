"""The whole search: from a good and a bad end to a culprit for every test that regressed between them.

Suppose that a cell passed on Monday, and on Friday, with newer source and newer packages, `test_scan` fails.

1. Both ends are resolved, and the suite runs on any that history has no run of (`steps/ends.py`). An end that is an
   environment file first gets as much of that file as it needs (`steps/files/`).
2. Friday's source runs on Monday's packages (`_blame_project_or_packages`). If `test_scan` failed there, the
   project's own commits would be bisected (`blame/project.py`). It passes, so a package is at fault
   (`blame/upstream.py`). If the ends were on different Pythons, Python could be too (`blame/python.py`).
3. From here on, probes run only the failing tests (`steps/failing_tests.py`).
4. Bisections by date, by package and by release leave two locks that differ only in jax, 0.5.3 against 0.6.0
   (`steps/environment.py`). That is the culprit, and a passing and a failing job on those locks are its proof.
5. The search tries for a workaround (`steps/workaround.py`), and bisects jax's commits (`steps/commits.py`).

The code reads as if it ran all that in one go. In fact it suspends at each result that it lacks, and is replayed from
the top once a worker has delivered it: see `jaxwatch_core.replay`. Every function here that takes
`culprits` may suspend.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jaxwatch_core.model.choices import is_range
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import INSTALL, Counts
from jaxwatch_core.protocol.tasks import AnyTask
from jaxwatch_core.replay.stored_results import distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded, map_in_parallel
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket
from jaxwatch_core.search.blame.output import blame_output
from jaxwatch_core.search.blame.project import blame_project, blame_requirements
from jaxwatch_core.search.blame.python import blame_python_or_packages
from jaxwatch_core.search.blame.slowdown import blame_slowdown
from jaxwatch_core.search.blame.upstream import blame_environment, name_commit
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit
from jaxwatch_core.search.explain.links import with_links
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.give_up import NoCulprit, SearchAborted, may_give_up
from jaxwatch_core.search.metrics import Metric, describe_metrics, describe_turns, ratios
from jaxwatch_core.search.probe import Probe
from jaxwatch_core.search.report import ProbeSummary, SearchReport, SearchVerdict
from jaxwatch_core.search.spec import End, FindCulprit, FindSlowdown, SearchSpec
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps import ends, failing_tests
from jaxwatch_core.search.steps.bad_pin import with_failing_pin
from jaxwatch_core.search.steps.dropped_imports import without_dropped_imports
from jaxwatch_core.search.steps.files.summary import show_earlier_good_end
from jaxwatch_core.search.steps.files.widening import with_files_resolved
from jaxwatch_core.search.steps.find_good_date import earlier_candidates, give_up_stepping_back
from jaxwatch_core.search.steps.workaround import find_workaround


def find_culprit(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `FindCulprit`. Returns its report so far and the tasks to run next; with no tasks, it has a verdict."""
    assert isinstance(state.spec, FindCulprit)
    return _replay(state, partial(_explain_every_bad_end, state.spec))


def find_slowdown(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `FindSlowdown`, and returns the same as `find_culprit`."""
    assert isinstance(state.spec, FindSlowdown)
    return _replay(state, partial(_explain_slowdown, state.spec))


def _replay(state: SearchState, explain: Callable[[CulpritList], None]) -> tuple[SearchReport, list[AnyTask]]:
    """Takes a search as far as the stored results allow."""
    culprits = CulpritList(state)
    tasks: list[AnyTask] = []
    try:
        state.progress.start_stage("resolving the ends")
        explain(culprits)
        _complete_culprits(culprits)
    except ResultsNeeded as suspended:
        tasks = distinct_tasks(suspended.tasks)
    except NoCulprit as reason:
        culprits.given_up.append(reason)
    was_aborted = any(isinstance(reason, SearchAborted) for reason in culprits.given_up)
    report = progress_report(state).but(
        culprits=merged([_with_spared_cells(found, state.spec) for found in culprits.found]),
        notes=tuple(dict.fromkeys(map(str, culprits.given_up))),
        worth_repeating=state.progress.cut_short or was_aborted,
    )
    if tasks:
        return report, tasks
    return report.ended(_verdict(culprits)), []


def _explain_every_bad_end(spec: FindCulprit, culprits: CulpritList) -> None:
    """Explains the bad end, and then each other cell that shares the search."""
    given = {name: end for name, end in (("good", spec.good), ("bad", spec.bad), ("later", spec.later)) if end}
    if any(is_range(choice) for end in given.values() for choice in end.wanted.choices.values()):
        spec = spec.but(**{name: ends.with_ranges_pinned(culprits.state, end) for name, end in given.items()})
        culprits.state = replace(culprits.state, spec=spec)
    if spec.has_files or (spec.later and spec.later.file):
        spec = with_files_resolved(culprits.state, spec)
        culprits.state = replace(culprits.state, spec=spec)
    _explain_bad_end(spec, culprits)
    if spec.good is None and not culprits.found:
        return  # a test that passes at no earlier date is not worth stepping back from each cell
    for end in spec.other_bad:
        _explain_other_bad_end(spec.but(bad=end), culprits)


def _explain_other_bad_end(spec: FindCulprit, culprits: CulpritList, note: str = "") -> None:
    """Explains a bad end that is not the search's own, and gives its culprits the note."""
    of_this_end = CulpritList(culprits.state.with_bad_end(spec.bad), given_up=culprits.given_up)
    try:
        culprits.state.progress.start_stage("resolving the ends")
        _explain_bad_end(spec, of_this_end)
    finally:
        for found in of_this_end.found if note else ():
            found.add_note(note)
        culprits.found += of_this_end.found


def _explain_bad_end(spec: FindCulprit, culprits: CulpritList) -> None:
    with may_give_up(culprits.given_up.append):
        try:
            if spec.good is None:
                _step_back(spec, culprits)
            elif spec.tests == (INSTALL,) and spec.bad.lock is None:
                _explain_failure_to_resolve(spec, culprits, spec.good)
            else:
                _explain_failures(spec, culprits, spec.good)
        except NoCulprit as reason:
            if reason.verdict is not SearchVerdict.NOT_REPRODUCED:
                raise
            state = culprits.state
            failing = without_dropped_imports(state, spec) or with_failing_pin(state, spec)
            if failing is None:
                raise
            _explain_other_bad_end(failing.spec, culprits, failing.note)


def _step_back(spec: FindCulprit, culprits: CulpritList) -> None:
    """Tries earlier dates and older Pythons as the good end, until each failing test has been searched from one."""
    bad = ends.resolve_end(culprits.state, spec.bad, "bad")
    state = culprits.state.on_python(bad.python)
    failing = ends.failures_at_bad_end(state, bad, spec.tests)
    visited = []
    for good, good_wanted in earlier_candidates(state, bad, failing_tests.sample_tests(failing)[0]):
        visited.append(good)
        regressed = failing_tests.regressed(state, failing, good, bad)
        if regressed:
            ends.record_ends(state, good, bad)
        if regressed and spec.has_files:
            show_earlier_good_end(state, good, bad)
        blame_python_or_packages(culprits, Bracket(good, bad), regressed, good_wanted, spec.later)
        failing = failing_tests.unexplained(failing, regressed)
        if not failing:
            return
    give_up_stepping_back(state, bad, visited, next(iter(failing.values())))


def _explain_failure_to_resolve(spec: FindCulprit, culprits: CulpritList, good_end: End) -> None:
    """Blames a package if the new source still resolves with the old packages, and otherwise the project."""
    state = culprits.state
    good = ends.resolve_end(state, good_end, "good")
    if candidate_locks.with_revision(state, good.lock, spec.bad.revision):
        _blame_project_or_packages(
            spec, culprits, Bracket(good, ends.stand_in_for_bad_end(state, good)), good_end.wanted
        )
    else:
        blame_requirements(culprits, good)


def _explain_failures(spec: FindCulprit, culprits: CulpritList, good_end: End) -> None:
    """Explains what fails at the bad end. If nothing fails and no test was named, it looks for a slowdown."""
    state = culprits.state
    resolved = ends.resolve_both_ends(state, good_end)
    bracket = Bracket(ends.with_older_build_requirements(state, good_end, resolved), resolved.bad)
    explain = partial(_blame_project_or_packages, spec, good_wanted=good_end.wanted)
    if spec.recipe.script and spec.recipe.script.same_output:
        blame_output(culprits, bracket, spec.recipe.script.same_output, explain)
        return
    try:
        explain(culprits, bracket)
    except NoCulprit as reason:
        if reason.verdict is not SearchVerdict.NOT_REPRODUCED or spec.tests is not None:
            raise
        before, after = (ends.whole_runs(state, end)[-1].result.report.metrics for end in bracket.candidates)
        metrics = list(ratios(before, after))
        if not metrics:
            raise
        _blame_slowdown(culprits, bracket, metrics, good_end.wanted)


def _blame_project_or_packages(
    spec: FindCulprit, culprits: CulpritList, bracket: Bracket, good_wanted: ResolveRequest
) -> None:
    """Sorts the failing tests into those that a package broke and those that the project broke, and blames each."""
    state = culprits.state
    good, bad = bracket.candidates
    failing = ends.failures_at_bad_end(state, bad, spec.tests, alongside=good)
    if good.revision.content == bad.revision.content:
        regressed = failing_tests.regressed_after_retries(state, failing, good, bad)
        blame_python_or_packages(culprits, bracket, regressed, good_wanted, spec.later)
        if never_passed := failing_tests.unexplained(failing, regressed):
            raise NoCulprit(failing_tests.why_not_good(state, never_passed, good))
        return
    state.progress.start_stage("trying the new source on the old packages")
    halfway = candidate_locks.with_revision(state, good.lock, bad.revision)
    if halfway is None:
        raise NoCulprit(
            "The project's new requirements rule out the packages that passed, so the two cannot be told apart."
        )
    state.progress.label(halfway, "new source, old packages")
    if not ends.whole_runs(state, halfway):
        state.require_whole_suite(halfway)
    by_packages = failing_tests.regressed(state, failing, halfway, bad) if halfway.key != bad.key else {}
    blame_environment(culprits, Bracket(halfway, bad), by_packages, good_wanted, spec.later)
    blame_project(culprits, Bracket(good, halfway), failing_tests.unexplained(failing, by_packages))


def _explain_slowdown(spec: FindSlowdown, culprits: CulpritList) -> None:
    with may_give_up(culprits.given_up.append):
        metrics = [Metric(test, name) for test, name in spec.metrics]
        _blame_slowdown(culprits, ends.resolve_both_ends(culprits.state, spec.good), metrics, spec.good.wanted)


def _blame_slowdown(
    culprits: CulpritList, bracket: Bracket, metrics: list[Metric], good_wanted: ResolveRequest
) -> None:
    if bracket.good.python != bracket.bad.python:
        raise NoCulprit("Both ends pass. To search for a slowdown, give them the same Python.")
    blame_slowdown(replace(culprits, state=culprits.state.on_python(bracket.bad.python)), bracket, metrics, good_wanted)


def _complete_culprits(culprits: CulpritList) -> None:
    """Does the last steps for all the culprits side by side."""
    steps = [partial(step, found) for step in (_add_links, _add_workaround) for found in culprits.found]
    if culprits.state.spec.depth == "commit":
        steps += [partial(name_commit, found) for found in culprits.found]
    map_in_parallel(lambda step: step(), steps)


def _add_links(found: FoundCulprit) -> None:
    found.culprit = with_links(found.bisector.state, found.culprit)


def _add_workaround(found: FoundCulprit) -> None:
    if found.culprit.kind == "package" and not found.culprit.is_python:
        workaround = find_workaround(found.bisector, found.bracket, found.failure, found.culprit.tests)
        found.culprit = found.culprit.but(workaround=workaround)


def _with_spared_cells(found: FoundCulprit, spec: SearchSpec) -> Culprit:
    """Marks a culprit as proved only for the bad end that it was found from. `merged` adds others that led to it."""
    own_cell = found.bisector.state.spec.bad.cell
    return found.culprit.but(spared_cells=tuple(end.cell for end in spec.bad_ends if end.cell and end.cell != own_cell))


def _verdict(culprits: CulpritList) -> SearchVerdict:
    if culprits.found:
        return SearchVerdict.FOUND
    verdicts = {reason.verdict for reason in culprits.given_up}
    return verdicts.pop() if len(verdicts) == 1 else SearchVerdict.INCONCLUSIVE


def progress_report(state: SearchState) -> SearchReport:
    """Returns the part of a report that any kind of search has: its stage, its probes and its bisections."""
    progress = state.progress
    stage = progress.stage
    if progress.proved:
        stage = f"proved {', '.join(dict.fromkeys(progress.proved))}; {stage}"
    return SearchReport(
        stage=stage,
        bisecting=progress.bisecting,
        ends=progress.ends,
        environments=len({probe.candidate.key for probe in state.all_probes}),
        executions=len(state.all_probes),
        probes=tuple(_summarize(state, probe) for probe in state.all_probes),
        walks=tuple(progress.traces),
        announcements=tuple(progress.announcements),
        files=tuple(progress.files),
        ends_without_files=progress.ends_without_files,
        file_notes=tuple(progress.file_notes),
        differences=progress.differences,
    )


def _summarize(state: SearchState, probe: Probe) -> ProbeSummary:
    result, counts = probe.result, Counts.of(probe.result.report.outcomes)
    failures = result.failing
    timing = describe_turns(result.turns) or describe_metrics(result.report.metrics)
    error = failures[0].headline if failures else result.reason or timing
    # A replay that suspended early, as for a scan of wheels, has not reached the step that labels this candidate.
    label = state.progress.labels.get(probe.candidate.key) or ends.pins_or_date(state.spec.bad, probe.candidate.lock)
    if probe.job in state.progress.job_labels:
        label = state.progress.job_labels[probe.job]
    elif probe.variation:
        label += f" ({probe.variation})"
    elif result.output and probe.expected_output is None:
        label += ", only recording its output"  # which explains a pass at the bad end
    return ProbeSummary(
        job=probe.job, label=label, status=result.status, passed=counts.passed, failed=counts.failed, error=error
    )
