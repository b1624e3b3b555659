"""The part of the comment on an upstream's pull request that the scans give, ahead of any test."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.github.markdown import code, code_list, comma_list, link
from jaxwatch_core.github.messages.lists import RunUrl
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.ecosystem import ProjectScan, outcome_of, shared_findings
from jaxwatch_core.scan.findings import FindingKind
from jaxwatch_core.views.ecosystem import ScanOutcome

# These leave most of the comment to the tests' results.
_MOST_NAMES = 15
_MOST_PROJECTS = 5
_VERBS = {
    FindingKind.REMOVED: "Removes",
    FindingKind.UNDECLARED: "No longer installs",
    FindingKind.DEPRECATED: "Deprecates",
}


def scan_lines(scans: Sequence[ProjectScan], run_url: RunUrl) -> Iterator[str]:
    """Lists what the pull request takes from the projects, by name, and then the projects that lose none or may."""
    names = [found for found in shared_findings(scans) if found.kind in _VERBS]
    for found in names[:_MOST_NAMES]:
        users = [
            f"{link(code(user.project), run_url(user.run))} at {code_list(user.places, 1)}" for user in found.projects
        ]
        yield f"- {_VERBS[found.kind]} {code(found.name, 150)}: {comma_list(users, _MOST_PROJECTS)}"
    if names[_MOST_NAMES:]:
        yield f"- And {count(len(names) - _MOST_NAMES, 'more name')}."
    unchecked = [(run, skipped) for run, scan in scans if scan and (skipped := scan.skipped)]
    for run, (first, *others) in unchecked[:_MOST_NAMES]:
        rest = f", and {len(others):,} more" if others else ""
        project = link(code(run.project), run_url(run.id))
        yield f"- Not checked in {project}: {code(f'{first.name}: {first.reason}')}{rest}"
    if more := unchecked[_MOST_NAMES:]:
        yield f"- Not fully checked either: {code_list(run.project for run, _ in more)}"
    for outcome, words in (
        (ScanOutcome.NO_REMOVED_NAME, "Removes no name that these use"),
        (ScanOutcome.USES_NO_NAME, "These use none of the package's names themselves"),
        (ScanOutcome.RUNNING, "Still being scanned"),
    ):
        if projects := [run.project for run, scan in scans if outcome_of(scan) is outcome]:
            yield f"- {words}: {code_list(projects)}"
