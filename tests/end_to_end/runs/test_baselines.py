"""A first run with nothing but a source: worked-out requirements, set-up problems and releases with no tests."""

import shutil

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject, releases_blamed

PASSES = "\ndef test_it(): pass\n"
REPOSITORY = "https://codeberg.org/owner/app"


@pytest.mark.slow
def test_requirements_are_worked_out_unless_the_matrix_sets_them(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD])
    index.add("kit", "1.0")
    index.add("kit", "2.0", requires=["lib<1.1"])
    index.add("guessed", "1.0")
    more = "[project.optional-dependencies]\ntest = ['kit', 'lib==1.0', 'sphinx', 'torch']"
    files = {"pyproject.toml": pyproject(requires=["lib"], more=more), "app.py": ""}
    files |= {"test_a.py": "import guessed, kit" + PASSES, "test_b.py": PASSES}
    jaxwatch.write({f"app/{path}": text for path, text in files.items()})
    jaxwatch.matrix("suites: {open: {}, set: {requirements: [kit]}}")
    done = jaxwatch.run()
    worked_out, own = done.cells_by("suite")["open"], done.cells_by("suite")["set"]
    assert worked_out["status"] == "passed"
    assert {"lib": "1.1", "kit": "1.0", "guessed": "1.0"}.items() <= worked_out["packages"].items()
    assert worked_out["notes"] == [
        "Worked out the test requirements from the extra `test`, without sphinx, torch: `requirements: [kit, guessed]`"
    ]
    assert (done.code, own["status"], own["attempts"]) == (3, "needs_setup", 1)
    assert "`requirements: [kit, guessed]`" in own["reason"]
    assert done.json["searches"] == []
    assert jaxwatch("init", "app").code == 0
    assert "requirements: [kit, guessed]" in (jaxwatch.folder / "app/matrix.yaml").read_text()


@pytest.mark.slow
def test_a_listed_package_that_must_be_built_is_left_out_unless_the_tests_need_it(jaxwatch, index):
    index.add("kit", "1.0")
    index.add_sdist("unbuildable", "1", {"pyproject.toml": pyproject("unbuildable")}, "2020-01-01")
    more = "[project.optional-dependencies]\ntest = ['kit', 'unbuildable']"
    jaxwatch.write({"app/pyproject.toml": pyproject(more=more), "app/app.py": "", "app/test_a.py": PASSES})
    jaxwatch.matrix("")
    (cell,) = jaxwatch.run().json["cells"]
    assert (cell["status"], "kit" in cell["packages"]) == ("passed", True)
    assert "without unbuildable" in cell["notes"][0]


