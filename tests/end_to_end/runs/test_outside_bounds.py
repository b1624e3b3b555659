"""What a real worker says of the project's own bounds, and what `jaxwatch run` makes of it."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, pyproject


def results(done):
    return {choice: (cell["status"], cell["outside_bounds"]) for choice, cell in done.cells_by("lib").items()}


@pytest.mark.slow
def test_cells_outside_the_bounds_fail_no_run_even_with_no_lock(jaxwatch, index):
    index.add("lib", "0.9", GOOD, requires=["gone"])
    index.add_series("lib", [GOOD, BAD])
    metadata = pyproject(requires=["lib>=1.0,<1.1"])
    jaxwatch.write({"app/pyproject.toml": metadata, "app/app.py": "", "app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [0.9, latest]}}")
    done = jaxwatch.run()
    assert results(done) == {
        "0.9": ("uninstallable", ["lib>=1.0"]),
        "latest": ("failed", ["lib<1.1"]),
        "declared": ("passed", []),
    }
    assert (done.code, done.json["culprits"], done.json["findings"]) == (0, [], [])
    said = jaxwatch("history", "--run", 1).out
    assert "✗ failed 1/2 outside lib<1.1" in said
    assert "↷ 2 outside bounds  ✓ 1 passed" in said
    assert jaxwatch.run("--pin", "lib==1.1", "--no-bisect").code == 1


@pytest.mark.slow
def test_a_bound_of_the_tests_alone_excuses_nothing(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    metadata = pyproject(requires=["lib"], more='[project.optional-dependencies]\ntest = ["lib<1.1"]\n')
    jaxwatch.write({"app/pyproject.toml": metadata, "app/app.py": "", "app/test_lib.py": USES_LIB})
    jaxwatch.matrix("extras: [test]\nrequirements: lib==1.0\nmatrix: {packages: {lib: latest}}")
    done = jaxwatch.run("--no-bisect")
    assert (done.code, results(done)) == (1, {"latest": ("failed", [])})
