"""Stored advice follows the project's source and results from run to run."""

import subprocess

import httpx
import pytest

from support.workspace import BAD, GOOD, USES_LIB, pyproject

MISSING_CAP = "lib 1.2 fails, and no cap keeps it out: cap it at <1.2"


def package(requires, more=""):
    return {
        "app/pyproject.toml": pyproject(requires=requires, more=more),
        "app/app.py": "",
        "app/test_app.py": USES_LIB,
    }


def stored(jaxwatch):
    done = jaxwatch("advise", "--stored", "--json")
    assert done.code == 0, done.out + done.err
    return done.json["projects"][0]


def problems_and_warnings(advice):
    return [finding["title"] for finding in advice["findings"] if finding["severity"] != "note"]


@pytest.mark.slow
def test_a_proved_break_is_a_missing_cap_until_the_project_has_one(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD])
    jaxwatch.write(package(["lib>=1.0"]))
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, latest]}}")
    assert problems_and_warnings(jaxwatch.run().json) == problems_and_warnings(stored(jaxwatch)) == [MISSING_CAP]
    assert jaxwatch("advise", "--stored", "--check").code == 1

    # A run that leaves out the failing cell still knows of it, and reads the newer source.
    jaxwatch.run("--pin", "lib==1.0")
    assert problems_and_warnings(stored(jaxwatch)) == [MISSING_CAP]
    jaxwatch.write(package(["lib>=1.0,<1.2"]))
    jaxwatch.run("--pin", "lib==1.0")
    assert problems_and_warnings(stored(jaxwatch)) == []

    jaxwatch.run()
    assert problems_and_warnings(stored(jaxwatch)) == []


@pytest.mark.slow
def test_a_cap_outside_the_projects_dependencies_counts_for_what_it_keeps_out(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD])
    extra = '[project.optional-dependencies]\ntest = ["lib<1.2"]\n'
    jaxwatch.matrix("extras: [test]\nmatrix: {packages: {lib: [1.1, latest]}}")
    jaxwatch.write(package([], extra))
    assert problems_and_warnings(jaxwatch.run().json) == []
    jaxwatch.write(package(["lib"], extra))
    assert problems_and_warnings(jaxwatch.run().json) == [
        "lib 1.2 fails, and only the suite's own requirements keep it out, so users still get it: cap it at <1.2"
    ]

    jaxwatch.write({"app/pyproject.toml": None, "app/requirements.txt": "lib\n-c pins.txt", "app/pins.txt": ""})
    jaxwatch.matrix("requirements: [-r requirements.txt]\nmatrix: {packages: {lib: [1.1, latest]}}")
    assert problems_and_warnings(jaxwatch.run().json) == [MISSING_CAP]
    jaxwatch.write({"app/pins.txt": "lib!=1.2"})
    assert problems_and_warnings(jaxwatch.run().json) == []


@pytest.mark.slow
def test_searched_advice_is_checked_against_each_later_run(jaxwatch, index):
    index.add("lib", "0.9", GOOD, python=">=4")
    index.add_series("lib", [GOOD, GOOD, BAD])
    index.add("other", "1")
    jaxwatch.write(package(["lib>=0.9", "other"]))
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.1]}}")
    printed = jaxwatch("advise").out
    assert "Tested requirements\n  lib>=1.0,<1.2\n" in printed
    assert "No tested bounds for: other" in printed
    assert problems_and_warnings(stored(jaxwatch)) == [MISSING_CAP]

    diff = jaxwatch("advise", "--stored", "--diff").out
    subprocess.run(["patch", "-p1"], input=diff, text=True, cwd=jaxwatch.folder / "app", check=True)
    assert "lib>=0.9,<1.2" in (jaxwatch.folder / "app/pyproject.toml").read_text()
    jaxwatch.run()
    advice = stored(jaxwatch)
    assert problems_and_warnings(advice) == []
    assert advice["diff"] == ""
    assert advice["requirements"] == {"lib": ">=1.0,<1.2"}

    _, url = jaxwatch.serve("--no-workers")
    assert httpx.get(f"{url}/api/v1/projects/app/advice").json() == advice
    page = httpx.get(f"{url}/projects/app").text
    assert "no cap keeps it out" not in page
    assert "No tested bounds for: other" in page


@pytest.mark.slow
def test_local_versions_are_searched_and_capped(jaxwatch, index):
    for month, (version, code) in enumerate([("1.0+cpu", BAD), ("1.1+cpu", GOOD), ("1.2+cpu", BAD)], start=1):
        index.add("lib", version, code, uploaded=f"2020-0{month}-01")
    jaxwatch.write(package(["lib>=1.0"]))
    jaxwatch.matrix("matrix: {packages: {lib: [1.1+cpu]}}")
    [advice] = jaxwatch("advise", "--json").json["projects"]
    assert advice["requirements"] == {"lib": ">=1.1,<1.2"}
    assert advice["gaps"] == []
    assert '+dependencies = ["lib>=1.1,<1.2"]' in advice["diff"]


@pytest.mark.slow
def test_advise_run_again_after_the_cap_finds_nothing_wrong(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD])
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, latest]}}")
    for bounds, titles in ((">=1.0", [MISSING_CAP]), (">=1.0,<1.2", []), (">=1.0,!=1.2,!=1.3", [])):
        jaxwatch.write(package([f"lib{bounds}"]))
        [advice] = jaxwatch("advise", "--json").json["projects"]
        assert problems_and_warnings(advice) == titles
        assert bool(advice["diff"]) == bool(titles)
