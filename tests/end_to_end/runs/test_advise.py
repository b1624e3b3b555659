"""`jaxwatch advise`, on made-up libraries."""

import subprocess

import httpx
import pytest

from jaxwatch_clients.default_index import default_index
from support.workspace import BAD, GOOD, USES_LIB, pyproject, releases_blamed

CONFIG = """
import os
class config:
    values = {"lib_strict": os.environ.get("LIB_STRICT", "%d") == "1", "lib_colour": "%s"}
def value(): return 2 if config.values["lib_strict"] else 1
"""
QUIET = "def old(): return 1\n"
WARNS = "import warnings\ndef old():\n    warnings.warn('lib.old is deprecated: use %s', DeprecationWarning, 2)\n    return 1\n"


def advised(jaxwatch, *arguments):
    done = jaxwatch("advise", "--json", *arguments)
    assert done.code == 0, done.err
    return done.json["projects"][0]


def of_kind(advice, kind):
    return [finding for finding in advice["findings"] if finding["kind"] == kind]


def package(requires, tests=USES_LIB):
    return {"app/pyproject.toml": pyproject(requires=requires), "app/app.py": "", "app/test_app.py": tests}


@pytest.mark.slow
def test_bounds_are_found_by_search_and_the_diff_applies(jaxwatch, index):
    index.add_series("lib", ["", "", GOOD, GOOD, GOOD, BAD, GOOD, GOOD, GOOD, GOOD, BAD, BAD, BAD])
    jaxwatch.write(package(["lib>=1.0,!=1.3"]))
    jaxwatch.matrix("matrix: {packages: {lib: [1.4, 1.5]}}")
    advice = advised(jaxwatch)
    assert advice["requirements"] == {"lib": ">=1.2,!=1.3,!=1.5,<1.10"}
    assert [finding["title"] for finding in advice["findings"] if finding["severity"] == "problem"] == [
        "The declared floor lib>=1.0 fails: the true floor is 1.2",
        "lib 1.10 fails, and no cap keeps it out: cap it at <1.10",
        "Exclude lib 1.5: the releases on both sides pass",
    ]
    assert all(finding["evidence"] for finding in advice["findings"])
    [bounds] = of_kind(advice, "bounds")
    passed = [evidence["shows"].split()[1] for evidence in bounds["evidence"]]
    assert sorted(passed + bounds["not_run"]) == ["1.2", "1.4", "1.6", "1.7", "1.8", "1.9"]

    diff = jaxwatch("advise", "--stored", "--diff").out
    subprocess.run(["patch", "-p1"], input=diff, text=True, cwd=jaxwatch.folder / "app", check=True)
    assert '["lib>=1.2,!=1.3,!=1.5,<1.10"]' in (jaxwatch.folder / "app/pyproject.toml").read_text()
    assert "the true floor is 1.2" in jaxwatch("advise", "--stored").out
    assert jaxwatch("advise", "--stored", "--check").code == 1

    _, url = jaxwatch.serve("--no-workers")
    assert httpx.get(f"{url}/api/v1/projects/app/advice").json() == advice
    assert "the true floor is 1.2" in httpx.get(f"{url}/projects/app").text
    assert "the true floor is 1.2" in httpx.get(f"{url}/runs/{advice['run']}").text


@pytest.mark.slow
def test_a_fault_of_a_dependency_sets_no_bound_and_a_needless_cap_goes(jaxwatch, index):
    index.add_series("lib", [GOOD] * 6, requires=["helper"])
    index.add("helper", "1", "fine = True")
    index.add("helper", "2", "fine = False", uploaded="2020-03-15")
    jaxwatch.write(package(["lib>=1.0,<1.2"], "import helper, lib\ndef test_it(): assert helper.fine"))
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.1]}}")
    advice = advised(jaxwatch)
    assert advice["requirements"] == {"lib": ">=1.0"}
    assert of_kind(advice, "needless_cap")[0]["title"] == "The cap lib<1.2 can go: 1.5 passes"


