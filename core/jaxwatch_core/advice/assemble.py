"""Decides what to ask about a run, and puts all its findings together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jaxwatch_core.advice.bounds.reconcile import Breakage, brought_up_to_date
from jaxwatch_core.advice.bounds.review import BoundsReview
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks import deprecations, suite_health
from jaxwatch_core.advice.checks.stopped_tests import stopped_tests
from jaxwatch_core.advice.findings import MOST_TESTS, Advice, Evidence, Finding, cited, in_order
from jaxwatch_core.advice.probe_results import AdviceProbeResults, AdviceSpec, FindBounds, Survey
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.model.choices import DECLARED, NIGHTLY
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import Declarations

_MOST_DEPRECATIONS_DATED = 20


def _rows_to_survey(rows: Sequence[Sequence[CellResultWithJob]]) -> set[str]:
    """For each suite: its first row on the CPU, one on its newest Python, and any whose cells disagree."""
    suites: dict[str, list[Sequence[CellResultWithJob]]] = {}
    for row in sorted(rows, key=lambda row: row[0].cell.recipe.accelerator.kind != "cpu"):
        if not all(cell.cell.allow_failure for cell in row):
            suites.setdefault(row[0].cell.recipe.suite, []).append(row)
    chosen = []
    for own in suites.values():
        chosen += [own[0], max(own, key=lambda row: parse_version(row[0].cell.recipe.python))]
        chosen += [row for row in own if len({cell.result.status.is_green for cell in row}) > 1]
    return {row[0].cell.row for row in chosen}


def questions_about(cells: Sequence[CellResultWithJob], now: datetime) -> Iterator[FindBounds]:
    rows: dict[str, list[CellResultWithJob]] = {}
    for cell in cells:
        rows.setdefault(cell.cell.row, []).append(cell)
    surveyed = _rows_to_survey(list(rows.values()))
    topics, asked = list(deprecations.by_topic(cells))[:_MOST_DEPRECATIONS_DATED], set[str]()
    for key, row in sorted(rows.items(), key=lambda item: item[0] not in surveyed):
        first, recipe = row[0], row[0].cell.recipe
        warned = {topic: lines[0][0] for topic, lines in deprecations.by_topic(row).items() if topic in topics}
        variables = [name for name, value in recipe.env.items() if value is not None]
        inquiry = AdviceSpec(
            title=first.row_title,
            locks=tuple(cell.result.lock.identity for cell in row if cell.result.lock),
            bounds=key in surveyed,
            deprecations=tuple(one for topic, one in warned.items() if topic not in asked),
            variables=tuple(one for one in variables if one not in asked),
            xla_flags=tuple(one for one in deprecations.flags_of(first) if one not in asked),
            has_nightly=bool(recipe.indexes.nightly) or any(NIGHTLY in cell.cell.choices.values() for cell in cells),
        )
        asked |= {*warned, *variables, *inquiry.xla_flags}
        if inquiry.bounds or inquiry.deprecations or inquiry.variables or inquiry.xla_flags:
            choices = {
                name: choice if all(other.cell.choices.get(name) == choice for other in row) else DECLARED
                for cell in row
                for name, choice in cell.cell.choices.items()
            }
            end = first.end.but(wanted=first.end.wanted.but(choices=choices))
            yield FindBounds(recipe=recipe, now=now, bad=end, inquiry=inquiry)


def _of_culprit(culprit: Culprit) -> Iterator[Finding]:
    change = str(Change(package=culprit.package, before=culprit.last_good, after=culprit.first_bad))
    common = Finding(
        kind="workaround",
        severity="warning",
        subject=change,
        title="",
        package=culprit.package,
        since=culprit.first_bad,
        tests=culprit.tests[:MOST_TESTS],
        test_count=len(culprit.tests),
    )
    if way := culprit.workaround:
        rest = [f"{count(len(way.still_failing), 'test')} still failed with it."] * bool(way.still_failing)
        without = [Evidence(job=job, shows="fails without it") for job in (culprit.proof.bad_job,) if job]
        extent = "partial" if way.still_failing else "confirmed"
        yield common.but(
            title=f"{way} is a {extent} workaround for {change}",
            details=(culprit.error, *rest, "Such switches are often removed in a later release."),
            evidence=(Evidence(job=way.job, shows="passes with it"), *without),
        )
    if culprit.slowdowns:
        yield common.but(
            kind="slowdown",
            title=f"{change} is a slowdown: {culprit.slowdowns[0]}",
            details=(*(f"{one.test}: {one}" for one in culprit.slowdowns), *[f"Pin {culprit.pin}"] * bool(culprit.pin)),
            evidence=cited(Evidence(job=one.job, shows="timed both by turns") for one in culprit.slowdowns),
        )


@dataclass(frozen=True)
class AdviceInputs:
    """All that one run's advice is made from."""

    cells: Sequence[CellResultWithJob]  # those that ran on their lock
    is_whole: bool  # they are all the project's cells
    now: datetime
    known_failures: Sequence[KnownFailure]
    flakes: Mapping[str, suite_health.Flakes]
    culprits: Sequence[Culprit]
    breakages: Sequence[Breakage] = ()
    learned: Sequence[AdviceProbeResults] = ()  # by the run that the advice names as `searched_in`
    declarations: Mapping[str, Declarations] = field(default_factory=dict)  # of this run's source, by the row's title
    releases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that the index lists now


