"""The report on one commit, which is both the pull request's comment and the summary of the commit's check."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from jaxwatch_core.advice.merge import CommitAdvice
from jaxwatch_core.github.markdown import card_lines, code, code_list, document, one_line, paragraphs, section
from jaxwatch_core.github.messages.culprits import culprit_lines
from jaxwatch_core.github.messages.lists import RunUrl, advice_lines, cell_line, failure_lines, held_back_lines
from jaxwatch_core.github.messages.remedies import DIFF_BYTES, SEEKING, SiteUrl, diff_lines, no_site
from jaxwatch_core.github.messages.reproductions import reproduction_lines
from jaxwatch_core.github.triage import Attribution, CheckedCell, GoneFailure, TriagedFailure, triage
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.text import count
from jaxwatch_core.regressions.ending_wording import describe_caps
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.remedy_rows import remedy_rows

_MOST_NOTES = 5
_MOST_CELLS = 100
_MOST_REPRODUCTIONS = 2
_GONE_HEADINGS = {
    RegressionState.FIXED: "Fixed by this pull request",
    RegressionState.CAPPED: "Failing on the base, and capped here",
    RegressionState.KNOWN: "Failing on the base, and accepted as known here",
    RegressionState.NO_LONGER_RUN: "Failing on the base, and no longer run here",
}


def commit_report(
    cells: Sequence[CheckedCell],
    sha: str,
    headline: str,
    notes: Sequence[str],
    run_url: RunUrl,
    is_pull: bool,
    advice: Sequence[CommitAdvice] = (),
    site_url: SiteUrl = no_site,
) -> str:
    """Returns the report in Markdown. `headline` and `notes` must already be Markdown: they are not escaped."""
    triaged = triage(cells)
    lines = [f"### jaxwatch at {sha[:10]}: {headline}", *paragraphs(notes)]
    lines += held_back_lines(held for checked in cells for held in checked.cell.held_back)
    if is_pull and _all_fail_on_the_base(triaged.failures):
        lines += paragraphs(["**No failure is this pull request's own.**"])
    lines += _failure_sections(triaged.failures, is_pull)
    lines += _culprit_sections(cells, is_pull)
    lines += _remedy_sections(cells, triaged.failures, is_pull, site_url)
    lines += paragraphs(_no_culprit_notes(cells))
    lines += _gone_sections(triaged.gone)
    lines += _advice_sections(advice)
    lines += section("Cells", _cell_lines(cells, run_url))
    return document(lines)


def _all_fail_on_the_base(failures: Sequence[TriagedFailure]) -> bool:
    """Whether some tests still fail, and all of them fail on the base in the same way."""
    attributions = {triaged.attribution for triaged in failures} - {Attribution.FLAKY, Attribution.OTHER_PACKAGES}
    return bool(attributions) and attributions <= {Attribution.UPSTREAM, Attribution.BASE}


def _failure_sections(failures: Sequence[TriagedFailure], is_pull: bool) -> Iterator[str]:
    for attribution in Attribution:
        blamed = [triaged for triaged in failures if triaged.attribution is attribution]
        base_is_running = any(triaged.checked.base_is_running for triaged in blamed)
        yield from section(_heading(attribution, is_pull, base_is_running), failure_lines(blamed))
        yield from _reproductions(blamed, is_pull)


def _reproductions(failures: Sequence[TriagedFailure], is_pull: bool) -> Iterator[str]:
    """Gives the commands for one test of each error that the commit answers for, and that no culprit's card covers."""
    own = (Attribution.PULL_REQUEST, Attribution.DIFFERENT, Attribution.UNKNOWN)
    by_error = {
        triaged.failure.symptom: triaged
        for triaged in reversed(failures)
        if triaged.attribution in own
        and not any(triaged.failure.test in culprit.tests for culprit in _with_a_card(triaged.checked, is_pull))
    }
    for triaged in list(reversed(by_error.values()))[:_MOST_REPRODUCTIONS]:
        test = triaged.failure.test
        title = f"Reproduce <code>{html.escape(one_line(test, 150)).replace('@', '&#64;&#8203;')}</code>"
        yield from reproduction_lines(title, triaged.checked.links.reproduction(test))


def _heading(attribution: Attribution, is_pull: bool, base_is_running: bool) -> str:
    match attribution:
        case Attribution.PULL_REQUEST:
            return "Caused by this pull request"
        case Attribution.UNAVOIDABLE:
            return "Caused by an upstream release, and this pull request rules out the last good one"
        case Attribution.UPSTREAM:
            return "Caused by an upstream release"
        case Attribution.BASE:
            return "Already failing on the base"
        case Attribution.DIFFERENT:
            return "Failing on the base too, but differently"
        case Attribution.FLAKY:
            return "Flaky"
        case Attribution.OTHER_PACKAGES:
            return "Failed, and then passed on other packages"
        case Attribution.UNKNOWN:
            if not is_pull:  # a push has no base to be compared with
                return "Failing"
            return "Failing, while the base runs for comparison" if base_is_running else "Not compared with the base"
    assert_never(attribution)