@pytest.mark.slow
def test_deprecations_are_dated_and_traced_even_if_the_project_filters_them(jaxwatch, index):
    index.add_series("lib", [QUIET, QUIET, QUIET, WARNS % "x", WARNS % "x", WARNS % "y", WARNS % "y", "", ""])
    own_use = {"selfish/inner.py": "import warnings\nwarnings.warn('selfish.inner is deprecated', FutureWarning)"}
    index.add("selfish", "1", "import selfish.inner", files=own_use)
    index.add("middle", "1", "import lib\ndef call():\n    return lib.old()")
    tests = "import lib, middle, selfish\ndef test_own():\n    lib.old()\ndef test_through():\n    middle.call()\n"
    jaxwatch.write({"app/test_app.py": tests, "app/pytest.ini": "[pytest]\nfilterwarnings = ignore"})
    jaxwatch.write({"app/pyproject.toml": "[dependency-groups]\ntests = ['selfish']"})
    jaxwatch.matrix("requirements: [middle]\ngroups: [tests]\nmatrix: {packages: {lib: 1.5}}")
    assert "lib.old is deprecated in lib 1.5 (test_app.py:3)" in jaxwatch("run").out
    [deprecation] = of_kind(advised(jaxwatch), "deprecation")
    assert deprecation["title"] == "lib.old is deprecated since lib 1.3, and was removed in lib 1.7"
    assert deprecation["since"] == "1.3"
    assert deprecation["removed_in"] == "1.7"
    assert deprecation["line"] == "test_app.py:3"
    assert deprecation["owner"] == "project"
    assert "At middle/__init__.py:4, in middle, a third package, called from test_app.py:5" in deprecation["details"]


@pytest.mark.slow
def test_a_changed_default_is_a_workaround_only_if_a_probe_confirms_it(jaxwatch, index):
    index.add_series("lib", [CONFIG % (0, "red"), CONFIG % (1, "blue"), CONFIG % (1, "blue") + "def value(): return 3"])
    jaxwatch.write({"app/test_app.py": USES_LIB})
    found = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1").json
    assert found["culprits"][0]["workaround"]["variables"] == {"LIB_STRICT": "0"}
    assert jaxwatch("repro", found["culprits"][0]["workaround"]["job"]).code == 0

    index.add_series("other", [CONFIG % (0, "red"), CONFIG % (1, "red") + BAD])
    jaxwatch.write({"app/test_app.py": USES_LIB.replace("lib", "other")})
    found = jaxwatch.bisect("--good", "other==1.0", "--bad", "other==1.1").json
    assert releases_blamed(found) == [("other", "1.0", "1.1")]
    assert found["culprits"][0]["workaround"] is None


@pytest.mark.slow
def test_dead_variables_and_rejected_flags_are_dated_in_releases_that_no_cell_has(jaxwatch, index):
    def jax(reads, flags):
        return (
            "import os, sys\n"
            + ("os.environ.get('JAX_MERGE')\n" if reads else "# JAX_MERGE is gone\n")
            + "def jit(function):\n"
            + "    for flag in os.environ.get('XLA_FLAGS', '').split():\n"
            + f"        if flag not in {flags}: sys.exit('Unknown flag in XLA_FLAGS: ' + flag)\n"
            + "    return function\n"
        )

    both, only_a = ["--a=true", "--b=true"], ["--a=true"]
    index.add_series(
        "jax", [jax(0, both), jax(1, both), jax(1, both), jax(0, both), jax(0, only_a), jax(0, only_a)], extras=["cpu"]
    )
    jaxwatch.write({"app/test_app.py": "import jax\ndef test_it(): pass"})
    jaxwatch.matrix("matrix: {packages: {jax: 1.1}, env: {JAX_MERGE: 1, JAXON: 1}, xla_flags: {a: true, b: true}}")
    advice = advised(jaxwatch)
    assert [(finding["subject"], finding["since"]) for finding in of_kind(advice, "dead_variable")] == [
        ("JAX_MERGE", "1.3")
    ]
    assert [(finding["subject"], finding["since"]) for finding in of_kind(advice, "rejected_flag")] == [
        ("--b=true", "1.4")
    ]


@pytest.mark.slow
def test_tests_that_stop_running_and_known_failures_are_reported_by_a_plain_run(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD])
    tests = """
        import lib, pytest
        def test_kept(): pass
        def test_renamed(): assert True
        def test_mended(): pass
        def test_broken(): assert False
        @pytest.mark.skipif(lib.__version__ == "1.1", reason="too new")
        def test_picky(): pass
        """
    jaxwatch.write({"app/test_app.py": tests})
    known = "known_failures: [{test: '*::test_mended'}, {test: '*::test_broken', until: 2999-01-01}, '*::test_gone']"
    jaxwatch.matrix(f"{known}\nmatrix: {{packages: {{lib: [1.0, 1.1]}}}}")
    jaxwatch.run()
    jaxwatch.write({"app/test_app.py": tests.replace("def test_renamed", "def atest_renamed")})
    done = jaxwatch.run()
    assert done.code == 0
    assert sorted((finding["title"], finding["tests"]) for finding in done.json["findings"]) == [
        ("1 test of tests stopped running (no longer collected)", ["test_app.py::test_renamed"]),
        ("1 test of tests stopped running (skipped: too new)", ["test_app.py::test_picky"]),
        ("The known failure *::test_broken still fails", ["test_app.py::test_broken"]),
        ("The known failure *::test_gone matches no test", []),
        ("The known failure *::test_mended has recovered: remove it from known_failures", ["test_app.py::test_mended"]),
        (
            "atest_renamed looks like a test, and never runs: its name does not start with `test`",
            ["test_app.py::atest_renamed"],
        ),
    ]


