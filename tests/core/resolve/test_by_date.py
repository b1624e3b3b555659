"""The dated resolver, over a resolver that takes each preference, and otherwise the newest release."""

from datetime import UTC, datetime

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.releases import Release
from jaxwatch_core.resolve.by_date import DatedResolver, SolverQuery

RELEASES = [Release(version=str(n), uploaded=datetime(2020 + n, 1, 1, tzinfo=UTC), has_sdist=True) for n in (1, 2, 3)]
NEEDS = {("top", "3"): "new", ("top", "2"): "old"}


def resolve(likely):
    """Returns the versions that "top" resolves to, and how many rounds that took."""
    rounds = []

    def solve(query):
        rounds.append(query)
        top = query.preferences.get("top", "3")
        names = ("top", NEEDS["top", top])
        return {name: Locked(name=name, version=query.preferences.get(name, "3")) for name in names}

    dated = DatedResolver(solve, lambda _: RELEASES, lambda _: None, "3.11", datetime(2022, 6, 1, tzinfo=UTC), likely)
    return {name: locked.version for name, locked in dated.resolve(SolverQuery(["top"]), {}, {}).items()}, len(rounds)


def test_packages_that_are_dated_in_advance_save_rounds_and_change_no_lock():
    lock = {"top": "2", "old": "2"}
    assert resolve(likely=[]) == (lock, 3)
    assert resolve(likely=["top"]) == (lock, 2)
    assert resolve(likely=["new", "old", "other", "top"]) == (lock, 1)
