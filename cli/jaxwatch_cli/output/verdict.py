"""Prints how the failures of a working tree compare with those of its base."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_cli.output.cards import short_list, show_culprit
from jaxwatch_cli.output.console import Hints, show_table, styled, write
from jaxwatch_core.github.triage import TriagedFailure


@dataclass(frozen=True)
class Verdict:
    """Whether a working tree passes, as a pull request's check would, and why."""

    base: str  # the commit
    passed: bool
    title: str
    problem: str  # why the base could not run
    failures: Sequence[TriagedFailure]


def verdict_document(verdict: Verdict) -> dict[str, object]:
    """Returns the keys that `jaxwatch run --base --json` has for its verdict."""
    failures = [
        {"cell": triaged.checked.id, "test": triaged.failure.test, "attribution": triaged.attribution.name.lower()}
        for triaged in verdict.failures
    ]
    return {
        "commit": verdict.base,
        "passed": verdict.passed,
        "title": verdict.title,
        "problem": verdict.problem,
        "failures": failures,
    }


def show_verdict(verdict: Verdict, hints: Hints) -> None:
    """Prints the upstream culprits, what each cell's failures are put down to, and then the verdict."""
    for culprit in {triaged.culprit.cause: triaged.culprit for triaged in verdict.failures if triaged.culprit}.values():
        show_culprit(culprit, hints)
    tests: dict[tuple[str, str], list[str]] = {}
    for triaged in sorted(verdict.failures, key=lambda triaged: triaged.attribution.value):
        attribution = triaged.attribution.name.lower().replace("_", " ")
        tests.setdefault((attribution, triaged.checked.cell.title), []).append(triaged.failure.test)
    if tests:
        write()
        show_table(("put down to", "cell", "tests"), [(*group, short_list(ids)) for group, ids in tests.items()])
    if verdict.problem:
        write("\n", styled("The base could not run: ", "yellow"), verdict.problem)
    word = styled("Passes", "bold green") if verdict.passed else styled("Fails", "bold red")
    write("\n", word, f", compared with the base {verdict.base[:10]}: {verdict.title}.")
