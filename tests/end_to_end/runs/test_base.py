"""`jaxwatch run --base`, which answers only for the failures that the base does not have."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, releases_blamed

FAILS, PASSES = "def test_it(): assert 1 == 2", "def test_it(): pass"


def attributions(done):
    suites = {cell["id"]: cell["suite"] for cell in done.json["cells"]}
    return {(suites[found["cell"]], found["test"]): found["attribution"] for found in done.json["base"]["failures"]}


@pytest.mark.slow
def test_each_failure_is_compared_with_the_base_under_the_bases_own_matrix(jaxwatch):
    def matrix(suites):  # with an absolute source, which must not lead the base to the working tree
        jaxwatch.matrix(f"source: '{jaxwatch.folder}'\nsuites: {{{suites}}}")

    repository = GitRepository(jaxwatch.folder)
    matrix("old: {pytest: test_old.py test_broken.py test_changed.py}")
    files = {"test_old.py": FAILS, "test_broken.py": PASSES, "test_changed.py": FAILS, "test_unused.py": FAILS}
    base = repository.commit("Start", files)
    repository.git("checkout", "-b", "topic")
    matrix("old: {}, new: {pytest: test_old.py}")
    jaxwatch.write({"test_broken.py": FAILS, "test_changed.py": "def test_it(): raise KeyError"})

    done = jaxwatch.run("--base", "main", "--no-bisect")
    assert (done.code, done.json["base"]["commit"]) == (1, base)
    assert attributions(done) == {
        ("old", "test_old.py::test_it"): "base",
        ("old", "test_broken.py::test_it"): "pull_request",
        ("old", "test_changed.py::test_it"): "different",
        ("old", "test_unused.py::test_it"): "pull_request",
        ("new", "test_old.py::test_it"): "pull_request",
    }
    assert jaxwatch("history", "--json").json["regressions"] == []


@pytest.mark.slow
def test_a_release_that_nobody_has_noticed_is_named_and_fails_nothing(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    jaxwatch.matrix("matrix: {packages: {lib: latest}}")
    repository = GitRepository(jaxwatch.folder)
    repository.commit("Start", {"app/test_lib.py": USES_LIB})
    assert jaxwatch.run().code == 0
    index.add("lib", "1.1", BAD)
    repository.commit("Unrelated", {"app/README.md": "An app"})

    done = jaxwatch.run("--base", "HEAD^")
    assert (done.code, list(attributions(done).values())) == (0, ["upstream"])
    assert releases_blamed(done.json["base"]) == [("lib", "1.0", "1.1")]
    assert jaxwatch("history", "--json").json["regressions"] == []


@pytest.mark.slow
def test_a_base_that_cannot_run_excuses_nothing(jaxwatch):
    GitRepository(jaxwatch.folder).commit("Start", {"matrix.yaml": "projects: [", "app/test_it.py": FAILS})
    jaxwatch.matrix("")
    done = jaxwatch("run", "--base", "main", "--summary", "summary.md")
    assert done.code == 1
    for text in (done.out, (jaxwatch.folder / "summary.md").read_text()):
        assert "The base could not run" in text and "matrix.yaml:1" in text


@pytest.mark.slow
def test_the_base_has_its_submodules(jaxwatch, tmp_path):
    GitRepository(tmp_path).commit("Start", {"data.txt": "1"})
    repository = GitRepository(jaxwatch.folder)
    repository.git("submodule", "add", str(tmp_path), "data")
    jaxwatch.matrix("source: .")
    repository.commit("Start", {"test_it.py": "def test_it(): assert open('data/data.txt').read() == '2'"})
    allowed = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.file.allow", "GIT_CONFIG_VALUE_0": "always"}
    assert list(attributions(jaxwatch.run("--base", "main", "--no-bisect", **allowed)).values()) == ["base"]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--base=--all"], "fetch-depth: 0"), (["--base", "main", "--failed"], "whole suites")]
)
def test_a_comparison_that_cannot_be_made_is_refused(jaxwatch, arguments, message):
    jaxwatch.matrix("")
    GitRepository(jaxwatch.folder).commit("Start", {"app/test_it.py": FAILS})
    done = jaxwatch("run", *arguments)
    assert done.code == 2 and message in done.err
