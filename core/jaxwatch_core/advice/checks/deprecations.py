"""Findings about what upstream has announced or done: deprecations, dead variables and rejected flags."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, Severity, cited
from jaxwatch_core.advice.probe_results import FirstRelease
from jaxwatch_core.matrix.xla_flags import split_flags
from jaxwatch_core.model.choices import NIGHTLY
from jaxwatch_core.model.observations import Deprecation
from jaxwatch_core.model.releases import parse_version

_MOST_LINES = 8


def _onset_of(onsets: Sequence[FirstRelease], what: str, subject: str) -> FirstRelease | None:
    return next((one for one in onsets if (one.what, one.subject) == (what, subject)), None)


def _release(onset: FirstRelease) -> str:
    if onset.release == NIGHTLY:
        return f"the nightly ({onset.newest})"
    return f"{onset.package} {onset.release}" + " or earlier" * (not onset.is_exact)


def _installed(cell: CellResultWithJob, package: str) -> str:
    return f"{package} {cell.labels[package]}" if package in cell.labels else package


def _from_onset_on(onset: FirstRelease, cells: Sequence[CellResultWithJob]) -> list[CellResultWithJob]:
    """The cells that have the onset's release or a later one."""
    if onset.release == NIGHTLY:
        return []
    return [cell for cell in cells if cell.version(onset.package) >= parse_version(onset.release)]


def by_topic(cells: Sequence[CellResultWithJob]) -> dict[str, list[tuple[Deprecation, CellResultWithJob]]]:
    """Each line once, from the lowest release that warned there. The project's own lines come first."""
    found: dict[str, dict[str, tuple[Deprecation, CellResultWithJob]]] = {}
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


def deprecations(cells: Sequence[CellResultWithJob], onsets: Sequence[FirstRelease]) -> Iterator[Finding]:
    for topic, lines in by_topic(cells).items():
        first = lines[0][0]
        lowest = min((cell for _, cell in lines), key=lambda cell: cell.version(first.package))
        since, gone = _onset_of(onsets, "warns", topic), _onset_of(onsets, "removed", topic)
        gone = gone if gone and gone.last_without else None  # or else the message named nothing that ever existed
        # The onsets may be an earlier run's, which this run's cells overrule.
        warning = [cell for cell in cells if any(warned.topic == topic for warned in cell.remarks.deprecations)]
        if since and len(_from_onset_on(since, warning)) < len(warning):
            since = None
        if gone and _from_onset_on(gone, warning):
            gone = None
        claim = f"{first.name} is deprecated" if first.is_of_its_name else None
        title = claim or f"{first.package} warns “{topic.partition(': ')[2][:150]}”"
        title += f" since {_release(since)}" if since else f" in {_installed(lowest, first.package)}"
        title += f", and was removed in {_release(gone)}" if gone else ""
        details = [
            f"{first.category}: {' '.join(first.message.split())}",
            *(f"At {_where(one)}" for one, _ in lines[:_MOST_LINES]),
        ]
        details += [f"And at {len(lines) - _MOST_LINES:,} more lines."] * (len(lines) > _MOST_LINES)
        if gone and gone.release != NIGHTLY:
            details.append(f"The newest release that was checked, {gone.newest}, no longer has {first.name}.")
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
            test_count=len({use.test for use, _ in lines if use.test}),
            evidence=cited([*proof, lowest.evidence("warned")]),
        )


def _setters(cells: Sequence[CellResultWithJob], variable: str) -> list[CellResultWithJob]:
    return [cell for cell in cells if cell.cell.recipe.env.get(variable) is not None]


def _reads(cell: CellResultWithJob, variable: str, package: str) -> bool:
    """Whether a cell found the variable's name in the package. It looks only in those that it watches."""
    is_watched = package in cell.labels and (package in cell.cell.choices or bool(cell.cell.recipe.upstream(package)))
    return is_watched and bool(cell.result.report.outcomes) and variable not in cell.remarks.unread


