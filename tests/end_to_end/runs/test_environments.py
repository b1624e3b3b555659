"""What each package choice resolves to, and which versions of its dependencies come with it."""

import json
import platform
import sys

import pytest

from support.servers.index import Index
from support.workspace import GOOD, GitRepository, pyproject

NEXT_PYTHON = f">=3.{sys.version_info.minor + 1}"
IMPORT_CHECK = {"run": "python -c 'import app'", "report": "exit-code"}
MATRICES = {
    "declared": {},
    "old": {"packages": {"jax": "0.4.1"}},
    "old today": {"packages": {"jax": "0.4.1"}, "as_of": "today"},
    "as of": {"as_of": "2021-06-01"},
    "forced": {"packages": {"jax": "0.4.1", "flax": "2.0"}},
    "forced far": {"packages": {"jax": "0.4.0", "flax": "2.0"}},
    "yanked": {"packages": {"jax": "0.4.2"}},
    "past the cap": {"packages": {"jax": "0.6.0"}},
    "floor": {"packages": {"jax": "floor"}},
    "latest": {"packages": {"jax": "latest"}},
    "latest beside a pin": {"packages": {"jax": "latest", "flax": "1.0"}},
    "latest under a cap": {"packages": {"jax": "latest"}},
    "conflict": {"packages": {"jax": "0.6.0", "flax": "1.0"}},
    "missing": {"packages": {"jax": "9.9"}},
    "nightly": {"packages": {"jax": "nightly"}},
    "no nightly": {"packages": {"flax": "nightly"}},
    "git": {"packages": {"lib": "git:main"}},
}


def add_jax(index, version, uploaded, jaxlib_uploaded=None, **options):
    index.add(
        "jax",
        version,
        uploaded=uploaded,
        requires=["numpy", f"jaxlib=={version}; extra == 'cpu'"],
        extras=["cpu"],
        **options,
    )
    index.add("jaxlib", version, uploaded=jaxlib_uploaded or uploaded)


@pytest.fixture(scope="module")
def cells(new_workspace):
    with new_workspace() as jaxwatch:
        index, nightlies = jaxwatch.index, Index()
        add_jax(index, "0.4.0", "2020-01-01")
        add_jax(index, "0.4.1", "2021-01-01", jaxlib_uploaded="2025-12-01")  # uploaded again, years later
        add_jax(index, "0.4.2", "2021-03-01", yanked=True)
        add_jax(index, "0.5.0", "2022-01-01")
        add_jax(index, "0.6.0", "2023-01-01")
        add_jax(index, "0.7.0", "2024-01-01", python=NEXT_PYTHON)
        add_jax(nightlies, "0.8.0.dev20260101", "2026-01-01")
        nightlies.add("numpy", "99")
        for version, uploaded in [("1.0", "2019"), ("1.5", "2021"), ("2.0", "2022"), ("2.1", "2023"), ("3.0", "2025")]:
            index.add("numpy", version, uploaded=f"{uploaded}-07-01")
        index.add("flax", "1.0", uploaded="2021-01-01", requires=["jax<0.6"])
        index.add("flax", "2.0", uploaded="2022-08-01", requires=["jax", "numpy>=2"])
        index.add("lib", "1.0", GOOD)
        upstream = GitRepository(jaxwatch.folder / "lib")
        upstream.commit("Start", {"pyproject.toml": pyproject("lib").replace('"1"', '"1.1.dev0"'), "lib.py": GOOD})
        jaxwatch.write(
            {"app/pyproject.toml": pyproject(requires=["jax>=0.4.1,<0.6"]), "app/app.py": "import jax, jaxlib"}
        )
        suites = {name: IMPORT_CHECK | {"matrix": matrix} for name, matrix in MATRICES.items()}
        suites["latest under a cap"]["requirements"] = ["flax<2"]
        jaxwatch.matrix(f"suites: {json.dumps(suites)}", top=f"nightly_index: {nightlies.url}\nupstreams: {{lib: lib}}")
        done = jaxwatch.run("--no-bisect")
        nightlies.close()
        assert done.code == 3
        return {cell["suite"]: cell for cell in done.json["cells"] if not cell["is_stand_in"]}


@pytest.mark.parametrize(
    ("suite", "jax", "numpy"),
    [
        ("declared", "0.5.0", "3.0"),
        ("old", "0.4.1", "1.5"),
        ("old today", "0.4.1", "3.0"),
        ("as of", "0.4.1", "1.0"),
        ("forced", "0.4.1", "2.0"),
        ("forced far", "0.4.0", "2.0"),
        ("yanked", "0.4.2", "1.5"),
        ("past the cap", "0.6.0", "2.1"),
        ("floor", "0.4.1", "1.5"),
        ("latest", "0.6.0", "3.0"),
        ("latest beside a pin", "0.5.0", "2.0"),
        ("nightly", "0.8.0.dev20260101", "3.0"),
    ],
)
def test_versions(cells, suite, jax, numpy):
    cell = cells[suite]
    assert cell["status"] == "passed", cell["reason"]
    assert [cell["packages"][name] for name in ("jax", "jaxlib", "numpy", "app")] == [jax, jax, numpy, "1"]


@pytest.mark.parametrize(
    ("suite", "bounds"),
    [("floor", []), ("forced far", ["jax>=0.4.1"]), ("latest", ["jax<0.6"]), ("nightly", ["jax<0.6"])],
)
def test_a_cell_says_which_of_the_projects_bounds_it_is_outside(cells, suite, bounds):
    assert cells[suite]["outside_bounds"] == bounds


@pytest.mark.parametrize(
    ("suite", "note"),
    [
        ("past the cap", "jax 0.6.0 is outside the project's own bound"),
        ("forced", "numpy 2.0 (2022-07-01) is newer than 2022-01-01"),
        ("old", "jaxlib 0.4.1 (2025-12-01) is newer than"),
    ],
)
def test_notes(cells, suite, note):
    assert any(note in written for written in cells[suite]["notes"]), cells[suite]["notes"]


@pytest.mark.parametrize(
    ("suite", "version", "cause", "by"),
    [
        ("latest", "0.6.0", "python", platform.python_version()),
        ("latest beside a pin", "0.5.0", "package", "flax==1.0"),
        ("latest under a cap", "0.5.0", "project", "flax<2"),
    ],
)
def test_a_latest_that_is_held_back_says_by_what(cells, suite, version, cause, by):
    (held,) = cells[suite]["held_back"]
    assert (held["version"], held["newest"], held["cause"], held["by"]) == (version, "0.7.0", cause, by)
    assert f"jax is held back at {version}: 0.7.0 {held['reason']}" in cells[suite]["notes"]


@pytest.mark.parametrize(
    ("suite", "reason"),
    [("conflict", "depends on jax<0.6"), ("missing", "no version of jax"), ("no nightly", "development build of flax")],
)
def test_uninstallable(cells, suite, reason):
    assert cells[suite]["status"] == "uninstallable"
    assert reason in cells[suite]["reason"]


def test_a_git_ref_is_built(cells):
    assert cells["git"]["packages"]["lib"] == "1.1.dev0"
