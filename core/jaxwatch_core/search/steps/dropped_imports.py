"""Looks for the failure when worked-out test requirements make the bad end pass.

Suppose that the tests import chex, which optax brought in until 0.2.7. jaxwatch adds chex since the tests import it,
and so both ends pass. Whoever installs the project and runs its tests has no chex at the bad end, so that runs too.
"""

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.text import some_of
from jaxwatch_core.resolve.needs.choose import names_in
from jaxwatch_core.search.spec import End, FindCulprit
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps import ends


def without_dropped_imports(state: SearchState, spec: FindCulprit) -> ends.OtherEnds | None:
    """Returns the search without the additions that hide a failure at its bad end. May suspend."""
    if spec.good is None or spec.good.lock or spec.bad.lock:
        return None
    good, passing = ends.resolve_both_ends(state, spec.good).candidates
    names = _no_longer_brought(good.lock, passing.lock)
    if not names or ends.always_fails(state, good):
        return None
    bad = _not_working_out(spec.bad, names)
    candidate = state.on_python(passing.python).resolve(bad.revision, bad.wanted)
    if candidate is None or candidate.key == passing.key:
        return None
    state.progress.start_stage(f"trying the bad end without {some_of(names)}")
    state.progress.label(candidate, f"bad end ({ends.pins_or_date(bad, candidate.lock)}, without {some_of(names)})")
    if not ends.has_failures(state, candidate):
        return None
    note = f"The bad end passes once it has {some_of(names)}, which the project has in no list for its tests."
    return ends.OtherEnds(spec.but(good=_not_working_out(spec.good, names), bad=bad.but(undated_pins=())), note)


def _no_longer_brought(good: Lock, bad: Lock) -> list[str]:
    """Returns the bad lock's worked-out packages that nothing requires there, and that something does in `good`."""

    def is_required(name: str, lock: Lock) -> bool:
        return name in lock.by_name and bool(lock.by_name[name].required_by)

    added = names_in(bad.worked_out.requirements) if bad.worked_out else []
    return sorted(name for name in added if is_required(name, good) and not is_required(name, bad))


def _not_working_out(end: End, names: list[str]) -> End:
    adjustments = end.wanted.adjustments.but(not_worked_out=tuple(names))
    return end.but(wanted=end.wanted.but(adjustments=adjustments))
