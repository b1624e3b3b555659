"""Histories in which the obvious answer is wrong, or hides another."""

from datetime import UTC, datetime, timedelta

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject, releases_blamed

ENDS = ("--good", "lib==1.0", "--bad", "lib==1.7")
REAL = ("lib", "1.4", "1.5")
FINE = "def test_fine(): pass\n"
pytestmark = pytest.mark.slow


def now():
    return datetime.now(UTC).isoformat()


def blamed(done):
    return releases_blamed(done.json)


def lib_breaks_at_1_5(jaxwatch, index, tests=USES_LIB):
    index.add_series("lib", [GOOD] * 5 + [BAD] * 3)
    jaxwatch.write({"app/test_lib.py": tests})


def test_two_pins_that_cap_one_another(jaxwatch, index):
    lib_breaks_at_1_5(jaxwatch, index)
    for minor in range(8):
        index.add("top", f"1.{minor}", uploaded=f"2020-0{minor + 1}-02", requires=[f"lib>=1.{minor},<1.{minor + 2}"])
    assert blamed(jaxwatch.bisect(*ENDS, "--good", "top==1.0", "--bad", "top==1.7")) == [REAL]


def test_a_forced_dependency_has_innocent_releases(jaxwatch, index):
    lib_breaks_at_1_5(jaxwatch, index)
    index.add("top", "1.0", uploaded="2020-01-02", requires=["lib<1.1"])
    index.add("top", "2.0", uploaded="2020-09-02", requires=["lib>=1.3"])  # passes with lib 1.3 and 1.4
    assert blamed(jaxwatch.bisect("--good", "top==1.0", "--bad", "top==2.0")) == [REAL]


def test_a_new_dependency_breaks_later(jaxwatch, index):
    index.add_series("helper", [GOOD] * 3 + [BAD] * 2, year=2021)
    index.add("lib", "1.0", GOOD, uploaded="2020-01-01")
    index.add("lib", "1.1", "from helper import value", uploaded="2021-01-05", requires=["helper"])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    done = jaxwatch.bisect("--with", "lib", "--good", "2020-06-01", "--bad", "2022-01-01")
    assert blamed(done) == [("helper", "1.2", "1.3")]


def test_a_release_that_refuses_to_import_is_untestable(jaxwatch, index):
    index.add_series("lib", [GOOD] * 3 + ["raise RuntimeError('needs a newer jaxlib')"] + [BAD] * 4)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    assert blamed(jaxwatch.bisect(*ENDS)) == [("lib", "1.2", "1.4")]


def test_a_culprit_that_its_old_dependents_refuse_to_import_with(jaxwatch, index):
    versions = [f"N = {number}\n{GOOD if number < 5 else BAD}" for number in range(8)]
    index.add_series("lib", versions)
    index.add_series("mate", [f"import lib\nassert lib.N <= {max(number, 4)}" for number in range(8)])
    index.add_series("other", [""] * 8)
    jaxwatch.write({"app/test_lib.py": "import mate\n" + USES_LIB})
    assert blamed(jaxwatch.bisect(*ENDS, "--with", "mate", "--with", "other")) == [REAL]


def test_a_bad_day_that_healed_is_no_culprit(jaxwatch, index):
    index.add_series("dep", [""] * 2 + ["raise OSError('bad day')"] * 3 + [""] * 3)
    index.add_series("lib", ["import dep\n" + GOOD] * 6 + ["import dep\n" + BAD] * 2, requires=["dep"])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    assert blamed(jaxwatch.bisect(*ENDS)) == [("lib", "1.5", "1.6")]


def test_a_skipped_project_commit_is_not_good(jaxwatch):
    project = GitRepository(jaxwatch.folder / "app")
    test = "import app, pytest\ndef test_v():\n    if app.SKIP: pytest.skip()\n    assert app.V == 1\n"
    project.commit("Start", {"test_a.py": test + FINE, "app.py": "V = 1; SKIP = 0"})
    jaxwatch.matrix("")
    assert jaxwatch.run().code == 0
    project.commit("a")
    project.commit("guilty", {"app.py": "V = 2; SKIP = 0"})
    project.commit("skip", {"app.py": "V = 2; SKIP = 1"})
    for subject in "cde":
        project.commit(subject)
    project.commit("unskip", {"app.py": "V = 2; SKIP = 0"})
    assert [culprit["commit"]["subject"] for culprit in jaxwatch.run().json["culprits"]] == ["guilty"]


def test_a_failure_behind_another_in_the_same_package_has_no_proof_and_is_noted(jaxwatch, index):
    index.add_series("lib", [GOOD] * 2 + [BAD] * 3 + [""] * 3)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    (culprit,) = jaxwatch.bisect(*ENDS).json["culprits"]
    assert culprit["first_bad"] == "1.2"
    assert culprit["notes"][0].startswith("From lib 1.5 it fails differently")


def test_two_packages_each_break_one_test(jaxwatch, index):
    index.add_series("alpha", ["def f(): pass"] * 2 + ["def f(): raise KeyError('a')"] * 6)
    index.add_series("lib", ["def f(): pass"] * 5 + ["def f(): raise TypeError('b')"] * 3, requires=["alpha"])
    jaxwatch.write({"app/test_both.py": "import alpha, lib\ndef test_both():\n    lib.f(); alpha.f()\n"})
    assert blamed(jaxwatch.bisect(*ENDS)) == [("alpha", "1.1", "1.2"), REAL]