@pytest.mark.slow
def test_a_slowdown_is_a_regression_that_is_pinned_and_later_closed(jaxwatch, index):
    index.add_series("lib", [f"cost = {cost}" for cost in (1, 1, 1, 1.3, 1.3)])
    timed = "import lib, random\ndef test_step(record_property):\n    record_property('step_seconds', lib.cost * random.uniform(0.99, 1.01))\n"
    jaxwatch.write({"app/test_app.py": timed})
    jaxwatch.matrix("matrix: {packages: {lib: [1.1, latest]}}")
    done = jaxwatch.run()
    assert done.code == 0
    assert releases_blamed(done.json) == [("lib", "1.2", "1.3")]
    assert done.json["culprits"][0]["slowdowns"][0]["ratio"] == pytest.approx(1.3, abs=0.03)

    again = jaxwatch.run().json
    assert releases_blamed(again) == [("lib", "1.2", "1.3")]
    assert [search["id"] for search in again["searches"]] == [search["id"] for search in done.json["searches"]]
    _, url = jaxwatch.serve("--no-workers")
    assert "lib 1.2 → 1.3 slowed app" in httpx.get(url).text
    assert "step_seconds" in httpx.get(f"{url}/projects/app/test", params={"id": "test_app.py::test_step"}).text

    index.add("lib", "1.5", "cost = 1", uploaded="2021-01-01")
    fixed = jaxwatch.run().json
    assert not fixed["culprits"]
    assert len(fixed["fixed"]) == 1


def test_watching_for_warnings_changes_nothing_that_a_test_can_see(jaxwatch):
    tests = """
        import sys, warnings, pytest
        def old(level): warnings.warn("old", DeprecationWarning, stacklevel=level)
        @pytest.mark.parametrize("level", [0, 1, 2])
        def test_attribution(level):
            with pytest.warns(DeprecationWarning) as caught:
                old(level); here = sys._getframe().f_lineno
            assert (caught[0].filename, caught[0].lineno) == (__file__, here if level == 2 else old.__code__.co_firstlineno)
        @pytest.mark.filterwarnings("error")
        def test_errors():
            with pytest.raises(FutureWarning):
                warnings.warn(message=FutureWarning("soon"), source=None)
        """
    jaxwatch.write({"app/test_app.py": tests})
    jaxwatch.matrix("")
    done = jaxwatch.run().json
    assert done["cells"][0]["tests"]["passed"] == 4
    assert done["cells"][0]["status"] == "passed"
    assert done["findings"] == []


@pytest.mark.real
@pytest.mark.slow
def test_real_absl_ids_and_pytest_benchmark(jaxwatch):
    tests = """
        from absl.testing import parameterized
        class ShapeTest(parameterized.TestCase):
            @parameterized.parameters(%s)
            def test_size(self, size):
                if size == 7: self.skipTest("odd")
        def test_sum(benchmark):
            benchmark.pedantic(sum, (range(100),), rounds=3)
        """
    jaxwatch.matrix("requirements: [absl-py, pytest-benchmark]", top=f"index: {default_index()}")
    found = []
    for cases in ("1, 7, 2", "0, 1, 7, 2", "0, 7, 2"):
        jaxwatch.write({"app/test_app.py": tests % cases})
        found.append([finding["tests"] for finding in jaxwatch.run("--no-bisect").json["findings"]])
    assert found == [[], [], [["test_app.py::ShapeTest::test_size1(1)"]]]
    assert 0 < jaxwatch("history", "test_sum", "--json").json["results"][0]["metrics"]["benchmark_seconds"] < 1


@pytest.mark.slow
def test_an_empty_diff_says_that_no_bounds_were_searched(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    jaxwatch.write({"app/pyproject.toml": pyproject(requires=["lib"]), "app/app.py": "", "app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0]}}")
    assert jaxwatch.run().code == 0
    done = jaxwatch("advise", "--stored", "--diff")
    assert done.out == ""
    assert "There is no diff for app" in done.err
