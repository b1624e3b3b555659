"""A cell gets the environment that the user's own install would make, and behaves as under plain pytest."""

import json
import sys
from contextlib import closing

import pytest

from support.servers.index import LONG_AGO, Index, make_wheel, repacked
from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject, releases_blamed

PASSES = "def test_fine():\n    pass\n"
WARNS = "import warnings\ndef test_it(): warnings.warn('old', DeprecationWarning)\n"
READS_A_FLAG = """
    from absl import flags
    from absl.testing import absltest
    LOUD = flags.DEFINE_bool("loud", False, "")
    def test_it(): assert LOUD.value is False
    if __name__ == "__main__":
        absltest.main()
"""


def run_projects(jaxwatch, projects, *options, **variables):
    """Runs these projects, and returns each one's cell by name. A source defaults to the folder of that name."""
    projects = {name: {"source": name} | keys for name, keys in projects.items()}
    jaxwatch.write({"matrix.yaml": json.dumps({"projects": projects})})
    return jaxwatch.run("--no-bisect", *options, **variables).cells_by("project")


@pytest.mark.slow
def test_absl_flags_count_as_parsed_only_with_the_key_that_init_writes(jaxwatch, index):
    index.put("absl-py", *repacked("absl-py"), LONG_AGO)
    jaxwatch.write({"test_flag.py": READS_A_FLAG, "requirements.txt": "absl-py"})
    jaxwatch.matrix("source: .\nrequirements: absl-py")
    assert "UnparsedFlagAccessError" in jaxwatch.run("--no-bisect").json["cells"][0]["reason"]
    assert jaxwatch("init", "--force").code == 0
    assert jaxwatch.run("--no-bisect").json["cells"][0]["status"] == "passed"


def test_the_test_process_is_left_alone_and_failures_keep_their_exception(jaxwatch):
    tests = """
        import gc, types, unittest, _pytest.unraisableexception as unraisable
        def test_untouched():
            assert isinstance(gc.collect, types.BuiltinFunctionType) and gc.get_freeze_count() == 0
            assert unraisable.gc_collect_harder.__module__.startswith("_pytest")
        def test_fixture(subtests):
            with subtests.test(n=1):
                {}["fixture"]
        class Case(unittest.TestCase):
            def test_method(self):
                with self.subTest(n=1):
                    int("method")
    """
    jaxwatch.write({"app/test_it.py": tests})
    jaxwatch.matrix("")
    failures = jaxwatch.run("--no-bisect").json["cells"][0]["failures"]
    found = {failure["test"]: (failure["kind"], failure["frames"][-1]["line"]) for failure in failures}
    assert found == {"test_it.py::test_fixture": ("KeyError", 8), "test_it.py::Case::test_method": ("ValueError", 12)}


@pytest.mark.slow
def test_no_attempt_finds_what_another_left_unless_the_folder_persists(jaxwatch):
    test = """
        import os, pathlib, tempfile, pytest
        @pytest.mark.parametrize("name", ["home", "cache", "temporary", "models"])
        def test_is_new(name):
            home = pathlib.Path.home()
            cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME", home / ".cache"))
            folder = dict(home=home, cache=cache, temporary=pathlib.Path(tempfile.gettempdir()), models=home / "a/models")[name]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "left").touch(exist_ok=False)
    """
    jaxwatch.write({"app/test_it.py": test, "home/keep": "", "tmp/keep": ""})
    jaxwatch.matrix("persist: ~/a/models\nsuites: {first: {}, second: {}}")
    folders = {"XDG_CACHE_HOME": str(jaxwatch.folder / "home"), "TMPDIR": str(jaxwatch.folder / "tmp")}
    cells = jaxwatch.run("--no-bisect", "--jobs", 1, **folders).cells_by("suite")
    assert cells["first"]["status"] == "passed", cells["first"]["reason"]
    assert [failure["test"] for failure in cells["second"]["failures"]] == ["test_it.py::test_is_new[models]"]


def test_ids_and_messages_are_the_same_in_every_attempt(jaxwatch):
    test = """
        import pathlib, sys, pytest
        HERE = pathlib.Path(__file__).parent
        @pytest.mark.parametrize("file", map(str, HERE.glob("data/*")))
        def test_file(file): assert file == "other"
        def test_root(): raise KeyError(HERE.as_uri(), sys.prefix, pathlib.Path.home())
        def test_shortened(): assert str(HERE.parents[1]) == "x" * 40
    """
    jaxwatch.write({"app/test_it.py": test, "app/data/a.json": ""})
    jaxwatch.matrix("suites: {first: {}, second: {}}")
    first, second = (
        [(failure["test"], failure["message"].splitlines()[0], failure["cause"]) for failure in cell["failures"]]
        for cell in jaxwatch.run("--no-bisect").json["cells"]
    )
    assert first == second
    assert first[0][0] == "test_it.py::test_file[data/a.json]"


