"""Chooses the Python for an environment file that names none, from the releases that it lists."""

from collections.abc import Collection, Sequence

from jaxwatch_core.model.environment_file import EnvironmentFile
from jaxwatch_core.model.releases import find_release, parse_version
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.pythons import nearest_pythons

# Each release of these has wheels for only a few Pythons, and would take very long to build on any other.
TELLING_PACKAGES = ("jax", "jaxlib", "numpy", "scipy")


def pythons_to_try(state: SearchState, end: End, ends: Sequence[End], telling: Collection[str]) -> list[str]:
    """Returns the Pythons on which to resolve one of the ends, the best first. May suspend.

    The best is one on which every end's `telling` packages have wheels, and then the nearest to another end's Python
    or to the recipe's.
    """
    if end.python:
        return [end.python]
    named = [other.python for other in ends if other.python]
    usual = named[0] if named else state.spec.recipe.python
    if not (named or state.spec.recipe.any_python):
        return [usual]
    files = [other.file for other in ends if other.file and not other.python]
    map_in_parallel(state.releases, sorted({name for file in files for name in file.names.intersection(telling)}))
    pythons = [usual, *nearest_pythons(usual)]
    fitting = [python for python in pythons if not end.file or _has_wheels(state, end.file, telling, python)]
    fitting.sort(key=lambda python: not all(_has_wheels(state, file, telling, python) for file in files))
    return fitting or [usual]


def _has_wheels(state: SearchState, file: EnvironmentFile, names: Collection[str], python: str) -> bool:
    """Whether the file's release of each of these packages suits a Python: it has a wheel for it, or for none."""

    def fits(name: str, version: str) -> bool:
        release = find_release(state.releases(name), parse_version(version).public)
        if release is None:
            return True
        return not release.obstacle(python) and not release.lacks_its_wheel_for(python)

    fit_by_name: dict[str, bool] = {}
    for line in file.packages:
        if line.name in names and line.version:
            fit_by_name[line.name] = fit_by_name.get(line.name, False) or fits(line.name, line.version)
    return all(fit_by_name.values())
