"""Searches that `jaxwatch run` starts by itself."""

import re
import shlex
from datetime import UTC, datetime

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject, releases_blamed


def just_now():
    return datetime.now(UTC).isoformat()


@pytest.mark.slow
def test_neighbouring_cells_lead_to_a_yanked_release(jaxwatch, index):
    for minor, code in enumerate([GOOD, GOOD, GOOD, BAD, BAD, BAD]):
        index.add("lib", f"1.{minor}", code, uploaded=f"2020-0{minor + 1}-01", yanked=minor == 3, requires=["dep"])
    index.add_series("dep", [""] * 6)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.4, 1.5]}}")

    done = jaxwatch.run()
    assert done.code == 1
    assert releases_blamed(done.json) == [("lib", "1.2", "1.3")]
    assert len(done.json["searches"]) == 1
    culprit = done.json["culprits"][0]
    assert culprit["tests"] == ["test_lib.py::test_value"]
    assert culprit["pin"] == "lib<1.3"
    assert culprit["changes"] == [{"package": "lib", "before": "1.2", "after": "1.3"}]
    assert all(probe["passed"] + probe["failed"] == 1 for probe in done.json["searches"][0]["probes"])
    assert [jaxwatch("repro", culprit["proof"][side]).code for side in ("good_job", "bad_job")] == [0, 1]

    again = jaxwatch("run", "--exit-zero", "--summary", "summary.md")
    assert "- Pin: `lib<1.3`" in (jaxwatch.folder / "summary.md").read_text()
    assert again.code == 0
    assert "Culprit: lib 1.2 → 1.3" in again.out
    assert "searching" not in again.err
    assert "\x1b" not in again.out + again.err

    failure = jaxwatch("history", "test_value", "--json").json["results"][1]
    assert [change["package"] for change in failure["changes"]] == ["dep", "lib"]


@pytest.mark.slow
def test_a_broken_import_is_blamed_though_its_tests_are_all_skipped(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, "", ""])
    skipped = "import pytest\nfrom lib import value\n@pytest.mark.skip\ndef test_on_a_gpu(): pass"
    jaxwatch.write({"app/test_gpu.py": skipped, "app/test_other.py": "def test_other(): pass"})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.3]}}")
    found = jaxwatch.run().json
    assert releases_blamed(found) == [("lib", "1.1", "1.2")]
    assert found["culprits"][0]["tests"] == ["test_gpu.py"]


@pytest.mark.slow
def test_a_test_that_has_only_been_skipped_is_not_said_to_have_always_failed(jaxwatch, index):
    index.add_series("lib", ["", BAD])
    only_on_new = "@pytest.mark.skipif(not hasattr(lib, 'value'), reason='old')\ndef test_value"
    jaxwatch.write({"app/test_lib.py": "import pytest\n" + USES_LIB.replace("def test_value", only_on_new)})
    jaxwatch.matrix("matrix: {packages: {lib: [1.1]}}")
    found = jaxwatch.run().json
    assert found["culprits"] == []
    assert "test_lib.py::test_value is skipped as of" in found["searches"][0]["notes"][0]


@pytest.mark.slow
def test_the_pin_keeps_out_a_last_good_release_that_crashes_at_exit(jaxwatch, index):
    aborts = f"{GOOD}\nimport atexit, os\natexit.register(os.abort)"
    index.add_series("lib", [GOOD, GOOD, aborts, BAD, BAD])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.4]}}")
    (culprit,) = jaxwatch.run().json["culprits"]
    assert culprit["first_bad"] == "1.3"
    assert culprit["pin"] == "lib<1.2"
    assert "hides an earlier breakage of (suite), by lib 1.1 → 1.2: Crash" in culprit["notes"][0]


@pytest.mark.slow
def test_the_printed_proofs_hold_beside_another_breakage(jaxwatch, index):
    index.add_series("lib", ["a = b = 1", "a = b = 1", "a = 1", ""])
    tests = "import lib, pytest\n@pytest.mark.parametrize('_', ['$x y'])\ndef test_a(_): lib.a\ndef test_b(): lib.b"
    jaxwatch.write({"app/test_lib.py": tests})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.3]}}")
    printed = re.findall(r"jaxwatch (repro .*)  # (fails|passes)", jaxwatch("run").out)
    assert [outcome for _, outcome in printed] == ["fails", "passes"] * 2
    assert [jaxwatch(*shlex.split(command)).code for command, _ in printed] == [1, 0] * 2
    assert jaxwatch("repro", printed[0][0].split()[1], "--test", "test_lib.py::test_c").code == 3