@pytest.mark.slow
def test_a_package_that_an_upstream_stopped_bringing_in_is_a_regression(jaxwatch, index):
    index.add("brought", "1.0", files={"named_otherwise.py": ""})
    index.add("lib", "1.0", requires=["brought"], uploaded="2020-01-01")
    index.add("lib", "1.1", uploaded="2020-02-01")
    jaxwatch.write({"app/test_a.py": "import brought" + PASSES, "app/test_b.py": "import named_otherwise" + PASSES})
    # The worker knows the first from the index. Only the passing cell shows that the second is a regression too.
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.1]}}\nsuites: {a: {pytest: test_a.py}, b: {pytest: test_b.py}}")
    done = jaxwatch.run()
    assert [cell["status"] for cell in done.json["cells"]] == ["passed", "failed"] * 2
    assert {test for culprit in done.json["culprits"] for test in culprit["tests"]} == {
        "test_a.py::test_it",
        "test_b.py::test_it",
    }
    jaxwatch.write({"app/test_a.py": "import unheard_of" + PASSES, "app/test_b.py": None})
    search = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1").json
    assert (releases_blamed(search), search["executions"]) == ([], 2)
    assert "add --with unheard-of" in search["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize(("extra", "blamed"), [("docs", [("lib", "1.1", "1.2")]), ("test", [])])
def test_a_search_sees_a_dropped_package_unless_the_list_for_tests_has_it(jaxwatch, index, extra, blamed):
    index.add("brought", "1.0")
    for minor in range(4):
        index.add("lib", f"1.{minor}", requires=["brought"] if minor < 2 else [], uploaded=f"2020-0{minor + 1}-01")
    more = f"[project.optional-dependencies]\n{extra} = ['brought', 'sphinx']"
    files = {"pyproject.toml": pyproject(requires=["lib"], more=more), "app.py": ""}
    jaxwatch.write({f"app/{path}": text for path, text in (files | {"test_a.py": "import brought" + PASSES}).items()})
    assert releases_blamed(jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.3").json) == blamed


@pytest.mark.slow
def test_a_release_with_no_tests_takes_those_of_its_tag_or_only_checks_its_import(jaxwatch, index, tmp_path):
    index.add_series("lib", [GOOD, BAD])
    published = {"pyproject.toml": pyproject(requires=["lib"]), "app.py": "import lib"}
    index.add_sdist("app", "1", published | {"PKG-INFO": f"Name: app\nProject-URL: Source, {REPOSITORY}"}, "2020-01-15")
    jaxwatch.matrix("source: pypi:app\nmatrix: {as_of: release}")
    host = tmp_path / "host"
    jaxwatch.variables |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{host.as_uri()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://codeberg.org/",
        "JAXWATCH_CACHE": str(tmp_path / "cache"),
    }
    unreachable = jaxwatch("run")
    assert unreachable.code == 0
    assert "1 import check, no tests" in unreachable.out
    assert "passed" not in unreachable.out
    assert f"{REPOSITORY} cannot be reached" in " ".join(unreachable.out.split())

    repository = GitRepository(host / "owner/app")
    tests = {"tests/test_a.py": "import app\n" + USES_LIB, ".gitattributes": "tests export-ignore"}
    repository.commit("release", {"app.py": "not what was published"} | tests, tag="v1")
    repository.commit("later", {"tests/test_a.py": "assert False"})
    (cell,) = jaxwatch.run().json["cells"]
    assert (cell["status"], cell["tests"]["passed"], cell["import_only"]) == ("passed", 2, False)
    assert (cell["as_of"], cell["packages"]["lib"]) == ("2020-01-15", "1.0")
    assert f"the tests are from {REPOSITORY} at v1" in cell["notes"][0]

    shutil.rmtree(host)
    assert jaxwatch.run().json["cells"][0]["tests"]["passed"] == 2
    on_a_new_worker = jaxwatch.run(JAXWATCH_CACHE=str(tmp_path / "empty"))
    assert (on_a_new_worker.code, on_a_new_worker.json["cells"][0]["status"]) == (3, "error")


@pytest.mark.slow
def test_a_wheel_stands_in_for_an_sdist_and_an_old_release_gets_its_own_date(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    index.add("app", "1.0", requires=["lib"], files={"app/lib_test.py": USES_LIB}, uploaded="2020-01-15")
    index.add("app", "2.0", "import undeclared", uploaded="2020-03-01")
    named = "{source: 'pypi:app', suites: {unit: {pytest: tests/unit}}}"
    projects = f"old: 'pypi:app==1.0', new: 'pypi:app', absent: 'pypi:app==9.9', named: {named}"
    jaxwatch.write({"matrix.yaml": f"projects: {{{projects}}}"})
    cells = jaxwatch.run("--no-bisect").cells_by("project")
    assert (cells["old"]["status"], cells["old"]["tests"]["passed"], cells["old"]["as_of"]) == (
        "passed",
        2,
        "2020-01-15",
    )
    assert (cells["new"]["status"], cells["new"]["import_only"], cells["new"]["as_of"]) == ("failed", True, None)
    assert "No module named 'undeclared'" in cells["new"]["reason"]
    assert "no release that matches app==9.9" in cells["absent"]["reason"]
    assert cells["named"]["status"] == "needs_setup"
