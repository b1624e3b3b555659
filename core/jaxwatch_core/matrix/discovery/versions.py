"""Decides which packages a first matrix watches, with which choices, and on which Pythons."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

from packaging.utils import canonicalize_name

from jaxwatch_core.matrix.discovery.pythons import KnownPython, Placement, PythonPicker
from jaxwatch_core.model.choices import DECLARED, FLOOR, LATEST
from jaxwatch_core.model.releases import offered_releases
from jaxwatch_core.model.requirements import has_floor
from jaxwatch_core.model.upstreams import BUILT_IN, release_group

# Of a project that names no floor for jax, the floor of one of these is tested in its place.
FRAMEWORKS = ("flax", "equinox")
# Built-in upstreams that work without jax, so that to need one says nothing about jax.
_JAX_IS_OPTIONAL = ("etils", "jaxtyping", "treescope")


@dataclass(frozen=True)
class StarterCell:
    """One cell of a first matrix: a choice of one package, on a Python that suits it."""

    package: str
    choice: str
    python: KnownPython


@dataclass(frozen=True)
class StarterVersions:
    """The versions that a first matrix tests, and what its author should know about them."""

    python: KnownPython  # for the newest jax
    cells: tuple[StarterCell, ...] = ()  # oldest first; none if the project does not use jax
    shown: tuple[str, ...] = ()  # packages that stay as declared, and whose versions the report then shows
    is_capped: bool = False  # the project's own bounds keep the newest jax out
    notes: tuple[str, ...] = ()

    @property
    def pythons(self) -> list[KnownPython]:
        return list(dict.fromkeys([self.python, *(cell.python for cell in self.cells)]))


def _uses_jax(packages: Iterable[str]) -> bool:
    return any(release_group(name) in BUILT_IN and name not in _JAX_IS_OPTIONAL for name in packages)


def choose_versions(picker: PythonPicker, imported: Iterable[str]) -> StarterVersions:
    """Returns the cells for a project: the newest jax, its floor, and the newest jax under its cap.

    Only what every user of the project gets is watched, and never what only its tests need. `imported` are the
    modules that its code outside the tests imports, by which an undeclared or optional jax shows. They are read
    only as far as is needed.
    """
    latest = picker.for_latest("jax")
    requirements = picker.requirements_on(latest.python)
    declared = {requirement.name for requirement in requirements.declared}
    if not _uses_jax(chain(declared, map(canonicalize_name, imported))):
        return StarterVersions(latest.python, notes=("The project does not seem to use jax, so no package varies.",))

    cells, notes = [], _notes_on_latest(picker, latest)
    with_floors = [
        name
        for name in ("jax", *FRAMEWORKS)
        if has_floor(requirements.bounds(name, declared_only=True)) and has_floor(requirements.bounds(name))
    ]
    floor = None
    if with_floors:
        # Only one: two floors at once seldom install together.
        floor = picker.for_floor(with_floors[0], beside=latest.python)
        cells.append(StarterCell(with_floors[0], FLOOR, floor.python))
        notes += _notes_on_floor(picker, with_floors[0], floor)
    else:
        notes.append("The project names no lowest version of jax, so no cell tests a floor.")

    allowed = picker.for_declared("jax", beside=latest.python)
    is_capped = bool(allowed.release and latest.release and allowed.release.number < latest.release.number)
    if is_capped and not (floor and with_floors[0] == "jax" and floor.release == allowed.release):
        cells.append(StarterCell("jax", DECLARED, allowed.python))
    cells.append(StarterCell("jax", LATEST, latest.python))
    shown = tuple(name for name in FRAMEWORKS if name in declared)
    return StarterVersions(latest.python, tuple(cells), shown, is_capped, tuple(notes))


def choose_versions_blindly(picker: PythonPicker, imported: Iterable[str]) -> StarterVersions:
    """Does what `choose_versions` does, without the index: `latest` gets the newest Python that this machine has."""
    versions = choose_versions(replace(picker, listing=lambda name: ()), imported)
    installed = [python for python in picker.candidates if python.is_installed]
    newest = max(installed, key=lambda python: python.minor, default=versions.python)
    cells = (replace(cell, python=newest) if cell.choice == LATEST else cell for cell in versions.cells)
    return replace(versions, python=newest, cells=tuple(cells))


def _notes_on_latest(picker: PythonPicker, latest: Placement) -> list[str]:
    """Says why `latest` is not on the Python that runs jaxwatch, or why it cannot be the newest jax."""
    offered = offered_releases(picker.listing("jax"))
    if not offered:
        return []
    newest = offered[-1]
    if latest.release != newest:
        reason = newest.obstacle(latest.python.full_version)
        return [
            f"No Python that suits the project can install jax {newest.version}"
            + (f", which {reason}" if reason else "")
            + ". Each run will warn that `latest` is held back."
        ]
    if reason := newest.obstacle(picker.own.full_version):
        return [f"jax {newest.version} {reason}, so `latest` runs on Python {latest.python.version}."]
    return []


def _notes_on_floor(picker: PythonPicker, name: str, floor: Placement) -> list[str]:
    """Says so if the floor that can be tested is higher than the one that the project declares."""
    bounds = picker.requirements_on(floor.python).bounds(name, declared_only=True)
    allowed = [release for release in offered_releases(picker.listing(name)) if bounds.contains(release.number, True)]
    if not allowed or floor.release == allowed[0]:
        return []
    if floor.release is None:
        return [f"No release of {name} that meets {bounds} can be installed, so `floor` cannot be tested."]
    return [
        f"The project allows {name} {allowed[0].version}, but the oldest that can be installed with its tests is "
        f"{floor.release.version}. `floor` stands for that."
    ]
