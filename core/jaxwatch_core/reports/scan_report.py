"""Words a scan for people, for `--json` and for GitHub's annotations."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.names import Skipped
from jaxwatch_core.model.text import count, strip_control_codes
from jaxwatch_core.scan.findings import FindingKind, Holdback, Scan, ScanFinding
from jaxwatch_core.views.runs import RunView

HEADINGS = {
    FindingKind.REMOVED: "Removed",
    FindingKind.TOO_NEW: "Too new",
    FindingKind.UNDECLARED: "Undeclared",
    FindingKind.DEPRECATED: "Deprecated",
    FindingKind.PRIVATE: "Private",
}
_ANNOTATION_LEVELS = {FindingKind.REMOVED: "error", FindingKind.PRIVATE: "notice"}


class FindingGroup(NamedTuple):
    """The findings about one name in one project or dependency."""

    text: str
    places: list[str]


def scan_of(run: RunView) -> Scan:
    """Returns what a run's scan found. One that did not come to its end gives only the reason."""
    if run.searches and run.searches[0].scan:
        return run.searches[0].scan
    return Scan(skipped=(Skipped(kind="file", name="the source", reason=run.problem or "The scan has not ended."),))


def describe(finding: ScanFinding) -> str:
    return f"{finding.message} Use {finding.replacement}." if finding.replacement else finding.message


def place_of(finding: ScanFinding) -> str:
    if finding.cell is None:
        return f"{finding.file}:{finding.line}"
    return f"{finding.file}, cell {finding.cell}, line {finding.line}"


def groups_of(scan: Scan, kind: FindingKind) -> list[FindingGroup]:
    places: dict[str, list[str]] = {}
    for finding in scan.findings:
        if finding.kind is kind:
            owner = f"In {finding.dependency}: " if finding.dependency else ""
            places.setdefault(owner + describe(finding), []).append(place_of(finding))
    return [FindingGroup(text, found) for text, found in places.items()]


def removed_names(scan: Scan) -> list[str]:
    return list(dict.fromkeys(finding.name for finding in scan.findings if finding.kind is FindingKind.REMOVED))


def releases_scanned(scan: Scan) -> str:
    """Returns a text such as "jax 0.12.2 on Python 3.12; chex 0.1.90, flax 0.12.0 on Python 3.11"."""
    by_python: dict[str, list[str]] = {}
    for release in scan.against:
        by_python.setdefault(release.python, []).append(f"{release.package} {release.version}")
    return "; ".join(f"{', '.join(releases)} on Python {python}" for python, releases in by_python.items())


def headline(scan: Scan) -> str:
    """Sums a scan up in one sentence, which claims nothing about what was not read."""
    read = f"{count(scan.files, 'file')} and {count(scan.lines, 'line')}"
    if scan.dependencies:
        read += f", and {len(scan.dependencies)} of its dependencies"
    if removed := removed_names(scan):
        verdict = f"{count(len(removed), 'removed name')} in {read}."
    elif not any(release.names for release in scan.against):
        verdict = f"No name was checked in {read}."
    else:
        verdict = f"No removed name in {read}."
    if scan.is_incomplete:
        return f"The scan is incomplete. {verdict}"
    unchecked = [skipped for skipped in scan.skipped if skipped.kind == "name"]
    return f"{verdict} {count(len(unchecked), 'name')} could not be checked." if unchecked else verdict


def describe_holdback(holdback: Holdback) -> str:
    reasons = [f"requires {holdback.package}{holdback.requires}"] if holdback.requires else []
    if holdback.removed:
        reasons.append(f"uses {', '.join(holdback.removed)}")
    return f"{holdback.dependency} {' and '.join(reasons)}"


def range_rows(scan: Scan) -> Iterator[tuple[str, str, str]]:
    """Yields each package whose names are used, with its inferred range and its declared one."""
    for release in scan.against:
        if release.names:
            yield release.package, scan.requirements.get(release.package, "none was found"), release.declared


def scan_document(runs: Sequence[RunView]) -> dict[str, object]:
    """Returns what `jaxwatch scan --json` prints. With several projects, `requirements` holds for all of them."""
    scans = [(run, scan_of(run)) for run in runs]
    ranges: dict[str, list[str | None]] = {}
    for _, scan in scans:
        for release in scan.against:
            if release.names:
                ranges.setdefault(release.package, []).append(scan.requirements.get(release.package))
    return {
        "findings": [{**found.model_dump(), "project": run.project} for run, scan in scans for found in scan.findings],
        "requirements": {package: _intersection(each) for package, each in ranges.items() if all(each)},
        "skipped": [{**each.model_dump(), "project": run.project} for run, scan in scans for each in scan.skipped],
        "projects": [
            {"project": run.project, "run": run.id, "revision": run.revision}
            | scan.model_dump(exclude={"findings", "skipped"})
            for run, scan in scans
        ],
    }


def _intersection(ranges: Sequence[str | None]) -> str:
    distinct = list(dict.fromkeys(filter(None, ranges)))
    return distinct[0] if len(distinct) == 1 else str(reduce(SpecifierSet.__and__, map(SpecifierSet, distinct)))


def annotations(scan: Scan, folder: str | None) -> Iterator[str]:
    """Yields GitHub Actions' workflow commands. `folder` is the project's in the repository, if it is in it."""
    for finding in scan.findings:
        properties = {"title": f"jaxwatch: {HEADINGS[finding.kind].lower()} {finding.name}"}
        is_in_repository = folder is not None and not finding.dependency
        if is_in_repository:
            properties["file"] = f"{folder}/{finding.file}".removeprefix("./")
        if is_in_repository and finding.cell is None:
            properties["line"] = str(finding.line)
        text = describe(finding) if "line" in properties else f"{place_of(finding)}: {describe(finding)}"
        yield _command(_ANNOTATION_LEVELS.get(finding.kind, "warning"), properties, text)
    for skipped in scan.skipped:
        if skipped.kind != "package":
            yield _command("warning", {"title": "jaxwatch: not checked"}, f"{skipped.name}: {skipped.reason}")


def _command(level: str, properties: dict[str, str], text: str) -> str:
    def escaped(value: str, special: str) -> str:
        return "".join(f"%{ord(letter):02X}" if letter in special else letter for letter in strip_control_codes(value))

    listed = ",".join(name + "=" + escaped(value, "%\n:,") for name, value in properties.items())
    return f"::{level} {listed}::" + escaped(text, "%\n")