def _dead_variable(
    variable: str, package: str, cells: Sequence[CellResultWithJob], onset: FirstRelease | None
) -> Finding:
    ordered = sorted(_setters(cells, variable), key=lambda cell: cell.version(package))
    ignoring = [cell for cell in ordered if variable in cell.remarks.unread]
    reading = [cell for cell in ordered if _reads(cell, variable, package)]
    evidence = [*(onset.evidence if onset else ()), *(cell.evidence("set, and not read") for cell in ignoring)]
    releases = ", ".join(dict.fromkeys(cell.labels[package] for cell in ignoring))
    severity: Severity = "warning"
    if onset and onset.last_without:
        title = f"{variable} is dead from {_release(onset)}, which no longer reads it"
    elif reading and ignoring and reading[0].version(package) < ignoring[-1].version(package):
        title = f"{variable} is dead on {package} {releases}, which no longer reads it"
        evidence.append(reading[0].evidence("read"))
    elif reading and ignoring:
        severity, title = "note", f"{variable} has no effect on {package} {releases}, which is older than it"
    else:
        title = f"{variable} is dead on {package} {releases or (onset and onset.release)}, which does not read it"
    is_dated = onset and onset.last_without
    return Finding(
        kind="dead_variable",
        severity=severity,
        subject=variable,
        title=title,
        details=(
            f"Inferred from the files of {package}, none of which holds its name. "
            "Unless something else reads it, its values all test the same thing there.",
        ),
        package=package,
        since=onset.release if onset and is_dated else None,
        evidence=cited(evidence),
    )


def _is_still_unread(onset: FirstRelease, cells: Sequence[CellResultWithJob]) -> bool:
    setters = _setters(cells, onset.subject)
    return bool(setters) and not any(
        _reads(cell, onset.subject, onset.package) for cell in _from_onset_on(onset, setters)
    )


def dead_variables(cells: Sequence[CellResultWithJob], onsets: Sequence[FirstRelease]) -> Iterator[Finding]:
    unread = {variable: package for cell in cells for variable, package in cell.remarks.unread.items()}
    # An earlier run's onset is void once the matrix stops setting the variable, or a later release reads it again.
    onsets = [onset for onset in onsets if onset.what == "unread" and _is_still_unread(onset, cells)]
    unread |= {onset.subject: onset.package for onset in onsets if onset.last_without}
    for variable, package in sorted(unread.items()):
        yield _dead_variable(variable, package, cells, _onset_of(onsets, "unread", variable))


def flags_of(cell: CellResultWithJob) -> list[str]:
    return split_flags(cell.cell.recipe.env.get("XLA_FLAGS") or "")


def _aborts_over(cell: CellResultWithJob, flag: str) -> bool:
    name = flag.lstrip("-").partition("=")[0]
    return any(one.kind == "Crash" and name in one.message for one in cell.result.failing)


def _is_taken_on_a_device(flag: str, onset: FirstRelease, cells: Sequence[CellResultWithJob]) -> bool:
    """Flags are tried on the CPU, whose verdict does not hold for a device on which the same release has run."""
    return any(
        cell.cell.recipe.accelerator.kind != "cpu" and cell.result.status.is_green and flag in flags_of(cell)
        for cell in _from_onset_on(onset, cells)
    )


def rejected_flags(cells: Sequence[CellResultWithJob], onsets: Sequence[FirstRelease]) -> Iterator[Finding]:
    for flag in dict.fromkeys(flag for cell in cells for flag in flags_of(cell)):
        onset = _onset_of(onsets, "rejected", flag)
        aborted = sorted((cell for cell in cells if _aborts_over(cell, flag)), key=lambda cell: cell.version("jaxlib"))
        if onset and not aborted and _is_taken_on_a_device(flag, onset, cells):
            continue
        if onset and onset.last_without:
            first = onset.label or f"{onset.package} {onset.release}"
            where = f"from {first}" if onset.is_exact else f"from {first} or earlier"
        elif aborted or onset:
            where = "by " + (onset.newest if onset else _installed(aborted[0], "jaxlib"))
        else:
            continue
        proof: list[Evidence] = [*(onset.evidence if onset else ()), *(cell.evidence("aborted") for cell in aborted)]
        yield Finding(
            kind="rejected_flag",
            severity="problem" if aborted else "warning",
            subject=flag,
            title=f"The XLA flag {flag} is rejected {where}",
            details=("jax then ends the process as it starts" + ("." if aborted else " on the CPU."),),
            package="jax",
            since=onset.release if onset and onset.last_without else None,
            evidence=cited(proof),
        )