def _with_a_card(checked: CheckedCell, is_pull: bool) -> Sequence[Culprit]:
    """Returns the culprits that get a card. On a pull request, those are the project's commits that still break it."""
    if not is_pull:
        return checked.culprits
    own = (culprit for culprit in checked.culprits if culprit.kind == "project")
    return [culprit for culprit in own if checked.result and any(map(checked.result.failure_of, culprit.tests))]


def _culprit_sections(cells: Sequence[CheckedCell], is_pull: bool) -> Iterator[str]:
    culprits = {culprit.cause: culprit for checked in cells for culprit in _with_a_card(checked, is_pull)}
    for culprit in culprits.values():
        yield from section(f"Culprit: {code(culprit.change)}", culprit_lines(culprit.but(remedies=())))


def _remedy_sections(
    cells: Sequence[CheckedCell], failures: Sequence[TriagedFailure], is_pull: bool, site_url: SiteUrl
) -> Iterator[str]:
    """Gives the remedies of the upstream culprits that break this commit. Those with one diff share a section."""
    if is_pull:
        culprits = [triaged.culprit for triaged in failures if triaged.culprit]
    else:
        culprits = [culprit for checked in cells for culprit in checked.culprits]
    by_diff: dict[object, list[Culprit]] = {}
    for culprit in {culprit.cause: culprit for culprit in culprits if culprit.remedies}.values():
        by_diff.setdefault(culprit.remedies[-1].diff or culprit.cause, []).append(culprit)
    for mended in by_diff.values():
        remedies = max((culprit.remedies for culprit in mended), key=len)
        lines = [*card_lines(remedy_rows(remedies)), *diff_lines(remedies, site_url, DIFF_BYTES // len(by_diff))]
        yield from section(f"Remedy for {code_list(culprit.change for culprit in mended)}", lines)
    if not all(culprit.remedies for culprit in culprits) and any(checked.is_seeking_remedy for checked in cells):
        yield from paragraphs([SEEKING])


def _no_culprit_notes(cells: Sequence[CheckedCell]) -> Iterator[str]:
    notes = list(dict.fromkeys(note for checked in cells for note in checked.notes))
    for note in notes[:_MOST_NOTES]:
        yield f"No culprit: {code(note)}"
    if len(notes) > _MOST_NOTES:
        yield f"And {count(len(notes) - _MOST_NOTES, 'more failure')} with no culprit."


def _gone_sections(gone: Sequence[GoneFailure]) -> Iterator[str]:
    for state, heading in _GONE_HEADINGS.items():
        failures = [failure for failure in gone if failure.state is state]
        if not failures:
            continue
        yield from section(heading, [code_list(failure.test for failure in failures)])
        caps = list(dict.fromkeys(cap for failure in failures for cap in failure.caps))
        if caps:
            yield f"- This pull request gets {code(describe_caps(caps))}."


def _advice_sections(advice: Sequence[CommitAdvice]) -> Iterator[str]:
    new = [finding for of_project in advice for finding in of_project.new]
    older = [finding for of_project in advice for finding in of_project.existing]
    yield from section("New warnings", advice_lines(new))
    yield from section("Earlier advice that still applies", advice_lines(older))


def _cell_lines(cells: Sequence[CheckedCell], run_url: RunUrl) -> Iterable[str]:
    green_last = sorted(cells, key=lambda checked: checked.result is not None and checked.result.status.is_green)
    for checked in green_last[:_MOST_CELLS]:
        status = checked.result.status if checked.result else None
        reason = checked.result.reason if checked.result else ""
        yield cell_line(checked.cell.title, status, reason, run_url(checked.run)) + _remark_on(checked)
    if len(cells) > _MOST_CELLS:
        yield f"- And {len(cells) - _MOST_CELLS:,} more."


def _remark_on(checked: CheckedCell) -> str:
    """Says why a cell does not count, or why it is there though the matrix lacks it."""
    if checked.cell.outside_bounds:
        return f" ({code(checked.cell.bounds_remark)}, so it does not count)"
    if checked.cell.allow_failure or not checked.counts_for_the_check:
        return " (does not count)"
    if checked.retests:
        return " (on the last good release, for the tests that the base fails)"
    return " (in place of a cell outside the project's bounds)" if checked.cell.is_stand_in else ""
