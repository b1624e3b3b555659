"""Which of a suite's bounds are the project's own, so that a cell can be outside them."""

import pytest

from jaxwatch_core.model.requirements import Metadata, ProjectRequirements


@pytest.mark.parametrize(
    ("requires", "version", "broken"),
    [
        (["jax>=0.4,<0.6"], "0.5.3", []),
        (["jax>=0.4,<0.6"], "0.6.0.dev20250401", ["jax<0.6"]),
        (["jax>=0.4,!=0.5.1", "jax<0.5"], "0.5.1", ["jax!=0.5.1,<0.5"]),
        (["jax<0.6; extra == 'gpu'"], "0.6.2", ["jax<0.6"]),
        (["jax<0.6; extra == 'tests'"], "0.6.2", []),
        (["jax", "jax<0.6; extra == 'gpu'"], "0.6.2", []),
        (["jax<0.6"], "", []),
    ],
)
def test_only_bounds_that_users_get_are_broken(requires, version, broken):
    requirements = ProjectRequirements({}, Metadata(name="app", requires=requires, extras=("gpu", "tests")))
    requirements.add_project(["gpu", "tests"])
    requirements.add_lines(["jax==0.4.30"])
    assert list(map(str, requirements.broken_by({"jax": version}))) == broken
