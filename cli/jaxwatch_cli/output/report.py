"""Prints the report of a run, and of a search."""

from collections.abc import Iterable, Sequence

from jaxwatch_cli.output.advice import show_in_brief
from jaxwatch_cli.output.cards import short_list, show_culprit, show_endings, show_failures
from jaxwatch_cli.output.console import Hints, copyable, show_card, show_table, styled, write
from jaxwatch_cli.output.fix import show_fix
from jaxwatch_cli.output.grid import show_grid
from jaxwatch_cli.output.statuses import cell_totals, status_badge
from jaxwatch_core.model.held_back import HeldBack, distinct
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.text import count, shorten, some_of
from jaxwatch_core.reports.progress_text import cut_off_jobs
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.views.runs import CellView, FailureGroup, RunSummary, RunView, SearchDocument

_MOST_CAUSES = 8
_MOST_DIFFERENCES = 20
_LONGEST_ERROR = 70


def run_document(runs: Sequence[RunView]) -> dict[str, object]:
    """Returns what `jaxwatch run --json` prints."""
    return {
        "cells": [cell for run in runs for cell in run.cells],
        "culprits": [culprit for run in runs for culprit in run.culprits],
        "searches": [search for run in runs for search in run.searches],
        "fixes": {run.project: run.fix for run in runs if run.fix},
        "fixed": [regression for run in runs for regression in run.fixed],
        "capped": [regression for run in runs for regression in run.capped],
        "known": [regression for run in runs for regression in run.known],
        "no_longer_run": [regression for run in runs for regression in run.no_longer_run],
        "findings": [finding for run in runs if run.advice for finding in run.advice.findings],
        "held_back": _held_back(runs),
        "dropped": [reason for run in runs for reason in run.dropped],
        "partial": any(run.partial for run in runs),
        "in_progress": [job for run in runs for job in run.in_progress],
        "runs": [run.model_dump(include=set(RunSummary.model_fields)) for run in runs],
    }


def _held_back(runs: Sequence[RunView]) -> tuple[HeldBack, ...]:
    return distinct(held for run in runs for held in run.held_back)


def search_report_of(run: RunView) -> SearchReport:
    """Returns the report of a run that `jaxwatch bisect` started, even if its search could not start."""
    if run.searches:
        cut_off = () if run.fix_search else cut_off_jobs(run)
        return run.searches[0].but(so_far=(*run.searches[0].so_far, *cut_off), fix=run.fix)
    return SearchDocument(verdict=SearchVerdict.INCONCLUSIVE, notes=(run.problem,), worth_repeating=True)


def _show_untested(cells: Sequence[CellView]) -> None:
    """Says why some cells neither passed nor failed."""
    untested: dict[tuple[Status, str], list[str]] = {}
    for cell in cells:
        if cell.status and not (cell.status.is_green or cell.status.is_red):
            untested.setdefault((cell.status, cell.reason), []).append(cell.title)
    for (status, reason), titles in untested.items():
        write(status_badge(status), f": {reason}\n    " + short_list(titles).replace("\n", "\n    "))


def _show_notes(cells: Sequence[CellView]) -> None:
    # A release that is held back is in the headline. Deviations from a date are routine, so only the JSON has them.
    left_out = {note for cell in cells for note in (*map(str, cell.held_back), *cell.deviations)}
    for note in dict.fromkeys(note for cell in cells for note in cell.notes):
        if note not in left_out:
            write(styled(f"note: {note}", "dim"))


def _show_outside_bounds(cells: Sequence[CellView]) -> None:
    """Says why some cells that did not pass fail no run."""
    excused = (cell for cell in cells if not (cell.status and cell.status.is_green))
    if bounds := dict.fromkeys(bound for cell in excused for bound in cell.outside_bounds):
        stand_ins = " A stand-in tests what they get." if any(cell.is_stand_in for cell in cells) else ""
        write(f"A cell outside {' or '.join(bounds)} fails no run: the project's users cannot get it.{stand_ins}")


def _show_cells(run: RunView) -> None:
    suites: dict[str, list[CellView]] = {}
    for cell in run.cells:
        suites.setdefault(cell.suite, []).append(cell)
    for suite, cells in suites.items():
        write("\n", styled(f"{run.project}/{suite}", "bold"), styled(f"  {run.revision or ''} · run {run.id}", "dim"))
        show_grid(cells)
        _show_untested(cells)
        _show_notes(cells)
        _show_outside_bounds(cells)
    for reason in run.dropped:
        write(styled(f"Dropped for {reason}", "dim"))
    if run.problem and all(cell.reason != run.problem for cell in run.cells):
        write(run.problem)


