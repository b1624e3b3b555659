"""Findings that come with a culprit: a variable that works around it, and the metrics that it made worse."""

from collections.abc import Iterable, Iterator

from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.model.culprit import Culprit, Workaround
from jaxwatch_core.model.text import count


def workarounds_and_slowdowns(culprits: Iterable[Culprit]) -> Iterator[Finding]:
    for culprit in culprits:
        if culprit.workaround:
            yield _workaround(culprit, culprit.workaround)
        if culprit.slowdowns:
            yield _slowdown(culprit)


def _workaround(culprit: Culprit, workaround: Workaround) -> Finding:
    details = [culprit.error]
    if workaround.still_failing:
        details.append(f"{count(len(workaround.still_failing), 'test')} still failed with it.")
    details.append("Such switches are often removed in a later release.")
    evidence = [Evidence(job=workaround.job, shows="passes with it")]
    if culprit.proof.bad_job:
        evidence.append(Evidence(job=culprit.proof.bad_job, shows="fails without it"))
    extent = "partial" if workaround.still_failing else "confirmed"
    title = f"{workaround} is a {extent} workaround for {culprit.change}"
    return _finding_about(culprit, FindingKind.WORKAROUND, title, details, evidence)


def _slowdown(culprit: Culprit) -> Finding:
    details = [f"{slowdown.test}: {slowdown}" for slowdown in culprit.slowdowns]
    if culprit.pin:
        details.append(f"Pin {culprit.pin}")
    evidence = [Evidence(job=slowdown.job, shows="timed both by turns") for slowdown in culprit.slowdowns]
    title = f"{culprit.change} is a slowdown: {culprit.slowdowns[0]}"
    return _finding_about(culprit, FindingKind.SLOWDOWN, title, details, evidence)


def _finding_about(
    culprit: Culprit, kind: FindingKind, title: str, details: Iterable[str], evidence: Iterable[Evidence]
) -> Finding:
    return Finding(
        kind=kind,
        severity=Severity.WARNING,
        subject=str(culprit.change),
        title=title,
        details=tuple(details),
        package=culprit.package,
        since=culprit.first_bad,
        tests=culprit.tests[:MOST_TESTS],
        test_count=len(culprit.tests),
        evidence=trim_evidence(evidence),
    )