@pytest.mark.slow
def test_shards_run_every_case_or_the_cell_is_not_green(jaxwatch):
    seen = jaxwatch.folder / "seen"
    from_a_set = f"""
        import pytest
        @pytest.mark.parametrize("case", {{(letter,) for letter in "abcdefghij"}})
        def test_it(case):
            with open({str(seen)!r}, "a") as seen: seen.write(case[0])
    """
    by_process = "import os, pytest\n@pytest.mark.parametrize('case', [(os.getpid(),), (0,)])\ndef test_it(case): pass"
    jaxwatch.write({"set/test_it.py": from_a_set, "process/test_it.py": by_process})
    cells = run_projects(jaxwatch, {"set": {"shards": 2}, "process": {"shards": 2}})
    assert cells["set"]["status"] == "passed"
    assert "".join(sorted(seen.read_text())) == "abcdefghij"
    assert cells["process"]["status"] == "error"
    assert "collected different cases from test_it.py" in cells["process"]["reason"]


@pytest.mark.slow
def test_what_pytest_uses_from_above_a_project_comes_along(jaxwatch):
    jaxwatch.write(
        {
            "ini/pytest.ini": "[pytest]\nfilterwarnings = error",
            "ini/libs/app/test_it.py": WARNS,
            "ini/libs/other/test_other.py": PASSES,
            "own/tox.ini": "[pytest]\nfilterwarnings = error",
            "own/app/setup.cfg": "[tool:pytest]",
            "own/app/test_it.py": WARNS,
        }
    )
    GitRepository(jaxwatch.folder / "code").commit(
        "Start",
        {
            "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']",
            "conftest.py": "import pytest, helpers\n@pytest.fixture\ndef value(): return helpers.VALUE",
            "helpers.py": "VALUE = 1",
            "app/test_it.py": "def test_it(value): assert value == 1",
        },
    )
    projects = {"ini": {"source": "ini/libs/app"}, "own": {"source": "own/app"}, "code": {"source": "code/app"}}

    def statuses():
        return {name: (cell["status"], cell["reused"]) for name, cell in run_projects(jaxwatch, projects).items()}

    assert statuses() == {"ini": ("failed", False), "own": ("passed", False), "code": ("passed", False)}
    jaxwatch.write({"ini/pytest.ini": "[pytest]\nfilterwarnings = default", "code/helpers.py": "VALUE = 2"})
    assert statuses() == {"ini": ("passed", False), "own": ("passed", True), "code": ("failed", False)}


@pytest.mark.slow
def test_a_requirements_file_brings_its_folders_indexes_and_passwords(jaxwatch, index):
    index.add("lib", "9.0", BAD)  # a stranger's
    index.add("early", "1.0")
    index.add("early", "2.0rc1")
    wheel_name, wheel = make_wheel("lib", "1.0", {"lib.py": f"__version__ = '1'\n{GOOD}"})
    with closing(Index(password="s3cr3t-pass")) as private:
        private.put("lib", wheel_name, wheel, LONG_AGO)
        signed = private.url.replace("//", "//user:s3cr3t-pass@")
        files = {
            "editable": "-e lib_folder",
            "beside": "-r ../common.txt",
            "index": f"--index-url {signed}\nlib",
            "extra": f"--extra-index-url {private.url.replace('//', '//user:${PASSWORD}@')}\nlib",
            "url": f"lib @ {signed.replace('/simple', '/files/')}{wheel_name}",
            "vendored": "--no-index\n-f wheels\nlib",
            "pre": f"--pre\n-f http://127.0.0.1:{jaxwatch.free_port()}/gone\nearly\n./wheels/{wheel_name}",
        }
        lib = {"pyproject.toml": pyproject("lib"), "lib.py": f"__version__ = '1'\n{GOOD}"}
        jaxwatch.write({"common.txt": "../shared_lib"})
        for folder in ("editable/lib_folder", "shared_lib"):
            jaxwatch.write({f"{folder}/{name}": text for name, text in lib.items()})
        for name, text in files.items():
            jaxwatch.write({f"{name}/r.txt": text, f"{name}/test_it.py": USES_LIB, f"{name}/wheels/keep": ""})
            (jaxwatch.folder / name / "wheels" / wheel_name).write_bytes(wheel)
        projects = {name: {"requirements": "-r r.txt", "secrets": "PASSWORD"} for name in files}
        cells = run_projects(jaxwatch, projects, PASSWORD="s3cr3t-pass")
        assert {name: cell["reason"] for name, cell in cells.items() if cell["status"] != "passed"} == {}
        assert cells["pre"]["packages"]["early"] == "2.0rc1"
        assert "does not answer" in cells["pre"]["notes"][0]
        again = [jaxwatch("repro", cells[name]["jobs"][0], PASSWORD="s3cr3t-pass") for name in ("index", "url")]
    assert [done.code for done in again] == [0, 0]
    shown = [jaxwatch("repro", cells[name]["jobs"][0], "--print").out for name in ("extra", "url")]
    assert "s3cr3t" not in json.dumps([cells, shown, [done.out for done in again]])


