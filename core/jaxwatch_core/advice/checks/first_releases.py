"""Looks up and describes the first releases that `jaxwatch advise` found, for the checks that use them."""

from collections.abc import Sequence

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.model.choices import NIGHTLY
from jaxwatch_core.model.releases import parse_version


def first_release_of(known: Sequence[FirstRelease], change: UpstreamChange, subject: str) -> FirstRelease | None:
    return next((first for first in known if first.what is change and first.subject == subject), None)


def cells_with_the_change(first: FirstRelease, cells: Sequence[CellResultWithJob]) -> list[CellResultWithJob]:
    """Returns the cells that have this release or a later one."""
    if first.release == NIGHTLY:
        return []
    return [cell for cell in cells if cell.version(first.package) >= parse_version(first.release)]


def describe_release(first: FirstRelease) -> str:
    """Returns words such as "jax 0.6.0", or "jax 0.6.0 or earlier" if the release before it has no result."""
    if first.release == NIGHTLY:
        return f"the nightly ({first.newest})"
    release = f"{first.package} {first.release}"
    return release if first.is_exact else f"{release} or earlier"


def describe_installed(cell: CellResultWithJob, package: str) -> str:
    """Returns a package's name, with its version if the cell's lock has it."""
    return f"{package} {cell.labels[package]}" if package in cell.labels else package
