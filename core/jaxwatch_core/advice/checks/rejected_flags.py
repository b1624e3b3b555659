"""Findings about XLA flags that the matrix sets, and that make some release of jax end the process."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.first_releases import cells_with_the_change, describe_installed, first_release_of
from jaxwatch_core.advice.findings import Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.matrix.xla_flags import is_rejected_by, split_flags


def xla_flags_of(cell: CellResultWithJob) -> list[str]:
    return split_flags(cell.cell.recipe.env.get("XLA_FLAGS") or "")


def rejected_flags(cells: Sequence[CellResultWithJob], first_releases: Sequence[FirstRelease]) -> Iterator[Finding]:
    """Yields a problem for each flag that crashed a cell, and a warning for each that only a probe saw rejected."""
    for flag in dict.fromkeys(flag for cell in cells for flag in xla_flags_of(cell)):
        first = first_release_of(first_releases, UpstreamChange.REJECTED, flag)
        aborted = [cell for cell in cells if _aborted_over(cell, flag)]
        aborted.sort(key=lambda cell: cell.version("jaxlib"))
        if aborted or (first and not _is_accepted_on_a_device(flag, first, cells)):
            yield _rejected_flag(flag, first, aborted)


def _aborted_over(cell: CellResultWithJob, flag: str) -> bool:
    """Whether the cell crashed with a message from XLA that names the flag."""
    return any(is_rejected_by(failure, flag) for failure in cell.result.failing)


def _is_accepted_on_a_device(flag: str, first: FirstRelease, cells: Sequence[CellResultWithJob]) -> bool:
    """Whether a GPU or TPU cell passed with the flag on a rejecting release. Probes try flags only on the CPU."""
    return any(
        cell.cell.recipe.accelerator.kind != "cpu" and cell.result.status.is_green and flag in xla_flags_of(cell)
        for cell in cells_with_the_change(first, cells)
    )


def _rejected_flag(flag: str, first: FirstRelease | None, aborted: Sequence[CellResultWithJob]) -> Finding:
    """Returns the finding that XLA rejects a flag: a problem if a cell has aborted on it, and else a warning."""
    since = None
    if first is None:
        where = f"by {describe_installed(aborted[0], 'jaxlib')}"
    elif not first.last_without:
        where = f"by {first.newest}"
    else:
        since = first.release
        build = first.label or f"{first.package} {first.release}"  # older stores have no label
        where = f"from {build}" if first.is_exact else f"from {build} or earlier"
    evidence = list(first.evidence) if first else []
    evidence += [cell.evidence("aborted") for cell in aborted]
    device = "" if aborted else " on the CPU"
    return Finding(
        kind=FindingKind.REJECTED_FLAG,
        severity=Severity.PROBLEM if aborted else Severity.WARNING,
        subject=flag,
        title=f"The XLA flag {flag} is rejected {where}",
        details=(f"jax then ends the process as it starts{device}.",),
        package="jax",
        since=since,
        evidence=trim_evidence(evidence),
    )
