"""Prints what scans found: one project in full, or many as a table of who would break."""

from collections.abc import Sequence

from jaxwatch_cli.output.console import Hints, show_table, styled, write
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.reports import scan_report
from jaxwatch_core.reports.scan_report import scan_of
from jaxwatch_core.scan.findings import FindingKind, Scan
from jaxwatch_core.views.runs import RunView

_COLOURS = {FindingKind.REMOVED: "red", FindingKind.PRIVATE: "cyan"}
_MOST_PLACES = 5
_MOST_PRIVATE_NAMES = 10
_MOST_NAMES_IN_A_ROW = 4


def _shortened(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], and_more(most, len(items))] if len(items) > most + 1 else list(items)


def _heading(text: str, colour: str = "") -> None:
    write()
    write(styled(text, f"bold {colour}"))


def _show_findings(scan: Scan, kind: FindingKind) -> None:
    groups = scan_report.groups_of(scan, kind)
    if not groups:
        return
    _heading(scan_report.HEADINGS[kind], _COLOURS.get(kind, "yellow"))
    shown = groups[:_MOST_PRIVATE_NAMES] if kind is FindingKind.PRIVATE else groups
    for group in shown:
        write(f"  {group.text}")
        for place in _shortened(group.places, _MOST_PLACES):
            write(styled(f"    {place}", "dim"))
    if len(shown) < len(groups):
        write(f"  {and_more(len(shown), len(groups))}, which --json lists")


def _show_gaps(scan: Scan, owner: str = "") -> None:
    for skipped in scan.skipped:
        if skipped.kind != "package":
            write(f"  {owner}{skipped.name}: {skipped.reason}".replace("\n", "\n    "))
    packages_by_reason: dict[str, list[str]] = {}
    for skipped in scan.skipped:
        if skipped.kind == "package":
            packages_by_reason.setdefault(skipped.reason, []).append(skipped.name)
    for reason, packages in packages_by_reason.items():
        write(f"  {owner}{', '.join(packages)}: {reason}")


def _show_one(run: RunView) -> None:
    scan = scan_of(run)
    against = f" against {scan_report.releases_scanned(scan)}" if scan.against else ""
    write(styled(run.project, "bold"), against)
    for note in scan.notes:
        write(styled(note, "yellow"))
    for kind in FindingKind:
        _show_findings(scan, kind)
    if scan.skipped:
        _heading("Not checked", "yellow")
        _show_gaps(scan)
    if rows := list(scan_report.range_rows(scan)):
        _heading("Releases that have all the names (inferred, not tested)")
        show_table(("Package", "Inferred", "Declared"), rows)
    if scan.held_back_by:
        _heading("Held back by", "red")
        for holdback in scan.held_back_by:
            write(f"  {scan_report.describe_holdback(holdback)}")
    write()
    write(styled(scan_report.headline(scan), "bold"))


def _removed_cell(scan: Scan) -> str:
    names = _shortened(scan_report.removed_names(scan), _MOST_NAMES_IN_A_ROW)
    if scan.is_incomplete:
        names.append("(incomplete)")
    return ", ".join(names) or ("none" if any(release.names for release in scan.against) else "(uses no name)")


def _show_many(runs: Sequence[RunView], hints: Hints) -> None:
    scans = sorted(((run, scan_of(run)) for run in runs), key=lambda pair: not pair[1].has_removed_names)
    against = {(release.package, release.version): release for _, scan in scans for release in scan.against}
    write(f"Against {scan_report.releases_scanned(Scan(against=tuple(against.values()))) or 'no release'}")
    for note in dict.fromkeys(note for _, scan in scans for note in scan.notes):
        write(styled(note, "yellow"))
    write()
    rows = []
    for run, scan in scans:
        ranges = " ".join(package + bounds for package, bounds in scan.requirements.items())
        removed = styled(_removed_cell(scan), "red" if scan.has_removed_names else "")
        rows.append((f"{run.project} {run.revision or ''}", str(run.id), removed, ranges))
    show_table(("Project", "Run", "Removed names", "Has all the names (inferred)"), rows)
    if any(scan.skipped for _, scan in scans):
        _heading("Not checked", "yellow")
        for run, scan in scans:
            _show_gaps(scan, f"{run.project}: ")
    broken = sum(scan.has_removed_names for _, scan in scans)
    write()
    write(styled(f"Removed names are used by {broken} of {count(len(scans), 'project')}.", "bold"))
    write(f"For a project's lines: {hints.command('history', '--run', scans[0][0].id)}")


def show_scans(runs: Sequence[RunView], hints: Hints) -> None:
    if len(runs) == 1:
        _show_one(runs[0])
    else:
        _show_many(runs, hints)
