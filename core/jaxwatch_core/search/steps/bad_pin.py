"""Looks for the failure when the bad end is a pin, and nothing fails there.

A pin gets the packages of the last day on which it was the newest release. Suppose that jax 0.7.0 broke numpyro, and
numpyro had a fix out two weeks later. The pin then passes, though it failed for everybody who upgraded at once, and
still fails for those who upgrade jax alone. So those two environments run too.
"""

from collections.abc import Iterator

from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import find_release
from jaxwatch_core.model.text import some_of
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.spec import FindCulprit
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps import ends


def with_failing_pin(state: SearchState, spec: FindCulprit) -> ends.OtherEnds | None:
    """Runs the pins of a bad end that passes with other packages, until they fail. May suspend."""
    script = spec.recipe.script
    if not spec.bad.undated_pins or spec.bad.lock or (script and script.same_output):
        return None
    good = ends.resolve_both_ends(state, spec.good).good if spec.good else None
    if good and ends.always_fails(state, good):
        return None
    passing = ends.resolve_end(state, spec.bad, "bad")
    pins = ends.pins_or_date(spec.bad, passing.lock)
    for packages, wanted in _other_requests(state, good):
        candidate = state.on_python(passing.python).resolve(spec.bad.revision, wanted)
        if candidate is None:
            continue
        state.progress.start_stage(f"trying {pins} with {packages}")
        state.progress.label(candidate, f"bad end ({pins}, with {packages})")
        if ends.has_failures(state, candidate):
            changes = some_of([str(change) for change in difference(candidate.lock.labels, passing.lock.labels)])
            note = (
                f"{pins} fails with {packages}. It passes with those of {passing.lock.date:%Y-%m-%d}, "
                f"which differ in {changes}."
            )
            bad = spec.bad.but(wanted=wanted, python=passing.python, undated_pins=())
            return ends.OtherEnds(spec.but(bad=bad), note)
    return None


def _other_requests(state: SearchState, good: Candidate | None) -> Iterator[tuple[str, ResolveRequest]]:
    """Yields the bad end's request with other packages, each after the words for those packages. May suspend."""
    bad = state.spec.bad
    versions = {name: bad.wanted.choices[name] for name in bad.undated_pins if is_exact(bad.wanted.choices[name])}
    releases = [find_release(state.releases(name), version) for name, version in versions.items()]
    if uploads := [release.uploaded for release in releases if release and release.uploaded]:
        yield "the packages of its first day", bad.wanted.but(as_of=max(uploads))
    if good:
        yield "the good end's packages", candidate_locks.with_pins_changed(state, good.lock, bad)
