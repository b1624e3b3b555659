"""A few of the seeded faults of benchmarks/faults.py."""

import pytest

from support.faults.deployment import World
from support.faults.seeded_run import ordeal

pytestmark = pytest.mark.slow


def test_a_run_and_its_search_tell_the_truth_through_faults(jaxwatch):
    with World(jaxwatch, f"sqlite:///{jaxwatch.folder}/service/jaxwatch.db", seed=0) as world:
        assert len(set(ordeal(world, faults=5, kinds=("killed", "flaky", "absent")))) > 1