def test_a_new_release_is_found_unaided_and_a_later_one_closes_it(jaxwatch, index):
    index.add("top", "1.0", requires=["lib", "other"])
    index.add("lib", "1.0", GOOD)
    index.add("other", "1.0")
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("requirements: top")
    assert jaxwatch.run().code == 0

    for name, version, code in [("lib", "1.1", GOOD), ("lib", "1.2", BAD), ("lib", "1.3", BAD), ("other", "2.0", "")]:
        index.add(name, version, code, uploaded=just_now())
    assert releases_blamed(jaxwatch.run().json) == [("lib", "1.1", "1.2")]
    regression = jaxwatch("history", "--json").json["regressions"][0]
    assert [(change["package"], change["after"]) for change in regression["changes"]] == [
        ("lib", "1.3"),
        ("other", "2.0"),
    ]

    index.add("lib", "1.4", GOOD, uploaded=just_now())
    index.add("lib", "1.5", GOOD, uploaded=just_now())
    fixed = jaxwatch.run()
    culprit = fixed.json["fixed"][0]["culprits"][0]
    assert fixed.code == 0
    assert fixed.json["culprits"] == []
    assert culprit["fixed_in"] == "1.4"
    assert culprit["pin"] == "lib!=1.2,!=1.3"
    assert jaxwatch("history", "--json").json["regressions"] == []


@pytest.mark.slow
def test_the_projects_own_commit_is_told_from_its_environment(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    project = GitRepository(jaxwatch.folder / "app")
    own_test = "import app\ndef test_own():\n    assert app.VALUE == 1\n"
    project.commit("Start", {"test_lib.py": USES_LIB, "test_own.py": own_test, "app.py": "VALUE = 1"})
    jaxwatch.matrix("requirements: lib")
    assert jaxwatch.run().code == 0

    project.commit("Harmless")
    guilty = project.commit("Change the value", {"app.py": "VALUE = 2"})
    project.commit("Also harmless")
    index.add("lib", "1.1", BAD, uploaded=just_now())
    own, upstream = jaxwatch.run().json["culprits"]
    assert own["kind"] == "project"
    assert own["commit"]["sha"] == guilty
    assert own["tests"] == ["test_own.py::test_own"]
    assert upstream["package"] == "lib"
    assert upstream["first_bad"] == "1.1"
    assert upstream["tests"] == ["test_lib.py::test_value"]


@pytest.mark.slow
def test_a_project_that_is_red_on_its_first_run_steps_back(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD, BAD])
    jaxwatch.write({"app/test_lib.py": USES_LIB + "\ndef test_never():\n    raise KeyError('always')\n"})
    jaxwatch.matrix("matrix: {packages: {lib: 1.3}}")
    done = jaxwatch.run().json
    assert releases_blamed(done) == [("lib", "1.1", "1.2")]
    assert "test_never passes at no earlier date" in done["searches"][0]["notes"][0]


@pytest.mark.slow
def test_a_release_that_breaks_the_build_is_a_culprit(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    backend = "import lib\nassert lib.value() == 1, 'headers moved'\nfrom flit_core.buildapi import *\n"
    project = pyproject(requires=["lib"]).replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    jaxwatch.write(
        {"app/pyproject.toml": project, "app/backend.py": backend, "app/app.py": "", "app/test_lib.py": USES_LIB}
    )
    jaxwatch.matrix("install: {isolated: false}")
    assert jaxwatch.run().code == 0

    index.add("lib", "1.1", BAD, uploaded=just_now())
    done = jaxwatch.run().json
    assert done["cells"][0]["status"] == "uninstallable"
    assert releases_blamed(done) == [("lib", "1.0", "1.1")]
    assert "headers moved" in done["culprits"][0]["error"]


@pytest.mark.slow
def test_a_release_that_breaks_resolution_is_a_culprit(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    index.add("other", "1.0")
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("requirements: [lib, other]")
    assert jaxwatch.run().code == 0

    index.add("other", "1.1", uploaded=just_now())
    index.add_sdist("lib", "1.1", {"setup.py": "raise RuntimeError('no compiler')"}, uploaded=just_now())
    done = jaxwatch.run().json
    assert done["cells"][0]["status"] == "uninstallable"
    assert releases_blamed(done) == [("lib", "1.0", "1.1")]
