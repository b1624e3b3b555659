"""Prints stored results, for `jaxwatch history`."""

from collections.abc import Sequence

from jaxwatch_cli.output.cards import change_list, short_list, show_culprit, show_endings
from jaxwatch_cli.output.console import Hints, Printable, copyable, say, show_card, show_table, styled, write
from jaxwatch_cli.output.statuses import outcome_badge, status_totals
from jaxwatch_core.model.runs import RunState
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.views.runs import HistoryEntry, RegressionView, RunSummary


def show_overview(
    runs: Sequence[RunSummary], regressions: Sequence[RegressionView], capped: Sequence[RegressionView], hints: Hints
) -> None:
    """Prints the latest runs, and then the open and the capped regressions."""
    show_table(("run", "started (UTC)", "project", "source", "result"), map(_run_row, runs))
    for culprit in merged([culprit for regression in regressions for culprit in regression.culprits]):
        show_culprit(culprit, hints)
    for regression in regressions:
        if not regression.culprits:
            _show_unexplained(regression)
    show_endings(capped)
    write("\nOne run: ", copyable(hints.command("history", "--run", "RUN")))
    write("One test: ", copyable(hints.command("history", "TEST")))


def _run_row(run: RunSummary) -> list[Printable]:
    return [str(run.id), f"{run.started:%Y-%m-%d %H:%M}", run.project, str(run.revision or ""), _result_of(run)]


def _result_of(run: RunSummary) -> Printable:
    """Returns the totals of a run's cells or, for a run that is one search, how that ended."""
    if run.statuses:
        totals = status_totals(run.statuses)
        return totals.append(" (partial)" if run.partial else "")
    if run.blamed:
        return f"search: found {', '.join(run.blamed)}"
    if run.state is not RunState.FINISHED:
        return f"search: {run.state}"
    return f"search: {(run.verdict or SearchVerdict.INCONCLUSIVE).replace('_', ' ')}"


def _show_unexplained(regression: RegressionView) -> None:
    rows = [
        ("Error", regression.error),
        ("Tests", short_list(regression.tests)),
        ("Cell", regression.cell.title),
        ("Changed", change_list(regression.changes)),
    ]
    show_card(f"Regression since run {regression.opened_in}: {regression.stage or 'no culprit'}", rows, "red")


def show_test_history(query: str, entries: Sequence[HistoryEntry]) -> None:
    """Prints the results of each test that matched `query`, and what changed before each of its failures."""
    by_test: dict[tuple[str, str], list[HistoryEntry]] = {}
    for entry in entries:
        by_test.setdefault((entry.cell.project, entry.test), []).append(entry)
    if not by_test:
        say(f"No stored test matches '{query}'.")
    for (_, test), results in by_test.items():
        write("\n", styled(test, "bold"))
        show_table(("run", "job", "started (UTC)", "source", "cell", "result"), map(_result_row, results))
        failures: dict[object, list[HistoryEntry]] = {}
        for entry in results:
            if entry.error:
                failures.setdefault((entry.error, entry.changes, entry.revision), []).append(entry)
        for equal_failures in failures.values():
            _show_failure(equal_failures)


def _result_row(entry: HistoryEntry) -> list[Printable]:
    started = f"{entry.when:%Y-%m-%d %H:%M}"
    return [
        str(entry.run),
        str(entry.job),
        started,
        str(entry.revision),
        entry.cell.title,
        outcome_badge(entry.outcome),
    ]


def _show_failure(entries: Sequence[HistoryEntry]) -> None:
    """Prints one card for failures with the same error, source and changes since the last pass."""
    first = entries[0]
    rows = [("Error", first.error)]
    if first.last_pass:
        has_moved = first.last_pass_revision != first.revision
        rows += [
            ("Last pass", f"job {first.last_pass}"),
            ("Source", f"{first.last_pass_revision} → {first.revision}" if has_moved else "the same"),
            ("Packages", change_list(first.changes)),
        ]
    else:
        rows.append(("Last pass", "none is stored"))
    show_card(f"Failed in job {', '.join(str(entry.job) for entry in entries)}", rows, "dim")
