"""The projects and matrix files under examples/."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.plan import Planner, Selection
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.releases import Release
from support.workspace import releases_blamed

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "file",
    sorted([*EXAMPLES.glob("published/*.yaml"), *EXAMPLES.glob("*/matrix.yaml")]),
    ids=lambda file: str(file.relative_to(EXAMPLES)),
)
def test_each_matrix_file_plans(file):
    config = parse_config(file.name, file.read_bytes(), FileContext(file.parent, file.parent, "http://index.invalid"))
    releases = [Release(version=f"0.{minor}.{patch}", has_sdist=True) for minor in range(12) for patch in range(4)]
    planner = Planner(config.server, lambda name: releases, "3.11", datetime.now(UTC))
    assert [len(planner.plan(project, Selection()).cells) for project in config.projects.values()] == [2]


@pytest.mark.real
@pytest.mark.slow
def test_an_extension_is_built_for_each_jax_and_its_bash_suite_is_searched(jaxwatch):
    # The user's own index and cache, as the other tests on real packages have.
    for name in ("UV_DEFAULT_INDEX", "UV_HTTP_RETRIES", "JAXWATCH_CACHE"):
        del jaxwatch.variables[name]
        if name in os.environ:
            jaxwatch.variables[name] = os.environ[name]
    done = jaxwatch.run(EXAMPLES / "fused-engine/matrix.yaml", JAXWATCH_HOME=str(jaxwatch.folder / "home"))
    old, new = done.json["cells"]
    assert done.code == 1
    assert old["status"] == "passed"
    assert new["status"] == "failed"
    # The later pytest passes this test without the kernel, which must not hide its failure.
    assert [failure["test"] for failure in new["failures"]] == ["tests/test_scale.py::test_scale"]
    assert new["tests"]["passed"] == 1
    assert any("pytest-timeout" in note for note in old["notes"])
    assert releases_blamed(done.json) == [("jax", "0.6.2", "0.7.0")]
