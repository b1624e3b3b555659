"""`init`, `plan` and `run`, as a new user meets them, where the newest jax has dropped the Python that runs jaxwatch."""

import sys

import pytest

from support.workspace import pyproject

OWN, NEXT = (f"3.{sys.version_info.minor + step}" for step in (0, 1))
PASSES = "def test_it(): pass"


@pytest.mark.slow
def test_plan_shows_what_the_run_uses_and_both_warn_of_a_latest_that_is_held_back(jaxwatch, index):
    index.add_series("jax", ["", "", ""])
    index.add("jax", "2.0", python=f">={NEXT}")
    index.add("flax", "1.0")
    project = pyproject(requires=["jax>=1.1"], more="[project.optional-dependencies]\ntests = ['flax']")
    jaxwatch.write({"pyproject.toml": project, "app.py": "", "qa/test_a.py": PASSES, "old/test_b.py": "broken("})
    jaxwatch.write({"Makefile": "test:\n\tpytest --cov app -n auto qa\n"})
    only_its_own_python = {"PATH": "", "PYENV_ROOT": "/nowhere", "HOME": str(jaxwatch.folder / ".home")}
    assert (
        f"This machine has no Python {NEXT}"
        in jaxwatch("init", **only_its_own_python, RUNNER_TOOL_CACHE="/nowhere").err
    )
    written = jaxwatch("plan", "--json", "--no-versions").json["cells"]
    (latest,) = [cell for cell in written if cell["packages"] == {"jax": "latest"}]
    assert latest["python"] == NEXT

    plan = jaxwatch("plan", "--json", "--python", OWN)
    run = jaxwatch.run("--python", OWN)
    assert run.code == 0
    for done in (plan, run):
        versions = {choice: cell["packages"]["jax"] for choice, cell in done.cells_by("jax").items()}
        assert versions == {"floor": "1.1", "latest": "1.2"}
        assert [(held["newest"], held["cause"]) for held in done.json["held_back"]] == [("2.0", "python")]

    again = jaxwatch("run", "--python", OWN, "--summary", "summary.md")
    warning = f"jax is held back at 1.2: 2.0 needs Python >={NEXT}"
    assert again.out.count("reused") == 2
    assert f"2 passed\nWarning: {warning}" in again.out
    assert warning in (jaxwatch.folder / "summary.md").read_text().split("###")[0]


def test_init_and_plan_work_while_the_index_is_down(jaxwatch):
    down = {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{jaxwatch.free_port()}/simple"}
    jaxwatch.write({"pyproject.toml": pyproject(requires=["jax>=1"]), "app.py": "", "test_a.py": PASSES})
    assert "The Pythons are a guess" in jaxwatch("init", **down).err
    cells = jaxwatch("plan", "--json", "--python", OWN, "--pin", "jax==last 2", **down).json["cells"]
    assert [cell["packages"] for cell in cells] == [{"jax": "last 2"}]
    assert "Cannot read the package index" in cells[0]["unresolved"]


def test_plan_counts_the_test_requirements_that_a_run_works_out(jaxwatch, index):
    index.add_series("jax", ["", "", ""])
    index.add("kit", "1.0", requires=["jax>=1.1"])
    project = pyproject(requires=["jax>=1.0"], more="[project.optional-dependencies]\ntests = ['kit']")
    jaxwatch.write({"app/pyproject.toml": project, "app/app.py": "", "app/test_a.py": f"import kit\n{PASSES}"})
    jaxwatch.matrix("matrix: {packages: {jax: floor}}")
    assert [cell["packages"] for cell in jaxwatch("plan", "--json").json["cells"]] == [{"jax": "1.1"}]
