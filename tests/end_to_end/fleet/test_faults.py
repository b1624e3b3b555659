"""A few of the seeded faults of benchmarks/faults.py."""

import pytest

from support.faults.deployment import Deployment
from support.faults.seeded_run import run_with_faults

pytestmark = pytest.mark.slow


def test_a_run_and_its_search_tell_the_truth_through_faults(jaxwatch):
    with Deployment(jaxwatch, f"sqlite:///{jaxwatch.folder}/service/jaxwatch.db", seed=0) as deployment:
        assert len(set(run_with_faults(deployment, faults=5, kinds=("killed", "flaky", "absent")))) > 1
