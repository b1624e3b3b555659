"""Puts all of a run's findings together. Start here to see where each kind of finding comes from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jaxwatch_core.advice.bounds.open_culprits import OpenCulprit
from jaxwatch_core.advice.bounds.reconcile import update_results
from jaxwatch_core.advice.bounds.review import BoundsReview
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.culprits import workarounds_and_slowdowns
from jaxwatch_core.advice.checks.dead_variables import dead_variables
from jaxwatch_core.advice.checks.deprecations import deprecations
from jaxwatch_core.advice.checks.rejected_flags import rejected_flags
from jaxwatch_core.advice.checks.stopped_tests import stopped_tests
from jaxwatch_core.advice.checks.suite_health import Flakes, flakiest, known_failures, never_collected
from jaxwatch_core.advice.findings import MOST_TESTS, Advice, sort_findings
from jaxwatch_core.advice.probe_results import AdviceProbeResults, PackageResults
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.protocol.results import Declarations


@dataclass(frozen=True)
class AdviceInputs:
    """All that one run's advice is made from."""

    cells: Sequence[CellResultWithJob]  # those that ran on their lock
    is_whole_matrix: bool  # `cells` are all the project's cells
    now: datetime
    known_failures: Sequence[KnownFailure]
    flakes: Mapping[str, Flakes]  # by test
    culprits: Sequence[Culprit]  # of this run's failures and slowdowns
    open_culprits: Sequence[OpenCulprit] = ()
    probe_results: Sequence[AdviceProbeResults] = ()  # from the run that the advice names as `searched_in`
    declarations: Mapping[str, Declarations] = field(default_factory=dict)  # of this run's source, by the row's title
    releases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that the index lists now, by package


def advise(blank: Advice, inputs: AdviceInputs) -> Advice:
    """Returns a run's advice. `blank` gives its project, its run, and the run that made the searches."""
    cells = inputs.cells
    first_releases = [first for results in inputs.probe_results for first in results.onsets]
    findings = (
        *workarounds_and_slowdowns(inputs.culprits),
        *deprecations(cells, first_releases),
        *dead_variables(cells, first_releases),
        *rejected_flags(cells, first_releases),
        *stopped_tests(cells),
        *never_collected(cells),
        *known_failures(inputs.known_failures, cells, inputs.now, inputs.is_whole_matrix),
        *flakiest(_flakes_of_existing_tests(inputs)),
    )
    measured = sorted({test for cell in cells for test in cell.result.report.metrics})
    advice = blank.but(
        findings=findings,
        measured=tuple(measured[:MOST_TESTS]),
        gaps=tuple(dict.fromkeys(_gaps(inputs.probe_results))),
    )
    searched = _searched_packages(blank, inputs)
    advice = BoundsReview(searched, inputs.open_culprits, cells, inputs.releases, inputs.declarations).add_to(advice)
    return advice.but(findings=sort_findings(advice.findings))


def _flakes_of_existing_tests(inputs: AdviceInputs) -> Mapping[str, Flakes]:
    """Drops the flaky tests that the project no longer has, which only a green run of the whole matrix can show."""
    if not inputs.is_whole_matrix or not all(cell.result.status.is_green for cell in inputs.cells):
        return inputs.flakes
    return {
        test: flakes
        for test, flakes in inputs.flakes.items()
        if any(test in cell.result.report.outcomes for cell in inputs.cells)
    }


def _gaps(probe_results: Sequence[AdviceProbeResults]) -> Iterator[str]:
    """Yields the reason for each search that did not finish."""
    for row_results in probe_results:
        yield from row_results.problems
        yield from (results.problem for results in row_results.surveys if results.problem)


def _searched_packages(blank: Advice, inputs: AdviceInputs) -> list[PackageResults]:
    """Returns the results of the searches for bounds, brought up to date if an earlier run made them."""
    finished = _finished_packages(inputs.probe_results)
    if blank.searched_in == blank.run:
        return finished
    outdated_run = blank.searched_in if blank.is_outdated else None
    updated = []
    for results in finished:
        releases = inputs.releases.get(results.package, ())
        updated.append(update_results(results, inputs.cells, inputs.open_culprits, releases, outdated_run))
    return updated


def _finished_packages(probe_results: Sequence[AdviceProbeResults]) -> list[PackageResults]:
    """Returns the results for each package whose search finished in every row, since a release must pass in all."""
    if any(row_results.lacks_surveys for row_results in probe_results):
        return []
    searched = [results for row_results in probe_results for results in row_results.surveys]
    unfinished = {results.package for results in searched if results.problem}
    return [results for results in searched if results.package not in unfinished]
