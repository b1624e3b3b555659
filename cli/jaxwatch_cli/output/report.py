"""The report of a run, and of a search."""

from collections import Counter
from collections.abc import Sequence

from jaxwatch_cli.output.advice import show_in_brief
from jaxwatch_cli.output.cards import show_culprit, show_endings, show_failures, some
from jaxwatch_cli.output.console import Hints, show_table, styled, write
from jaxwatch_cli.output.grid import show_grid
from jaxwatch_cli.output.statuses import badge
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.text import count
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.views.runs import CellView, FailureGroup, RunSummary, RunView

_MOST_CAUSES = 8


def run_document(runs: Sequence[RunView]) -> dict[str, object]:
    return {
        "cells": [cell for run in runs for cell in run.cells],
        "culprits": [culprit for run in runs for culprit in run.culprits],
        "searches": [search for run in runs for search in run.searches],
        "fixed": [regression for run in runs for regression in run.fixed],
        "capped": [regression for run in runs for regression in run.capped],
        "known": [regression for run in runs for regression in run.known],
        "no_longer_run": [regression for run in runs for regression in run.no_longer_run],
        "findings": [finding for run in runs if run.advice for finding in run.advice.findings],
        "dropped": [reason for run in runs for reason in run.dropped],
        "runs": [run.model_dump(include=set(RunSummary.model_fields)) for run in runs],
    }


def findings_of(run: RunView) -> SearchReport:
    """Of a run that is one search."""
    if run.searches:
        return run.searches[0]
    return SearchReport(verdict=SearchVerdict.INCONCLUSIVE, notes=(run.problem,), worth_repeating=True)


def _show_remarks(cells: Sequence[CellView]) -> None:
    untested: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell.status and not (cell.status.is_green or cell.status.is_red):
            untested.setdefault((cell.status, cell.reason), []).append(cell.title)
    for (status, reason), titles in untested.items():
        write(badge(status), f": {reason}\n    " + some(titles).replace("\n", "\n    "))
    # Deviations from a date are routine, and stay in the JSON and the log.
    for note in dict.fromkeys(
        note for cell in cells for note in cell.notes if " is newer than " not in note and "no upload time" not in note
    ):
        write(styled(f"note: {note}", "dim"))


def _show_cells(run: RunView) -> None:
    suites: dict[str, list[CellView]] = {}
    for cell in run.cells:
        suites.setdefault(cell.suite, []).append(cell)
    for suite, cells in suites.items():
        write("\n", styled(f"{run.project}/{suite}", "bold"), styled(f"  {run.revision or ''} · run {run.id}", "dim"))
        show_grid(cells)
        _show_remarks(cells)
    for reason in run.dropped:
        write(styled(f"Dropped for {reason}", "dim"))
    if run.problem and all(cell.reason != run.problem for cell in run.cells):
        write(run.problem)


def _importance(group: FailureGroup) -> tuple[bool, int]:
    return group.outcome is not Outcome.FAILED, -group.test_count * len(group.places)


def show_runs(runs: Sequence[RunView], hints: Hints) -> None:
    for run in runs:
        _show_cells(run)
    errors = sorted((group for run in runs for group in run.errors), key=_importance)[:_MOST_CAUSES]
    for group in errors:
        show_failures(group, hints)
    if rest := sum(run.error_count for run in runs) - len(errors):
        write(f"\nAnd {count(rest, 'more cause')}: the logs have them all.")
    for run in runs:
        for culprit in run.culprits:
            show_culprit(culprit, hints)
        for note in dict.fromkeys(note for search in run.searches for note in search.notes):
            write("\n", styled("No culprit: ", "yellow"), note)
        show_endings(run.ended)
    for advice in filter(None, (run.advice for run in runs)):
        show_in_brief(advice, hints)
    statuses = Counter(cell.status or "running" for run in runs for cell in run.cells)
    culprits = sum(len(run.culprits) for run in runs)
    totals = [piece for status, number in statuses.items() for piece in (badge(status, f"{number:,} "), "  ")]
    write("\n", *totals, count(culprits, "culprit") if culprits else "")
    write("Open the results: ", styled(hints.browse, "cyan"), ", or here: ", styled(hints.command("history"), "cyan"))


def show_search(findings: SearchReport, hints: Hints) -> None:
    if findings.probes:
        rows = [(str(probe.job), probe.label, badge(probe.status), probe.error[:70]) for probe in findings.probes]
        write()
        show_table(("job", "probe", "result", ""), rows)
    for culprit in findings.culprits:
        show_culprit(culprit, hints)
    for note in findings.notes:
        write("\n", styled("No culprit: ", "yellow"), note)
    effort = f"{count(findings.environments, 'environment')} and {count(findings.executions, 'execution')}"
    write(
        "\n", styled((findings.verdict or findings.stage).replace("_", " ").capitalize(), "bold"), f", after {effort}."
    )
