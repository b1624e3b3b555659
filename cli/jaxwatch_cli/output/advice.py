"""A project's advice."""

from collections import Counter
from dataclasses import replace

from jaxwatch_cli.output.cards import filled, some_of
from jaxwatch_cli.output.console import Hints, Piece, show_card, styled, write
from jaxwatch_core.advice.findings import MOST_EVIDENCE, Advice, Finding
from jaxwatch_core.model.text import count

_COLOURS = {"problem": "red", "warning": "yellow", "note": "dim"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MOST_IN_BRIEF, _MOST_CITED = 5, 6


def _command(hints: Hints, *options: str) -> str:
    return replace(hints, file=None).command("advise", *[hints.file] * bool(hints.file), *options)


def _show_finding(finding: Finding) -> None:
    is_told = any(finding.line in detail for detail in finding.details if finding.line)
    evidence = [f"job {cited.job}: {cited.shows}" for cited in finding.evidence]
    evidence_total = len(evidence) if len(evidence) < MOST_EVIDENCE else None
    rows: list[tuple[str, Piece | None]] = [
        ("What", styled(finding.title, "bold")),
        ("Details", "\n".join(finding.details)),
        ("Line", None if is_told else finding.line),
        ("Tests", some_of(finding.tests, finding.test_total)),
        ("Evidence", styled(some_of(evidence, evidence_total, _MOST_CITED), "cyan")),
    ]
    heading = f"{finding.severity.capitalize()}: {finding.kind.replace('_', ' ')}"
    show_card(heading, filled(rows), _COLOURS[finding.severity])


def _show_requirements(advice: Advice, hints: Hints) -> None:
    if advice.searched_in is None:
        write("\nNo search for bounds has been made. Start one with ", styled(_command(hints), "cyan"))
        return
    if advice.requirements:
        age = f" (from run {advice.searched_in}; the source has changed since)" if advice.is_outdated else ""
        write("\n", styled(f"Tested requirements{age}", "bold"))
    for name, bounds in advice.requirements.items():
        inferred = advice.inferred.get(name)
        caveat = f"  inferred, not run: {count(len(inferred), 'release')} inside" if inferred else ""
        write("  ", styled(f"{name}{bounds}", "green"), styled(caveat, "dim"))
    if advice.not_searched:
        write("\n", styled("No tested bounds for: ", "dim"), ", ".join(advice.not_searched))


def show_advice(advice: Advice, hints: Hints) -> None:
    write("\n", styled(advice.project, "bold"), styled(f"  {advice.revision or ''} · run {advice.run}", "dim"))
    for finding in advice.findings:
        _show_finding(finding)
    for gap in advice.gaps:
        write("\n", styled("Not finished: ", "yellow"), gap)
    _show_requirements(advice, hints)
    if advice.diff:
        write()
        for line in advice.diff.splitlines():
            write(styled(line, _DIFF_COLOURS.get(line[:1], "")))
        command = _command(hints, "--project", advice.project, "--stored", "--diff")
        write("\nApply it in the project's root: ", styled(f"{command} | patch -p1", "cyan"))
    totals = Counter(one.severity for one in advice.findings)
    write("\n", ", ".join(count(number, severity) for severity, number in totals.items()) or "Nothing to advise.")


def show_in_brief(advice: Advice, hints: Hints) -> None:
    """After a run, whose report has the culprits' own cards."""
    due = [one for one in advice.findings if one.severity != "note" and one.kind not in ("workaround", "slowdown")]
    if due:
        write()
    for one in due[:_MOST_IN_BRIEF]:
        write(styled(f"{one.severity}: ", _COLOURS[one.severity]), one.title, f" ({one.line})" if one.line else "")
    if due:
        more = f"And {len(due) - _MOST_IN_BRIEF:,} more. " * (len(due) > _MOST_IN_BRIEF)
        command = _command(hints)
        write(f"{more}For the details, and tested bounds: ", styled(command, "cyan"))
