"""Prints a project's advice."""

from collections import Counter
from collections.abc import Collection
from typing import assert_never

from jaxwatch_cli.output.cards import partial_list
from jaxwatch_cli.output.console import Hints, Printable, copyable, show_card, show_diff, styled, write
from jaxwatch_core.advice.findings import MOST_EVIDENCE, Advice, Finding, FindingKind, Severity
from jaxwatch_core.model.text import count

_MOST_IN_BRIEF = 5
_MOST_CITED = 6


def _colour(severity: Severity) -> str:
    match severity:
        case Severity.PROBLEM:
            return "red"
        case Severity.WARNING:
            return "yellow"
        case Severity.NOTE:
            return "dim"
    assert_never(severity)


def _show_finding(finding: Finding) -> None:
    details_give_the_line = finding.line and any(finding.line in detail for detail in finding.details)
    evidence = [f"job {cited.job}: {cited.shows}" for cited in finding.evidence]
    evidence_total = len(evidence) if len(evidence) < MOST_EVIDENCE else None
    rows: list[tuple[str, Printable | None]] = [
        ("What", styled(finding.title, "bold")),
        ("Details", "\n".join(finding.details)),
        ("Line", None if details_give_the_line else finding.line),
        ("Tests", partial_list(finding.tests, finding.test_total)),
        ("Evidence", styled(partial_list(evidence, evidence_total, _MOST_CITED), "cyan")),
    ]
    heading = f"{finding.severity.capitalize()}: {finding.kind.replace('_', ' ')}"
    show_card(heading, rows, _colour(finding.severity))


def _show_requirements(advice: Advice, hints: Hints) -> None:
    if advice.searched_in is None:
        write("\nNo search for bounds has been made. Start one with ", copyable(hints.on_file("advise")))
        return
    if advice.requirements:
        age = f" (from run {advice.searched_in}; the source has changed since)" if advice.is_outdated else ""
        write("\n", styled(f"Tested requirements{age}", "bold"))
    for name, bounds in advice.requirements.items():
        inferred = advice.inferred.get(name)
        caveat = f"  includes {count(len(inferred), 'release')} inferred to pass, but not run" if inferred else ""
        write("  ", styled(f"{name}{bounds}", "green"), styled(caveat, "dim"))
    if advice.not_searched:
        write("\n", styled("No tested bounds for: ", "dim"), ", ".join(advice.not_searched))


def _show_diff(advice: Advice, hints: Hints) -> None:
    show_diff(advice.diff)
    command = hints.on_file("advise", "--project", advice.project, "--stored", "--diff")
    write("\nApply it in the project's root: ", copyable(f"{command} | patch -p1"))


def show_advice(advice: Advice, hints: Hints) -> None:
    """Prints the report of `jaxwatch advise`: a card for each finding, the tested requirements and the diff."""
    write("\n", styled(advice.project, "bold"), styled(f"  {advice.revision or ''} · run {advice.run}", "dim"))
    for finding in advice.findings:
        _show_finding(finding)
    for gap in advice.gaps:
        write("\n", styled("Not finished: ", "yellow"), gap)
    _show_requirements(advice, hints)
    if advice.diff:
        _show_diff(advice, hints)
    totals = Counter(finding.severity for finding in advice.findings)
    write("\n", ", ".join(count(number, severity) for severity, number in totals.items()) or "Nothing to advise.")


def show_in_brief(advice: Advice, remedied: Collection[str], hints: Hints) -> None:
    """Prints a line for each problem and warning, at the end of a run's report.

    Workarounds and slowdowns are left out, since that report already has them on the culprits' cards. So is
    the advice to cap a package whose culprit has been `remedied`.
    """
    findings = [
        finding
        for finding in advice.findings
        if finding.severity is not Severity.NOTE
        and finding.kind not in (FindingKind.WORKAROUND, FindingKind.SLOWDOWN)
        and not (finding.kind is FindingKind.MISSING_CAP and finding.package in remedied)
    ]
    if not findings:
        return
    write()
    for finding in findings[:_MOST_IN_BRIEF]:
        place = f" ({finding.line})" if finding.line else ""
        write(styled(f"{finding.severity}: ", _colour(finding.severity)), finding.title, place)
    more = f"And {len(findings) - _MOST_IN_BRIEF:,} more. " if len(findings) > _MOST_IN_BRIEF else ""
    write(f"{more}For the details, and tested bounds: ", copyable(hints.on_file("advise")))
