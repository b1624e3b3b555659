"""`jaxwatch bisect`, down to the release."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, releases_blamed


@pytest.mark.slow
def test_two_causes_in_one_range_and_a_removed_name_in_two_probes(jaxwatch, index):
    index.add_series(
        "lib", [f"{GOOD if minor < 2 else BAD}\n{'def old(): pass' if minor < 17 else ''}" for minor in range(24)]
    )
    jaxwatch.write(
        {"app/test_lib.py": USES_LIB, "app/test_old.py": "from lib import old\ndef test_old():\n    old()\n"}
    )
    found = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.23").json
    assert releases_blamed(found) == [("lib", "1.1", "1.2"), ("lib", "1.16", "1.17")]
    assert [culprit["tests"] for culprit in found["culprits"]] == [
        ["test_lib.py::test_value"],
        ["test_old.py::test_old"],
    ]

    hinted = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.23", "--fresh", "--", "test_old.py").json
    assert releases_blamed(hinted) == [("lib", "1.16", "1.17")]
    assert hinted["environments"] == 4


@pytest.mark.slow
def test_a_dependency_is_blamed_and_not_the_pin_that_dated_it(jaxwatch, index):
    index.add_series("top", ["from lib import value"] * 4, requires=["lib"])
    index.add("lib", "1.0", GOOD, uploaded="2019-01-01")
    index.add("lib", "2.0", "def value(): raise TypeError('changed')", uploaded="2020-03-15")
    jaxwatch.write({"app/test_top.py": USES_LIB.replace("import lib", "import top as lib")})
    assert releases_blamed(jaxwatch.bisect("--good", "top==1.0", "--bad", "top==1.3").json) == [("lib", "1.0", "2.0")]


@pytest.mark.slow
def test_an_interaction_between_dates(jaxwatch, index):
    index.add_series("alpha", ["NEW = False", "NEW = True"])
    index.add_series("beta", ["NEW = False", "NEW = False", "NEW = True"])
    jaxwatch.write(
        {"app/test_both.py": "import alpha, beta\ndef test_both():\n    assert not (alpha.NEW and beta.NEW)\n"}
    )
    found = jaxwatch.bisect("--with", "alpha", "--with", "beta", "--good", "2020-01-15", "--bad", "2021-01-01").json
    assert releases_blamed(found) == [("beta", "1.1", "1.2")]
    assert found["culprits"][0]["given"] == {"alpha": "1.1"}


@pytest.mark.slow
def test_a_dependency_that_vanishes_and_an_untestable_gap(jaxwatch, index):
    index.add("helper", "1.0")
    index.add("lib", "1.0", requires=["helper"])
    index.add("lib", "1.1", requires=["unobtainable"])
    index.add("lib", "1.2", urls=["Changelog, https://lib.example.invalid/news"])
    jaxwatch.write({"app/test_lib.py": "import helper\ndef test_it(): pass\n"})
    culprit = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.2").json["culprits"][0]
    assert culprit["last_good"] == "1.0"
    assert culprit["range"] == ["1.1"]
    assert culprit["first_bad"] == "1.2"
    assert culprit["pin"] == "lib<=1.0"
    assert culprit["changelog"] == "https://lib.example.invalid/news"
    assert {"package": "helper", "before": "1.0", "after": None} in culprit["changes"]


@pytest.mark.slow
def test_a_failure_that_needs_an_earlier_test_widens_the_selection(jaxwatch, index):
    index.add_series("lib", ["def poison(): pass", "def poison(): globals()['POISONED'] = True"])
    tests = (
        "import lib\ndef test_first():\n    lib.poison()\ndef test_second():\n    assert not hasattr(lib, 'POISONED')\n"
    )
    jaxwatch.write({"app/test_order.py": tests})
    assert releases_blamed(jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1").json) == [("lib", "1.0", "1.1")]


@pytest.mark.slow
def test_ends_that_are_not_as_claimed(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, "raise OSError('bad day')", BAD])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    passing = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1")
    assert passing.code == 1
    assert passing.json["verdict"] == "not_reproduced"
    assert "swapped" not in passing.json["notes"][0]
    swapped = jaxwatch.bisect("--good", "lib==1.3", "--bad", "lib==1.0")
    assert swapped.json["verdict"] == "not_reproduced"
    assert "the two may be swapped" in swapped.json["notes"][0]
    failing = jaxwatch.bisect("--good", "lib==1.2", "--bad", "lib==1.3")
    assert failing.code == 1
    assert failing.json["verdict"] == "inconclusive"
    assert failing.json["culprits"] == []
    assert "fails on the good end too, so nothing was searched from it: OSError: bad day" in failing.json["notes"][0]


@pytest.mark.slow
def test_a_project_of_the_matrix_file_keeps_to_a_budget(jaxwatch, index):
    index.add_series("lib", [GOOD] * 5 + [BAD] * 5)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("suites: {a: {}, b: {}}")
    ends = ("bisect", "--json", "--project", "app", "--good", "lib==1.0", "--bad", "lib==1.9")
    assert "--suite: a, b" in jaxwatch(*ends).err
    cut = jaxwatch(*ends, "--suite", "a", "--budget", "3").json
    assert cut["verdict"] == "inconclusive"
    assert cut["executions"] == 3
    assert "budget" in cut["notes"][0]