@pytest.mark.slow
def test_jaxlib_follows_jax_only_where_the_users_own_would(jaxwatch, index):
    for minor, uploaded in enumerate(["2020-01-01", "2021-01-01", "2022-01-01"]):
        requires = [f"jaxlib==0.4.{minor}; extra == 'cpu'"]
        index.add("jax", f"0.4.{minor}", uploaded=uploaded, requires=requires, extras=["cpu"])
        index.add("jaxlib", f"0.4.{minor}", uploaded=uploaded)
    index.add("chex", "1.0", requires=["jax", "jaxlib"])
    index.add("flax", "1.0", requires=["jax>=0.4.1", "jaxlib"])
    suites = {
        "named": {"requirements": ["jax==0.4.0", "jaxlib"]},
        "named by another": {"requirements": ["jax==0.4.0", "chex"]},
        "named at a date": {"requirements": ["jax==0.4.0", "jaxlib"], "matrix": {"as_of": "2021-06-01"}},
        "bounded": {"requirements": ["jax", "jaxlib==0.4.0"]},
        "not named": {"requirements": ["jax==0.4.0"]},
        "chosen": {"requirements": ["jax", "jaxlib"], "matrix": {"packages": {"jax": "0.4.0"}, "as_of": "today"}},
        "both chosen": {"matrix": {"packages": {"jax": "0.4.1", "jaxlib": "0.4.0"}}},
        "forced past its date": {"requirements": "flax", "matrix": {"as_of": "2020-06-01"}},
    }
    jaxwatch.write({"app/notes.txt": ""})
    suites = {name: keys | {"run": "true", "report": "exit-code"} for name, keys in suites.items()}
    jaxwatch.matrix(f"suites: {json.dumps(suites)}")
    cells = jaxwatch.run("--no-bisect").cells_by("suite")
    assert {name: (cell["packages"]["jax"], cell["packages"]["jaxlib"]) for name, cell in cells.items()} == {
        "named": ("0.4.0", "0.4.2"),
        "named by another": ("0.4.0", "0.4.2"),
        "named at a date": ("0.4.0", "0.4.1"),
        "bounded": ("0.4.2", "0.4.0"),
        "not named": ("0.4.0", "0.4.0"),
        "chosen": ("0.4.0", "0.4.0"),
        "both chosen": ("0.4.1", "0.4.0"),
        "forced past its date": ("0.4.1", "0.4.1"),
    }


def test_a_date_is_never_from_before_the_python(jaxwatch, index):
    index.add("numpy", "1.0", uploaded="2022-08-01", tag=f"cp3{sys.version_info.minor}-none-any")
    index.add_series("lib", [GOOD, GOOD])
    index.add("plugin", "1.0", "raise SystemError('not on this Python')", uploaded="2019-01-01")
    index.add("plugin", "2.0", uploaded="2022-10-01")
    index.add("plugin", "3.0", uploaded="2023-06-01")
    jaxwatch.write({"app/test_it.py": f"import plugin\n{USES_LIB}"})
    jaxwatch.matrix("requirements: plugin\nmatrix: {packages: {lib: '1.0'}}")
    (cell,) = jaxwatch.run().json["cells"]
    assert cell["status"] == "passed"
    assert cell["packages"]["plugin"] == "2.0"
    assert "as of 2022-10-30: those of 2020-02-01 are too old for Python" in cell["notes"][0]


def test_two_dates_from_before_the_python_are_refused_as_ends(jaxwatch, index):
    index.add("numpy", "1.0", uploaded="2022-08-01", tag=f"cp3{sys.version_info.minor}-none-any")
    index.add_series("lib", [GOOD, BAD])
    jaxwatch.write({"app/test_it.py": USES_LIB})
    search = jaxwatch.bisect("--good", "2020-01-15", "--bad", "2021-01-01", "--with", "lib").json
    assert search["executions"] == 0
    assert "Give an older --python" in search["notes"][0]