def _surveys(blank: Advice, grounds: AdviceInputs) -> list[Survey]:
    """Those that finished. A release must pass in every row, so one unfinished survey voids its package's others."""
    if any(learned.lacks_surveys for learned in grounds.learned):
        return []
    surveys = [survey for learned in grounds.learned for survey in learned.surveys]
    unfinished = {survey.package for survey in surveys if survey.problem}
    surveys = [survey for survey in surveys if survey.package not in unfinished]
    if blank.searched_in == blank.run:
        return surveys
    outdated_run = blank.searched_in if blank.is_outdated else None
    return [
        brought_up_to_date(
            survey, grounds.cells, grounds.breakages, grounds.releases.get(survey.package, ()), outdated_run
        )
        for survey in surveys
    ]


def _gaps(learned: Sequence[AdviceProbeResults]) -> Iterator[str]:
    for part in learned:
        yield from part.problems
        yield from (survey.problem for survey in part.surveys if survey.problem)


def advise(blank: Advice, grounds: AdviceInputs) -> Advice:
    """Fills in `blank`, which says whose advice it is, and which run made the searches."""
    cells = grounds.cells
    onsets = [onset for learned in grounds.learned for onset in learned.onsets]
    flakes = grounds.flakes
    if grounds.is_whole and all(cell.result.status.is_green for cell in cells):
        flakes = {test: flakes[test] for test in flakes if any(test in cell.result.report.outcomes for cell in cells)}
    findings = (
        *(finding for culprit in grounds.culprits for finding in _of_culprit(culprit)),
        *deprecations.deprecations(cells, onsets),
        *deprecations.dead_variables(cells, onsets),
        *deprecations.rejected_flags(cells, onsets),
        *stopped_tests(cells),
        *suite_health.never_collected(cells),
        *suite_health.known_failures(grounds.known_failures, cells, grounds.now, grounds.is_whole),
        *suite_health.flakiest(flakes),
    )
    advice = blank.but(
        findings=findings,
        measured=tuple(sorted({test for cell in cells for test in cell.result.report.metrics}))[:MOST_TESTS],
        gaps=tuple(dict.fromkeys(_gaps(grounds.learned))),
    )
    review = BoundsReview(_surveys(blank, grounds), grounds.breakages, cells, grounds.releases, grounds.declarations)
    advice = review.added_to(advice)
    return advice.but(findings=in_order(advice.findings))
