"""The finding of the kind `bounds`, which gives a package's tested requirement and says which releases were run."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.bounds.evidence import finding_with_evidence, list_releases
from jaxwatch_core.advice.bounds.faults import describe_no_pass
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.findings import MOST_TESTS, Finding, FindingKind, Severity
from jaxwatch_core.model.specifiers import at_least
from jaxwatch_core.model.text import count


def summarize_bounds(bounds: Bounds) -> Finding:
    """Returns the finding that sums up what was tested of one package, or says that nothing passed."""
    if not bounds.passed:
        return _nothing_passes(bounds)
    always_failing = sorted({test for row in bounds.rows for test in row.always_failing})
    not_run = [
        version for version in bounds.allowed_after if version not in bounds.tried and version not in bounds.unexplained
    ]
    headline = f"Tested bounds: {bounds.package}{bounds.tested}{_compared_with_declared(bounds)}"
    title = ". ".join([headline, *_caveats(bounds, always_failing)])
    finding = finding_with_evidence(bounds, FindingKind.BOUNDS, Severity.NOTE, title, bounds.passed)
    return finding.but(details=tuple(_coverage(bounds, not_run)), not_run=tuple(not_run), tests=tuple(always_failing))


def _nothing_passes(bounds: Bounds) -> Finding:
    if bounds.failing and not bounds.has_any_pass:
        title = f"No release of {bounds.package} that was tried passes"
        return finding_with_evidence(bounds, FindingKind.BOUNDS, Severity.PROBLEM, title, bounds.tried)
    title = f"No tested bounds for {bounds.package}: {describe_no_pass(bounds)}"
    return finding_with_evidence(bounds, FindingKind.BOUNDS, Severity.NOTE, title)


def _untested_ends(bounds: Bounds) -> list[str]:
    """Names each end at which the requirement reaches past the passes, such as "below 0.4.18"."""
    ends = []
    if bounds.allowed_after[0] != bounds.passed[0]:
        ends.append(f"below {bounds.passed[0]}")
    if bounds.allowed_after[-1] != bounds.passed[-1]:
        ends.append(f"above {bounds.passed[-1]}")
    return ends


def _compared_with_declared(bounds: Bounds) -> str:
    """Returns the end of the title's first sentence, if the tests confirm what the project declares."""
    if _untested_ends(bounds) or bounds.is_a_change:
        return ""
    if not bounds.declared_floor:
        return ", so it needs no floor" if bounds.releases[0] == bounds.passed[0] else ""
    return ", as declared" if bounds.tested == bounds.requirement else ""


def _unimportable(bounds: Bounds) -> list[str]:
    """Returns the allowed releases that have no result, because they fail in their own import."""
    in_any_row = {version for row in bounds.rows for version in row.unimportable}
    return [version for version in bounds.allowed_after if version in in_any_row and version not in bounds.tried]


def _caveats(bounds: Bounds, always_failing: Sequence[str]) -> Iterator[str]:
    """Yields a sentence for each limit on what the tested requirement shows."""
    if ends := _untested_ends(bounds):
        yield f"Releases {' and '.join(ends)} are untested, and still let in"
    if unimportable := _unimportable(bounds):
        yield f"Failed in its own import: {list_releases(unimportable, bounds.releases)}"
    if bounds.unexplained:
        yield f"A cell has since failed on {list_releases(bounds.unexplained, bounds.releases)}, for no known cause"
    if always_failing:
        is_cut_short = len(always_failing) >= MOST_TESTS
        tests = f"{MOST_TESTS} or more tests" if is_cut_short else count(len(always_failing), "test")
        yield f"Left out, for failing on every release that was run: {tests}"


def _coverage(bounds: Bounds, not_run: Sequence[str]) -> Iterator[str]:
    """Yields the lines that say what is known of each release, and in which rows the suite ran."""
    unimportable = _unimportable(bounds)
    untestable = [version for version in not_run if all(version in row.untestable for row in bounds.rows)]
    groups = {
        "Passed": [version for version in bounds.passed if bounds.tried[version].is_whole_suite],
        "Passed the tests that a later release broke": [
            version for version in bounds.passed if not bounds.tried[version].is_whole_suite
        ],
        "Not run": not_run,
        "Of those, this Python or the suite's requirements rule out": [
            version for version in untestable if version not in unimportable
        ],
        "Of those, these fail in their own import, which sets no bound": unimportable,
        "Excluded without a result, for lying next to a failure": [
            version for version in bounds.excluded if version not in bounds.tried
        ],
    }
    for heading, versions in groups.items():
        if versions:
            yield f"{heading}: {list_releases(versions, bounds.releases)}."
    if bounds.declared_floor and not bounds.is_a_change and bounds.allowed_after[0] != bounds.passed[0]:
        yield f"To declare only what has passed, raise the floor to {bounds.package}{at_least(bounds.passed[0])}."
    if not not_run:
        yield "Every release inside was run."
    yield f"Run as: {'; '.join(dict.fromkeys(row.row for row in bounds.rows))}."