BY_NAME = "import lib, pathlib, pytest\n@pytest.mark.parametrize('n', ['other', 'real'])\ndef test_v(n):\n    v = lib.value() if n == 'real' else {}\n    assert v == 1\n"


def test_an_old_failure_with_the_same_signature_hides_nothing(jaxwatch, index):
    lib_breaks_at_1_5(jaxwatch, index, BY_NAME.format("2"))
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.7]}}")
    assert blamed(jaxwatch.run()) == [REAL]


def test_a_flaky_test_with_the_same_signature_hides_nothing(jaxwatch, index):
    coin = f"""
def coin():
    mark = pathlib.Path({str(jaxwatch.folder)!r}, lib.__version__)
    mark.write_text(mark.read_text() + 'x' if mark.exists() else '')
    return 1 + (len(mark.read_text()) + (lib.__version__ != '1.0')) % 2
"""
    lib_breaks_at_1_5(jaxwatch, index, BY_NAME.format("coin()") + coin)
    assert blamed(jaxwatch.bisect(*ENDS)) == [REAL]


def test_a_second_breakage_joins_an_open_regression(jaxwatch, index):
    index.add("lib", "1.0", "a = 1")
    index.add("other", "1.0", "a = 1")
    test = (
        "import pytest\n@pytest.mark.parametrize('m', ['lib', 'other'])\ndef test_a(m): assert __import__(m).a == 1\n"
    )
    jaxwatch.write({"app/test_a.py": test})
    jaxwatch.matrix("requirements: [lib, other]")
    assert jaxwatch.run().code == 0
    index.add("lib", "1.1", "a = 2", uploaded=now())
    jaxwatch.run()
    index.add("other", "1.1", "a = 2", uploaded=now())
    assert blamed(jaxwatch.run()) == [("lib", "1.0", "1.1"), ("other", "1.0", "1.1")]


def test_an_interaction_with_pinned_ends_has_given(jaxwatch, index):
    index.add_series("alpha", ["NEW = False"] * 2 + ["NEW = True"] * 6)
    index.add_series("lib", ["NEW = False"] * 5 + ["NEW = True"] * 3, requires=["alpha"])
    jaxwatch.write(
        {"app/test_both.py": "import alpha, lib\ndef test_both():\n    assert not (alpha.NEW and lib.NEW)\n"}
    )
    assert "alpha" in jaxwatch.bisect(*ENDS).json["culprits"][0]["given"]


def test_stepping_back_reaches_a_release_older_than_five_years(jaxwatch, index):
    lib_breaks_at_1_5(jaxwatch, index)
    assert blamed(jaxwatch.bisect("--bad", "lib==1.7")) == [REAL]


def test_stepping_back_does_not_jump_over_the_good_window(jaxwatch, index):
    for version, code, days in [("1.0", "", 1460), ("1.1", GOOD, 700), ("1.2", BAD, 460)]:
        index.add("lib", version, code, uploaded=(datetime.now(UTC) - timedelta(days)).isoformat())
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    assert blamed(jaxwatch.bisect("--with", "lib")) == [("lib", "1.1", "1.2")]


def test_bisect_to_a_bad_end_that_does_not_resolve(jaxwatch, index):
    index.add_series("lib", [GOOD] * 5)
    for minor in (5, 6, 7):
        index.add("lib", f"1.{minor}", GOOD, uploaded=f"2020-0{minor + 1}-01", requires=["gone"])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    done = jaxwatch.bisect(*ENDS)
    assert done.code == 3
    assert "cannot be installed" in done.json["notes"][0]


def test_a_project_commit_that_stops_resolving(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    project = GitRepository(jaxwatch.folder / "app")
    project.commit("Start", {"test_lib.py": USES_LIB, "app.py": "", "pyproject.toml": pyproject(requires=["lib"])})
    jaxwatch.matrix("")
    assert jaxwatch.run().code == 0
    guilty = project.commit("Typo", {"pyproject.toml": pyproject(requires=["lib>=9"])})
    project.commit("Later")
    assert [culprit["commit"]["sha"] for culprit in jaxwatch.run().json["culprits"]] == [guilty]


def test_a_crash_does_not_hide_an_earlier_breakage(jaxwatch, index):
    codes = [
        f"import os\n{GOOD if minor < 2 else BAD}\ndef boom(): {'pass' if minor < 5 else 'os.abort()'}"
        for minor in range(8)
    ]
    index.add_series("lib", codes)
    jaxwatch.write({"app/test_lib.py": USES_LIB, "app/test_a.py": "import lib\ndef test_a(): lib.boom()\n"})
    done = jaxwatch.bisect(*ENDS)
    assert blamed(done) == [("lib", "1.1", "1.2"), REAL]
    assert [culprit["pin"] for culprit in done.json["culprits"]] == ["lib<1.2"] * 2


def test_ids_that_hold_an_address(jaxwatch, index):
    test = "import lib, pytest\n@pytest.mark.parametrize('f', [lib.value], ids=str)\ndef test_a(f): assert f() == 1\n"
    lib_breaks_at_1_5(jaxwatch, index, test)
    assert blamed(jaxwatch.bisect(*ENDS)) == [REAL]
