"""Decides what to ask about a run, and puts all its findings together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from jaxwatch_core.advice import coming, upkeep
from jaxwatch_core.advice.bounds import Bounds
from jaxwatch_core.advice.cells import Cited
from jaxwatch_core.advice.edits import Place, diff_of, places_of
from jaxwatch_core.advice.findings import MOST_TESTS, Advice, Evidence, Finding, cited, in_order
from jaxwatch_core.advice.learned import Inquiry, Learned, Survey
from jaxwatch_core.advice.stopped import stopped_tests
from jaxwatch_core.choices import DECLARED, NIGHTLY
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.releases import parse_version
from jaxwatch_core.search.question import Culprit, Question
from jaxwatch_core.tasks import Declarations
from jaxwatch_core.views import PlannedCell
from jaxwatch_core.wording import count

_MOST_DEPRECATIONS_DATED = 20


def _rows_to_survey(rows: Sequence[Sequence[Cited]]) -> set[str]:
    """For each suite: its first row on the CPU, one on its newest Python, and any whose cells disagree."""
    suites: dict[str, list[Sequence[Cited]]] = {}
    for row in sorted(rows, key=lambda row: row[0].cell.recipe.accelerator.kind != "cpu"):
        if not all(cell.cell.allow_failure for cell in row):
            suites.setdefault(row[0].cell.recipe.suite, []).append(row)
    chosen = []
    for own in suites.values():
        chosen += [own[0], max(own, key=lambda row: parse_version(row[0].cell.recipe.python))]
        chosen += [row for row in own if len({cell.result.status.is_green for cell in row}) > 1]
    return {row[0].cell.row for row in chosen}


def questions_about(cells: Sequence[Cited], now: datetime) -> Iterator[Question]:
    rows: dict[str, list[Cited]] = {}
    for cell in cells:
        rows.setdefault(cell.cell.row, []).append(cell)
    surveyed = _rows_to_survey(list(rows.values()))
    topics, asked = list(coming.by_topic(cells))[:_MOST_DEPRECATIONS_DATED], set[str]()
    for key, row in sorted(rows.items(), key=lambda item: item[0] not in surveyed):
        first, recipe = row[0], row[0].cell.recipe
        warned = {topic: lines[0][0] for topic, lines in coming.by_topic(row).items() if topic in topics}
        variables = [name for name, value in recipe.env.items() if value is not None]
        inquiry = Inquiry(
            title=" · ".join([recipe.suite, *PlannedCell.of(first.cell).setting]),
            locks=tuple(cell.result.lock.identity for cell in row if cell.result.lock),
            bounds=key in surveyed,
            deprecations=tuple(one for topic, one in warned.items() if topic not in asked),
            variables=tuple(one for one in variables if one not in asked),
            xla_flags=tuple(one for one in coming.flags_of(first) if one not in asked),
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
            yield Question(recipe=recipe, now=now, bad=end, inquiry=inquiry)


def _of_culprit(culprit: Culprit) -> Iterator[Finding]:
    change = f"{culprit.package} {culprit.last_good} → {culprit.first_bad}"
    common = Finding(
        kind="workaround",
        severity="warning",
        subject=change,
        title="",
        package=culprit.package,
        since=culprit.first_bad,
        tests=culprit.tests[:MOST_TESTS],
    )
    if way := culprit.workaround:
        rest = [f"{count(len(way.still_failing), 'test')} still failed with it."] * bool(way.still_failing)
        without = [Evidence(job=job, shows="fails without it") for job in (culprit.proof.bad_job,) if job]
        yield common.but(
            title=f"{way} is a confirmed workaround for {change}",
            details=(culprit.error, *rest, "It restores an old default, and such switches are often removed later."),
            evidence=(Evidence(job=way.job, shows="passes with it"), *without),
        )
    if culprit.slowdowns:
        yield common.but(
            kind="slowdown",
            title=f"{change} is a slowdown: {culprit.slowdowns[0]}",
            details=(*(f"{one.test}: {one}" for one in culprit.slowdowns), *[f"Pin {culprit.pin}"] * bool(culprit.pin)),
            evidence=cited(Evidence(job=one.job, shows="timed both by turns") for one in culprit.slowdowns),
        )


def _how_to_change(places: Sequence[Place], package: str, bounds: Bounds) -> str:
    wanted = f"{package}{bounds.requirement}"
    if not places:
        return (
            f"Require {wanted}."
            if bounds.declared is not None
            else f"The project does not name {package}: add {wanted}."
        )
    where = ", ".join(f"{place.path}:{place.line}" for place in places)
    return f"The diff changes {where}." if places[0].span else f"Change {where} to {wanted}."


def _with_bounds(advice: Advice, surveys: Sequence[Survey], declarations: Declarations) -> Advice:
    findings, requirements, changes = list(advice.findings), {}, dict[Place, str]()
    for package in dict.fromkeys(one.package for one in surveys):
        own = [one for one in surveys if one.package == package]
        if any(one.problem for one in own):
            continue
        bounds = Bounds(own, declarations.bounds.get(package))
        *flagged, summary = bounds.findings()
        if bounds.requirement:
            requirements[package] = bounds.requirement
        if bounds.requirement and bounds.is_a_change:
            places = [] if bounds.declared is None else places_of(declarations.files, package, bounds.declared)
            changes |= dict.fromkeys(places, bounds.requirement)
            summary = summary.but(details=(*summary.details, _how_to_change(places, package, bounds)))
            summary = summary.but(line=f"{places[0].path}:{places[0].line}", owner="project") if places else summary
        if package == "jax":
            flagged += bounds.held_back_by("jaxlib", declarations.bounds.get("jaxlib", ""))
        findings += [*flagged, summary]
    return advice.but(requirements=requirements, diff=diff_of(declarations.files, changes), findings=tuple(findings))


@dataclass(frozen=True)
class Grounds:
    """All that one run's advice is made from."""

    cells: Sequence[Cited]  # those that ran on their lock
    is_whole: bool  # they are all the project's cells
    now: datetime
    known_failures: Sequence[KnownFailure]
    flakes: Mapping[str, upkeep.Flakes]
    culprits: Sequence[Culprit]
    learned: Sequence[Learned] = ()
    declarations: Declarations | None = None


def advise(blank: Advice, grounds: Grounds) -> Advice:
    cells, learned = grounds.cells, grounds.learned
    onsets = [onset for one in learned for onset in one.onsets]
    findings = (
        *(finding for culprit in grounds.culprits for finding in _of_culprit(culprit)),
        *coming.deprecations(cells, onsets),
        *coming.dead_variables(cells, onsets),
        *coming.rejected_flags(cells, onsets),
        *stopped_tests(cells),
        *upkeep.never_collected(cells),
        *upkeep.known_failures(grounds.known_failures, cells, grounds.now, grounds.is_whole),
        *upkeep.flakiest(grounds.flakes),
    )
    advice = blank.but(
        findings=findings,
        measured=tuple(sorted({test for cell in cells for test in cell.result.report.metrics}))[:MOST_TESTS],
        gaps=tuple(
            dict.fromkeys(
                problem
                for one in learned
                for problem in (*one.problems, *(survey.problem for survey in one.surveys))
                if problem
            )
        ),
        searched_in=blank.run if learned else None,
    )
    advice = _with_bounds(
        advice, [survey for one in learned for survey in one.surveys], grounds.declarations or Declarations()
    )
    return advice.but(findings=in_order(advice.findings))
