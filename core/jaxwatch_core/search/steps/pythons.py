"""Makes candidates on other versions of Python."""

from collections.abc import Iterator

from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import OLDEST_PYTHON, find_release, obstacle, parse_version
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.state import SearchState

_MOST_NEWER_PYTHONS = 4


def _minor(python: str) -> int:
    return parse_version(python).minor


def pythons_between(first: str, last: str) -> list[str]:
    """Returns the minor versions strictly between two, in order from `first` towards `last`."""
    step = 1 if _minor(first) < _minor(last) else -1
    return [f"3.{minor}" for minor in range(_minor(first) + step, _minor(last), step)]


def older_pythons(python: str) -> list[str]:
    """Returns the minor versions before this one on which jaxwatch can run tests, newest first."""
    return [f"3.{minor}" for minor in range(_minor(python) - 1, _minor(OLDEST_PYTHON) - 1, -1)]


def nearest_pythons(python: str) -> list[str]:
    """Returns the other minor versions that may exist and on which jaxwatch can run tests, nearest first."""
    newer = [f"3.{_minor(python) + step}" for step in range(1, _MOST_NEWER_PYTHONS + 1)]
    return sorted([*older_pythons(python), *newer], key=lambda other: abs(_minor(other) - _minor(python)))


def pythons_for_pins(state: SearchState, wanted: ResolveRequest) -> Iterator[str]:
    """Yields the Pythons that can install a request's pins, nearest first, if the recipe's cannot. May suspend."""
    pins = {name: choice for name, choice in (wanted.hold | wanted.choices).items() if is_exact(choice)}

    def can_install_the_pins(python: str) -> bool:
        releases = {name: find_release(state.releases(name), version) for name, version in pins.items()}
        return not any(
            release and obstacle(name, release, python, state.releases) for name, release in releases.items()
        )

    own = state.spec.recipe.python
    if can_install_the_pins(own):
        return
    yield from filter(can_install_the_pins, nearest_pythons(own))


def with_same_packages(state: SearchState, base: Candidate, python: str) -> Candidate | None:
    """Returns `base` on another Python, or None if one of its packages would have to move. May suspend.

    A package that only one of the two Pythons needs, such as `tomli`, may still come or go.
    """
    candidate = candidate_locks.with_revision(state.on_python(python), base.lock, base.revision)
    return candidate if candidate and not candidate_locks.moved(base.lock, candidate.lock) else None


def with_nearest_packages(state: SearchState, base: Candidate, python: str) -> Candidate | None:
    """Returns `base` on another Python, with those packages moved that have no wheel for it. May suspend."""
    state = state.on_python(python)
    wanted = candidate_locks.request_like(state, base.lock)
    listings = dict(zip(wanted.prefer, map_in_parallel(state.releases, list(wanted.prefer)), strict=True))
    kept = {
        name: version
        for name, version in wanted.prefer.items()
        if not ((release := find_release(listings[name], version)) and release.lacks_its_wheel_for(python))
    }
    wanted = wanted.but(prefer=kept)
    if candidate := state.resolve(base.revision, wanted):
        return candidate
    freed = {
        name: DECLARED for name, choice in wanted.choices.items() if is_exact(choice) and name not in state.spec.held
    }
    return state.resolve(base.revision, wanted.but(choices=wanted.choices | freed))
