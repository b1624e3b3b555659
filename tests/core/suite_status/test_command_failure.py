"""A command with no test report is summed up by the last exception in its output."""

import pytest

from jaxwatch_core.suite_status.judge import ProcessExit, command_failure


@pytest.mark.parametrize(
    ("raised", "headline"),
    [
        ("tools.errors.CompileError: no compiler", "CompileError: no compiler"),
        ("Exception: CMake is not installed", "Exception: CMake is not installed"),
    ],
)
def test_the_last_exception_is_the_cause(raised, headline):
    output = f"KeyError: 'handled'\nTraceback (most recent call last):\n{raised}\nWarning: cleaning up\n"
    assert command_failure("the build", ProcessExit(code=1, output=output)).headline == headline