@pytest.mark.slow
def test_an_option_that_the_tests_set_is_no_default(jaxwatch, index):
    config = "import types\nconfig = types.SimpleNamespace(values={'lib_precise': False})\n"
    index.add_series("lib", [f"{config}def old(): pass", config])
    test = "import lib\nlib.old()\nlib.config.values['lib_precise'] = True\ndef test_it(): pass"
    jaxwatch.write({"app/test_it.py": test})
    found = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1").json
    assert releases_blamed(found) == [("lib", "1.0", "1.1")]
    assert [probe["label"] for probe in found["probes"] if "LIB_PRECISE" in probe["label"]] == []


@pytest.mark.slow
def test_a_search_lists_releases_on_the_index_of_a_requirements_file(jaxwatch):
    with closing(Index()) as extra_index:
        extra_index.add_series("lib", [GOOD, GOOD, BAD, BAD])
        jaxwatch.write({"app/test_it.py": USES_LIB, "app/r.txt": f"--extra-index-url {extra_index.url}\nlib"})
        found = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.3", "--with", "-r r.txt").json
    assert releases_blamed(found) == [("lib", "1.1", "1.2")]


@pytest.mark.slow
def test_hashes_are_checked_and_a_dead_page_excuses_only_a_missing_package(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD])
    right, dead = index.listings["lib"][0]["hashes"]["sha256"], f"-f http://127.0.0.1:{jaxwatch.free_port()}/gone"
    files = {
        "right": f"lib==1.0 --hash=sha256:{right}",
        "wrong": f"lib==1.1 --hash=sha256:{right}",
        "beaten": f"lib==1.0 --hash=sha256:{right}",
        "missing": f"{dead}\nprivate",
        "conflict": f"{dead}\nlib==1.0\nlib==1.1",
    }
    for name, text in files.items():
        jaxwatch.write({f"{name}/r.txt": text, f"{name}/test_it.py": USES_LIB})
    projects = {name: {"requirements": "-r r.txt"} for name in files}
    projects["beaten"]["matrix"] = {"packages": {"lib": "1.1"}}
    assert {name: cell["status"] for name, cell in run_projects(jaxwatch, projects).items()} == {
        "right": "passed",
        "wrong": "uninstallable",
        "beaten": "passed",
        "missing": "error",
        "conflict": "uninstallable",
    }


@pytest.mark.slow
def test_the_sources_workspace_and_constraints_of_uv_count(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    index.add("middle", "9.0")

    def lib_in(folder):
        return {f"{folder}/pyproject.toml": pyproject("lib"), f"{folder}/lib.py": f"__version__ = '1'\n{GOOD}"}

    def app_in(folder, requires, settings):
        project = pyproject(requires=[requires], more=settings)
        return {f"{folder}/pyproject.toml": project, f"{folder}/app.py": "", f"{folder}/test_it.py": USES_LIB}

    workspace = "[tool.uv.workspace]\nmembers = ['packages/*']\n[tool.uv.sources]\nmiddle = {workspace = true}"
    middle = {"pyproject.toml": pyproject("middle", ["lib"]), "middle.py": ""}
    jaxwatch.write(lib_in("sibling") | app_in("path", "lib", "[tool.uv.sources]\nlib = {path = '../sibling'}"))
    jaxwatch.write(app_in("constrained", "lib", "[tool.uv]\nconstraint-dependencies = ['lib<1.1']"))
    jaxwatch.write(
        {"top/pyproject.toml": workspace} | lib_in("top/packages/lib") | app_in("top/packages/app", "middle", "")
    )
    jaxwatch.write({f"top/packages/middle/{name}": text for name, text in middle.items()})
    projects = {"path": {}, "constrained": {}, "member": {"source": "top/packages/app"}}
    projects["chosen"] = {"source": "path", "matrix": {"packages": {"lib": "1.1"}}}
    cells = run_projects(jaxwatch, projects)
    assert {name: cell["packages"].get("lib", cell["reason"]) for name, cell in cells.items()} == {
        "path": "1",
        "constrained": "1.0",
        "member": "1",
        "chosen": "1.1",
    }


def test_a_pinned_sdist_is_built_though_the_release_of_the_date_has_wheels(jaxwatch, index):
    index.add_sdist("lib", "1", {"pyproject.toml": pyproject("lib"), "lib.py": f"__version__ = '1'\n{GOOD}"})
    index.add("lib", "2", uploaded="2020-01-01", tag=f"cp3{sys.version_info.minor}-none-any")
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.matrix("requirements: lib==1\nmatrix: {as_of: 2021-01-01}")
    (cell,) = jaxwatch.run("--no-bisect").json["cells"]
    assert cell["status"] == "passed", cell["reason"]
