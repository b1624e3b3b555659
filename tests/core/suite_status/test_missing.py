"""Telling a missing test requirement from a real failure."""

import pytest

from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Failure
from jaxwatch_core.suite_status.missing import lacked_by

IN_A_TEST = Frame(path="tests/test_a.py", line=1, function="<module>")
IN_THE_PACKAGE = Frame(path="app/__init__.py", line=1, function="<module>")
IN_A_SUBMODULE = Frame(path="app/plots.py", line=1, function="<module>")
IN_JAX = Frame(path="jax/sparse.py", line=1, function="<module>", package="jax")


@pytest.mark.parametrize(
    ("module", "importer", "expected"),
    [
        ("absl", IN_A_TEST, "absl-py"),
        ("matplotlib", IN_A_SUBMODULE, "matplotlib"),
        ("matplotlib", IN_THE_PACKAGE, None),
        ("undeclared", IN_A_SUBMODULE, None),
        ("scipy", IN_JAX, None),
        ("jax.experimental.maps", IN_A_TEST, None),
        ("distutils", IN_A_TEST, None),
        ("app", IN_A_TEST, None),
        ("helpers", IN_A_TEST, None),
    ],
)
def test_a_module_that_is_not_found(module, importer, expected):
    message = f"No module named '{module}'"
    failure = Failure(test="t", kind="ModuleNotFoundError", message=message, frames=(IN_A_TEST, importer))
    assert lacked_by(failure, lambda name: name == "app", optional=["matplotlib"]) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pytest: error: unrecognized arguments: --other --cov=app", "pytest-cov"),
        ("pytest: error: unrecognized arguments: --mistyped", None),
        ("Missing required plugins: pytest_env>=1", "pytest-env"),
    ],
)
def test_a_plugin_that_is_not_installed(message, expected):
    assert lacked_by(Failure(test="t", kind="PytestError", message=message), lambda _: False, None) == expected
