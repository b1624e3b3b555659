"""Outages, relapses and cells that break at different releases: each can pass for another release's fault."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, releases_blamed

pytestmark = pytest.mark.slow
ONE_TEST = USES_LIB.partition("def test_other")[0]
RELAPSE = [GOOD, GOOD, BAD, BAD, BAD, GOOD, GOOD, BAD]


def pins(done):
    return [culprit["pin"] for culprit in done.json["culprits"]]


def with_an_outage(jaxwatch, begins, failure, length=3):
    """Returns a test that fails `length` times in a row, whatever is installed, once the expression `begins` holds."""
    return f"""
        import lib, pathlib
        def test_value():
            runs = pathlib.Path({str(jaxwatch.folder / "runs in the outage")!r})
            if runs.exists() or {begins}:
                with runs.open('a') as counted:
                    counted.write('x')
            is_down = runs.exists() and len(runs.read_text()) <= {length}
            value = {failure} if is_down else lib.value()
            assert value == 1
        """


@pytest.mark.parametrize("failure", ["open('/no/such/server')", "2"], ids=["another error", "the same error"])
def test_an_outage_convicts_no_release(jaxwatch, index, failure):
    index.add_series("lib", [GOOD, GOOD, BAD])
    jaxwatch.write({"app/test_lib.py": with_an_outage(jaxwatch, "lib.__version__ == '1.1'", failure)})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.2]}}")
    done = jaxwatch.run()
    assert releases_blamed(done.json) == [("lib", "1.1", "1.2")]
    assert pins(done) == ["lib<1.2"]
    assert done.json["culprits"][0]["error"].startswith("AssertionError")


def test_an_outage_hides_no_commit(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    upstream = GitRepository(jaxwatch.folder / "lib")
    upstream.commit("Start", {"lib/__init__.py": GOOD}, tag="v1.0")
    upstream.commit("Harmless", {"lib/__init__.py": f"{GOOD}\nHARMLESS = True"})
    guilty = upstream.commit("Change the value", {"lib/__init__.py": BAD}, tag="v1.1")
    jaxwatch.write({"app/test_lib.py": with_an_outage(jaxwatch, "hasattr(lib, 'HARMLESS')", "2")})
    done = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1", "--depth", "commit", "--upstream", "lib=lib")
    assert done.json["culprits"][0]["commit"]["sha"] == guilty


def test_an_outage_does_not_move_the_blame_from_a_forced_dependency(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD])
    index.add("top", "1.0", uploaded="2020-01-02", requires=["lib<1.1"])
    index.add("top", "2.0", uploaded="2020-09-02", requires=["lib>=1.1"])
    jaxwatch.write({"app/test_lib.py": with_an_outage(jaxwatch, "lib.__version__ == '1.1'", "2")})
    assert releases_blamed(jaxwatch.bisect("--good", "top==1.0", "--bad", "top==2.0").json) == [("lib", "1.1", "1.2")]


def test_an_outage_does_not_hide_the_only_good_date(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD], year=2022)
    test = with_an_outage(jaxwatch, "lib.__version__ == '1.0'", "open('/no/such/server')", length=1)
    jaxwatch.write({"app/test_lib.py": test})
    assert pins(jaxwatch.bisect("--bad", "lib==1.1")) == ["lib<1.1"]


def test_each_test_gets_the_breakage_that_it_still_suffers_from(jaxwatch, index):
    index.add_series("lib", [f"{code}\nother = {1 if minor < 2 else 2}" for minor, code in enumerate(RELAPSE)])
    test = "import lib, pytest\n@pytest.mark.parametrize('n', 'ab')\ndef test_it(n):\n"
    jaxwatch.write(
        {"app/test_lib.py": test + "    value = lib.other if n == 'a' else lib.value()\n    assert value == 1"}
    )
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, latest]}}")
    assert [(culprit["pin"], culprit["tests"]) for culprit in jaxwatch.run().json["culprits"]] == [
        ("lib<1.2", ["test_lib.py::test_it[a]"]),
        ("lib<1.7", ["test_lib.py::test_it[b]"]),
    ]


def test_stepping_back_past_a_fix_names_the_last_breakage(jaxwatch, index):
    index.add_series("lib", RELAPSE)
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    assert pins(jaxwatch.bisect("--bad", "lib==1.7")) == ["lib<1.7"]


def test_a_dependency_that_was_fixed_since_is_no_culprit(jaxwatch, index):
    index.add_series("dep", ["OK = True", "OK = False", "OK = False", "OK = True"])
    index.add_series(
        "lib", [f"import dep\ndef value(): return int(dep.OK and {minor} < 2)" for minor in range(4)], requires=["dep"]
    )
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    assert releases_blamed(jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.3").json) == [("lib", "1.1", "1.2")]


def test_the_last_of_the_projects_breaking_commits_is_named(jaxwatch):
    project = GitRepository(jaxwatch.folder / "app")
    project.commit("Start", {"test_lib.py": ONE_TEST, "lib.py": GOOD})
    jaxwatch.matrix("")
    assert jaxwatch.run().code == 0
    for number, code in enumerate([BAD, BAD, BAD, BAD, GOOD, BAD]):
        last = project.commit(f"Change {number}", {"lib.py": f"{code}  # {number}"})
    assert [culprit["commit"]["sha"] for culprit in jaxwatch.run().json["culprits"]] == [last]


@pytest.mark.parametrize(
    ("axis", "is_strict"),
    [
        ("packages: {lib: [1.0, 1.3]}, env: {X64: ['0', '1']}", "os.environ['X64'] == '1'"),
        ("packages: {lib: [1.0, 1.3], mate: [1.0, 1.1]}", "__import__('mate').__version__ == '1.1'"),
    ],
    ids=["a variable", "another package"],
)
def test_cells_that_break_at_different_releases_each_get_their_own(jaxwatch, index, axis, is_strict):
    index.add_series("mate", ["", ""])
    index.add_series(
        "lib", [f"import os\ndef value(): return int({minor} < (1 if {is_strict} else 3))" for minor in range(4)]
    )
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    jaxwatch.matrix(f"matrix: {{{axis}}}")
    assert pins(jaxwatch.run()) == ["lib<1.1", "lib<1.3"]


def test_local_versions_get_a_pin_that_installs_the_good_release(jaxwatch, index):
    for month, (version, code) in enumerate([("1.0+cpu", GOOD), ("1.1+cpu", GOOD), ("1.2+cpu", BAD)], 1):
        index.add("lib", version, code, uploaded=f"2020-0{month}-01")
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    (pin,) = pins(jaxwatch.bisect("--good", "lib==1.0+cpu", "--bad", "lib==1.2+cpu"))
    jaxwatch.matrix(f"requirements: ['{pin}']")
    assert pin == "lib<1.2"
    assert jaxwatch.run().code == 0
