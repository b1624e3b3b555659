"""What `jaxwatch run` and `history` say as a regression ends."""

from datetime import UTC, datetime

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject

ENDINGS = ("fixed", "capped", "known", "no_longer_run")


def release(index, version, code):
    index.add("lib", version, code, uploaded=datetime.now(UTC).isoformat())


def endings(done):
    return [ending for ending in ENDINGS if done.json[ending]]


@pytest.mark.slow
def test_a_regression_is_skipped_excused_capped_and_at_last_fixed(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    project = GitRepository(jaxwatch.folder / "app")
    project.commit("Start", {"pyproject.toml": pyproject(requires=["lib"]), "app.py": "", "test_lib.py": USES_LIB})
    jaxwatch.matrix("")
    assert jaxwatch.run().code == 0
    release(index, "1.1", BAD)
    assert jaxwatch.run().code == 1

    xfail = "import pytest\n" + USES_LIB.replace("def test_value", "@pytest.mark.xfail\ndef test_value")
    project.commit("Expect it", {"test_lib.py": xfail})
    said = jaxwatch("run", "--summary", "summary.md").out
    assert "No longer run: lib 1.0 → 1.1, in 1 cell of app. 1 test skipped or marked xfail." in said
    assert "Fixed" not in said + (jaxwatch.folder / "summary.md").read_text()

    project.commit("Run it again", {"test_lib.py": USES_LIB})
    jaxwatch.matrix("known_failures: test_lib.py::test_value")
    assert endings(jaxwatch.run()) == ["known"]
    jaxwatch.matrix("known_failures: {test: 'test_lib.py::test_value', until: 2020-01-01}")
    expired = jaxwatch.run()
    assert expired.code == 1
    assert expired.json["culprits"][0]["first_bad"] == "1.1"

    project.commit("Cap it", {"pyproject.toml": pyproject(requires=["lib<1.1"])})
    capped = jaxwatch.run()
    assert capped.code == 0
    assert endings(capped) == ["capped"]
    assert "gets lib 1.0 instead of 1.1. Keep the cap: lib 1.1 fails in job" in jaxwatch("history").out
    assert [tracked["state"] for tracked in jaxwatch("history", "--json").json["regressions"]] == ["capped"]

    release(index, "1.2", GOOD)
    assert "The cap can go: lib 1.2 passes in job" in jaxwatch("run").out

    project.commit("Lift the cap", {"pyproject.toml": pyproject(requires=["lib!=1.1"])})
    assert "Fixed: lib 1.0 → 1.1, in 1 cell of app. The tests pass again with lib 1.2." in jaxwatch("run").out
    assert jaxwatch("history", "--json").json["regressions"] == []


@pytest.mark.slow
def test_a_capped_slowdown_is_not_fixed_and_shows_again_without_the_cap(jaxwatch, index):
    index.add("lib", "1.0", "cost = 1")
    timed = "import lib\ndef test_step(record_property):\n    record_property('step_seconds', lib.cost)\n"
    jaxwatch.write({"app/test_app.py": timed})
    jaxwatch.matrix("requirements: lib")
    jaxwatch.run()
    release(index, "1.1", "cost = 2")
    assert jaxwatch.run().json["culprits"][0]["first_bad"] == "1.1"

    jaxwatch.matrix("requirements: lib<1.1")
    assert endings(jaxwatch.run()) == ["capped"]
    jaxwatch.matrix("requirements: lib")
    again = jaxwatch.run()
    assert endings(again) == []
    assert again.json["culprits"][0]["first_bad"] == "1.1"
    jaxwatch.write({"app/test_app.py": "def test_step(): pass"})
    assert jaxwatch.run().json["no_longer_run"][0]["summary"] == "1 test no longer measured."


def test_the_counts_of_failures_are_the_true_ones(jaxwatch):
    tests = """
        import pytest
        @pytest.mark.parametrize("case", range(230))
        def test_many(case): raise KeyError("many")
        @pytest.mark.parametrize("case", range(5))
        def test_last(case): raise ValueError("last")
    """
    jaxwatch.write({"app/test_app.py": tests})
    jaxwatch.matrix("suites: {tests: {pytest: --tb=no}}")
    said = jaxwatch("run", "--no-bisect", "--summary", "summary.md").out
    assert [line.strip() for line in said.splitlines() if line.strip().startswith("and ")] == [
        "and 227 more",
        "and 2 more",
    ]
    assert "(230 tests)" in (jaxwatch.folder / "summary.md").read_text()
