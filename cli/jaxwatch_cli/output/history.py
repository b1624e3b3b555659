"""Stored results."""

from collections.abc import Sequence

from rich.text import Text

from jaxwatch_cli.output.cards import listed, show_culprit, show_endings, some
from jaxwatch_cli.output.console import Hints, say, show_card, show_table, styled, write
from jaxwatch_cli.output.statuses import badge
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import HistoryEntry, RegressionView, RunSummary


def show_overview(
    runs: Sequence[RunSummary], regressions: Sequence[RegressionView], capped: Sequence[RegressionView], hints: Hints
) -> None:
    def cells(run: RunSummary) -> Text:
        return Text("  ").join(badge(status, f"{number} ") for status, number in run.statuses.items()) or Text("search")

    rows = [
        (str(run.id), f"{run.started:%Y-%m-%d %H:%M}", run.project, str(run.revision or ""), cells(run)) for run in runs
    ]
    show_table(("run", "started (UTC)", "project", "source", "cells"), rows)
    for culprit in merged([culprit for regression in regressions for culprit in regression.culprits]):
        show_culprit(culprit, hints)
    for one in regressions:
        if not one.culprits:
            details = [
                ("Error", one.error),
                ("Tests", some(one.tests)),
                ("Cell", one.cell.title),
                ("Changed", listed(one.changes)),
            ]
            show_card(f"Regression since run {one.opened_in}: {one.stage or 'no culprit'}", details, "red")
    show_endings(capped)
    write(
        "\nOne run: ",
        styled(hints.command("history", "--run", "RUN"), "cyan"),
        "   One test: ",
        styled(hints.command("history", "TEST"), "cyan"),
    )


def show_test_history(text: str, entries: Sequence[HistoryEntry]) -> None:
    by_test: dict[tuple[str, str], list[HistoryEntry]] = {}
    for entry in entries:
        by_test.setdefault((entry.cell.project, entry.test), []).append(entry)
    if not by_test:
        say(f"No stored test matches '{text}'.")
    for (_, test), results in by_test.items():
        write("\n", styled(test, "bold"))
        rows = [
            (
                str(one.run),
                str(one.job),
                f"{one.when:%Y-%m-%d %H:%M}",
                str(one.revision),
                one.cell.title,
                badge(one.outcome),
            )
            for one in results
        ]
        show_table(("run", "job", "started (UTC)", "source", "cell", "result"), rows)
        failures: dict[object, list[HistoryEntry]] = {}
        for one in results:
            if one.error:
                failures.setdefault((one.error, one.changes, one.revision), []).append(one)
        for same in failures.values():
            one, since = same[0], [("Last pass", "none is stored")]
            if one.last_pass:
                source = (
                    f"{one.last_pass_revision} → {one.revision}"
                    if one.last_pass_revision != one.revision
                    else "the same"
                )
                since = [("Last pass", f"job {one.last_pass}"), ("Source", source), ("Packages", listed(one.changes))]
            show_card(
                f"Failed in job {', '.join(str(other.job) for other in same)}", [("Error", one.error), *since], "dim"
            )
