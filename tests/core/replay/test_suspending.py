"""The rules of replay."""

from datetime import UTC, datetime

import pytest

from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.releases import Release
from jaxwatch_core.protocol.results import ReleasesResult
from jaxwatch_core.protocol.tasks import ReleasesTask
from jaxwatch_core.replay.stored_results import CompletedTask, StoredResults
from jaxwatch_core.replay.suspend import PENDING, ResultsNeeded, map_in_parallel, peek


def listing(package):
    return ReleasesTask(indexes=Indexes(url=""), package=package, now=datetime(2027, 1, 1, tzinfo=UTC))


JAX_RELEASES = ReleasesResult(releases=[Release(version="0.6.0")])
RESULTS = StoredResults([CompletedTask(1, listing("jax"), JAX_RELEASES)])


def test_asking_returns_a_stored_result_and_suspends_for_a_missing_one():
    assert RESULTS.ask(listing("jax")) == JAX_RELEASES
    with pytest.raises(ResultsNeeded) as suspended:
        RESULTS.ask(listing("flax"))
    assert suspended.value.tasks == [listing("flax")]


def test_peeking_never_suspends():
    assert peek(RESULTS.ask, listing("jax")) == JAX_RELEASES
    assert peek(RESULTS.ask, listing("flax")) is PENDING


def test_parallel_steps_ask_for_all_their_missing_tasks_at_once():
    with pytest.raises(ResultsNeeded) as suspended:
        map_in_parallel(RESULTS.ask, [listing("flax"), listing("jax"), listing("optax")])
    assert suspended.value.tasks == [listing("flax"), listing("optax")]