def _widest_failure_first(group: FailureGroup) -> tuple[bool, int]:
    return group.outcome is not Outcome.FAILED, -group.test_count * len(group.places)


def _show_errors(runs: Sequence[RunView], hints: Hints) -> None:
    groups = sorted((group for run in runs for group in run.errors), key=_widest_failure_first)[:_MOST_CAUSES]
    for group in groups:
        show_failures(group, hints)
    if left_out := sum(run.error_count for run in runs) - len(groups):
        write(f"\nAnd {count(left_out, 'more cause')}: the logs have them all.")


def _show_no_culprit(notes: Iterable[str]) -> None:
    for note in notes:
        write("\n", styled("No culprit: ", "yellow"), note)


def _show_so_far(lines: Sequence[str]) -> None:
    """Prints what was known of the jobs and the searches that were stopped."""
    if lines:
        write("\n", styled("So far:", "yellow"), *(f"\n  {line}" for line in lines))


def _show_totals(runs: Sequence[RunView]) -> None:
    totals = cell_totals([cell for run in runs for cell in run.cells])
    if culprits := sum(len(run.culprits) for run in runs):
        totals.append(f"  {count(culprits, 'culprit')}")
    for held in _held_back(runs):
        totals.append_text(styled(f"\nWarning: {held}", "yellow"))
    write("\n", totals)


def show_runs(runs: Sequence[RunView], hints: Hints) -> None:
    """Prints the whole report of `jaxwatch run`."""
    show_results(runs, hints)
    show_conclusions(runs, hints)


def show_results(runs: Sequence[RunView], hints: Hints) -> None:
    """Prints the first part of a report, which need not wait for remedies: the grids, the errors and the culprits."""
    for run in runs:
        _show_cells(run)
    _show_errors(runs, hints)
    for run in runs:
        for culprit in run.culprits:
            show_culprit(culprit.but(remedies=()) if run.fix else culprit, hints)
        _show_no_culprit(dict.fromkeys(note for search in run.searches for note in search.notes))


def show_conclusions(runs: Sequence[RunView], hints: Hints) -> None:
    """Prints the rest of a report: the regressions that ended, the advice, the remedies and the totals."""
    for run in runs:
        _show_so_far([*(line for search in run.searches for line in search.so_far), *cut_off_jobs(run)])
        show_endings(run.ended)
    for run in runs:
        if run.advice:
            show_in_brief(run.advice, {culprit.package for culprit in run.culprits if culprit.remedies}, hints)
    for run in runs:
        show_fix(run, hints)
    _show_totals(runs)
    if any(run.partial for run in runs):
        write(styled("This run is partial: only some tests ran.", "yellow"))
        write("Only a whole run counts as a pass, or ends a regression: ", copyable(hints.on_file("run")))
    write("Open the results: ", copyable(hints.browse), ", or here: ", copyable(hints.command("history")))


def _show_files(report: SearchReport) -> None:
    """Says what the ends got of their environment files, and in what they differ."""
    ends = report.ends_without_files | {file.end: "\n".join([file.headline, *file.notes]) for file in report.files}
    rows = [(name.capitalize(), ends[name]) for name in ("good", "bad", "fixed") if name in ends]
    if report.differences:
        rows.append(("Differ in", some_of([str(change) for change in report.differences], _MOST_DIFFERENCES)))
    if rows:
        show_card("Ends", rows, "dim")


def show_search(report: SearchReport, hints: Hints) -> None:
    """Prints the report of `jaxwatch bisect`: the files, the probes, the culprits and the verdict, but no remedy."""
    _show_files(report)
    if report.probes:
        rows = [
            (str(probe.job), probe.label, status_badge(Status(probe.status)), shorten(probe.error, _LONGEST_ERROR))
            for probe in report.probes
        ]
        write()
        show_table(("job", "probe", "result", ""), rows)
    for culprit in report.culprits:
        show_culprit(culprit.but(remedies=()), hints)
    _show_no_culprit(report.notes)
    for note in report.file_notes:
        write(note)
    _show_so_far(report.so_far)
    verdict = (report.verdict or report.stage).replace("_", " ").capitalize()
    effort = f"{count(report.executions, 'probe')} in {count(report.environments, 'environment')}"
    write("\n", styled(verdict, "bold"), f", after {effort}.")
