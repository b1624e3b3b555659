"""Findings about what upstream has announced or done: deprecations, dead variables and rejected flags."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.cells import Cited
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, Severity, cited
from jaxwatch_core.advice.learned import Onset
from jaxwatch_core.choices import NIGHTLY
from jaxwatch_core.flags import split_flags
from jaxwatch_core.remarks import Deprecation

_MOST_LINES = 8


def _onset_of(onsets: Sequence[Onset], what: str, subject: str) -> Onset | None:
    return next((one for one in onsets if (one.what, one.subject) == (what, subject)), None)


def _release(onset: Onset) -> str:
    if onset.release == NIGHTLY:
        return f"the nightly ({onset.newest})"
    return f"{onset.package} {onset.release}" + " or earlier" * (not onset.is_exact)


def by_topic(cells: Sequence[Cited]) -> dict[str, list[tuple[Deprecation, Cited]]]:
    """Each line once, from the lowest release that warned there. The project's own lines come first."""
    found: dict[str, dict[str, tuple[Deprecation, Cited]]] = {}
    for cell in cells:
        for one in cell.remarks.deprecations:
            lines = found.setdefault(one.topic, {})
            # A third package's lines move between its releases.
            key = f"{one.trigger.path} {one.trigger.function}" if one.trigger.package else str(one.trigger)
            if key not in lines or cell.version(one.package) < lines[key][1].version(one.package):
                lines[key] = (one, cell)
    grouped = {
        topic: sorted(
            lines.values(), key=lambda item: (bool(item[0].trigger.package), item[0].trigger.path, item[0].trigger.line)
        )
        for topic, lines in found.items()
    }
    return dict(sorted(grouped.items(), key=lambda item: (bool(item[1][0][0].trigger.package), item[0])))


def _where(one: Deprecation) -> str:
    if not one.trigger.package:
        return f"{one.trigger}, in the project's code"
    return f"{one.trigger}, in {one.trigger.package}, a third package" + (f", called from {one.via}" if one.via else "")


def deprecations(cells: Sequence[Cited], onsets: Sequence[Onset]) -> Iterator[Finding]:
    for topic, lines in by_topic(cells).items():
        first = lines[0][0]
        lowest = min((cell for _, cell in lines), key=lambda cell: cell.version(first.package))
        since, gone = _onset_of(onsets, "warns", topic), _onset_of(onsets, "removed", topic)
        gone = gone if gone and gone.last_without else None  # or else the message named nothing that ever existed
        claim = f"{first.name} is deprecated" if first.is_of_its_name else None
        title = claim or f"{first.package} warns “{topic.partition(': ')[2][:150]}”"
        title += f" since {_release(since)}" if since else f" in {first.package} {lowest.labels.get(first.package)}"
        title += f", and was removed in {_release(gone)}" if gone else ""
        details = [
            f"{first.category}: {' '.join(first.message.split())}",
            *(f"At {_where(one)}" for one, _ in lines[:_MOST_LINES]),
        ]
        details += [f"And at {len(lines) - _MOST_LINES:,} more lines."] * (len(lines) > _MOST_LINES)
        details += (
            [f"The latest, {gone.newest}, no longer has {first.name}."] if gone and gone.release != NIGHTLY else []
        )
        proof = [evidence for one in (since, gone) if one for evidence in one.evidence]
        yield Finding(
            kind="deprecation",
            severity="note" if first.trigger.package and not gone else "warning",
            subject=topic,
            title=title,
            details=tuple(details),
            package=first.package,
            since=since.release if since else None,
            removed_in=gone.release if gone else None,
            line=str(first.trigger),
            owner=first.trigger.package or "project",
            tests=tuple(dict.fromkeys(one.test for one, _ in lines if one.test))[:MOST_TESTS],
            evidence=cited([*proof, lowest.evidence("warned")]),
        )


def _setters(cells: Sequence[Cited], variable: str) -> list[Cited]:
    return [cell for cell in cells if cell.cell.recipe.env.get(variable) is not None]


def _dead_variable(variable: str, package: str, cells: Sequence[Cited], onset: Onset | None) -> Finding:
    ordered = sorted(_setters(cells, variable), key=lambda cell: cell.version(package))
    ignoring = [cell for cell in ordered if variable in cell.remarks.unread]
    reading = [
        cell for cell in ordered if cell not in ignoring and cell.result.report.outcomes and package in cell.labels
    ]
    evidence = [*(onset.evidence if onset else ()), *(cell.evidence("set, and not read") for cell in ignoring)]
    releases = ", ".join(dict.fromkeys(cell.labels[package] for cell in ignoring))
    severity: Severity = "warning"
    if onset and onset.last_without:
        title = f"{variable} is dead from {_release(onset)}, which no longer reads it"
    elif reading and reading[0].version(package) < ignoring[-1].version(package):
        title = f"{variable} is dead on {package} {releases}, which no longer reads it"
        evidence.append(reading[0].evidence("read"))
    elif reading:
        severity, title = "note", f"{variable} has no effect on {package} {releases}, which is older than it"
    else:
        title = f"{variable} is dead on {package} {releases or (onset and onset.release)}, which does not read it"
    is_dated = onset and onset.last_without
    return Finding(
        kind="dead_variable",
        severity=severity,
        subject=variable,
        title=title,
        details=(f"The matrix sets it on {package} {releases}, where its values all test the same thing.",)
        * bool(releases),
        package=package,
        since=onset.release if onset and is_dated else None,
        evidence=cited(evidence),
    )


def dead_variables(cells: Sequence[Cited], onsets: Sequence[Onset]) -> Iterator[Finding]:
    unread = {variable: package for cell in cells for variable, package in cell.remarks.unread.items()}
    unread |= {one.subject: one.package for one in onsets if one.what == "unread" and one.last_without}
    for variable, package in sorted(unread.items()):
        yield _dead_variable(variable, package, cells, _onset_of(onsets, "unread", variable))


def flags_of(cell: Cited) -> list[str]:
    return split_flags(cell.cell.recipe.env.get("XLA_FLAGS") or "")


def _aborts_over(cell: Cited, flag: str) -> bool:
    name = flag.lstrip("-").partition("=")[0]
    return any(one.kind == "Crash" and name in one.message for one in cell.result.failing)


def rejected_flags(cells: Sequence[Cited], onsets: Sequence[Onset]) -> Iterator[Finding]:
    for flag in dict.fromkeys(flag for cell in cells for flag in flags_of(cell)):
        onset = _onset_of(onsets, "rejected", flag)
        aborted = sorted((cell for cell in cells if _aborts_over(cell, flag)), key=lambda cell: cell.version("jaxlib"))
        if onset and onset.last_without:
            first = onset.evidence[-1].shows.removesuffix(" rejects it")
            where = f"from {first}" + " or earlier" * (not onset.is_exact)
        elif aborted or onset:
            where = "by " + (onset.newest if onset else f"jaxlib {aborted[0].labels.get('jaxlib')}")
        else:
            continue
        proof: list[Evidence] = [*(onset.evidence if onset else ()), *(cell.evidence("aborted") for cell in aborted)]
        yield Finding(
            kind="rejected_flag",
            severity="problem" if aborted else "warning",
            subject=flag,
            title=f"The XLA flag {flag} is rejected {where}",
            details=("jax then ends the process as it starts.",),
            package="jax",
            since=onset.release if onset and onset.last_without else None,
            evidence=cited(proof),
        )
