"""Searches whose ends are environment files."""

from datetime import UTC, datetime

import pytest

from support.simulated_index import SimulatedIndex

FIVE = [[]] * 5
# As with the real ones, an old jax requires jaxlib only through an extra.
JAX = [[f"jaxlib==1.{n};cpu", *([f"jaxlib>=1.{n - 1},<=1.{n}"] if n > 2 else [])] for n in range(5)]


def blamed(report):
    return [str(culprit.change) for culprit in report.culprits]


def lib_breaks(minors):
    return "broken" if minors["lib"] in (2, 3) else None


def needs(*names):
    """Returns a run that fails if a package is missing, and otherwise as `lib_breaks` does."""
    return lambda minors: next((f"No module named '{n}'" for n in names if n not in minors), None) or lib_breaks(minors)


@pytest.mark.parametrize(
    ("bad", "culprit"),
    [
        ("jax==1.0 jaxlib==1.3", "jaxlib 1.0 → 1.1"),
        ("jax==1.4 jaxlib==1.0", "jax 1.1 → 1.2"),
        ("jax==1.2 jaxlib==1.4", "jaxlib 1.2 → 1.3"),
        ("jax==1.4 jaxlib==1.1", "jaxlib 1.3 → 1.2"),
    ],
)
def test_a_mismatch_of_jax_and_jaxlib_is_blamed_on_the_one_that_moved(bad, culprit):
    index = SimulatedIndex({"jax": JAX, "jaxlib": FIVE}, ["jax"], ["jax==1.0"])
    report = index.search(lambda m: m["jax"] - m["jaxlib"] not in (0, 1) and "no", good="jax==1.0 jaxlib==1.0", bad=bad)
    assert blamed(report) == [culprit]


def test_a_harmless_mismatch_is_not_blamed():
    index = SimulatedIndex({"jax": JAX, "jaxlib": FIVE}, ["jax"])
    report = index.search(lambda m: m["jax"] > 1 and "no", good="jax==1.0 jaxlib==1.0", bad="jax==1.2 jaxlib==1.1")
    assert blamed(report) == ["jax 1.1 → 1.2"]


def test_a_contradiction_stays_in_every_candidate_and_can_be_the_cause():
    index = SimulatedIndex({"lib": [["dep"], ["dep"], ["dep>=1.1"], ["dep>=1.1"]], "dep": FIVE})
    report = index.search(lambda m: m["lib"] > 1 > m["dep"] and "no", good="lib==1.0 dep==1.0", bad="lib==1.3 dep==1.0")
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert {minors["dep"] for minors in index.tested} == {0}


def test_no_candidate_has_a_release_beyond_both_files():
    index = SimulatedIndex({"jax": JAX, "jaxlib": FIVE, "lib": FIVE, "old": FIVE}, ["jax", "lib", "old"])
    good, bad = "jax==1.0 jaxlib==1.0 lib==1.0 old==1.0", "jax==1.4 jaxlib==1.4 lib==1.2 old==1.0"
    report = index.search(lambda m: (m["old"] or m["lib"] > 1) and "no", good=good, bad=bad)
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert {minors["old"] for minors in index.tested} == {0}


@pytest.mark.parametrize(
    ("good", "bad", "run", "culprit"),
    [
        ("lib==1.0", "lib==1.1 plugin==1.2", lambda m: "plugin" in m, "plugin 1.2 added"),
        ("lib==1.0 plugin==1.0", "lib==1.1 plugin==1.3", lambda m: m.get("plugin", 0) > 1, "plugin 1.1 → 1.2"),
        ("lib==1.0 dep==1.0", "lib==1.1", lambda m: "dep" not in m, "dep 1.0 removed"),
        ("lib==1.0 plugin==1.0", "lib==1.3 plugin==1.0", lambda m: "plugin" in m and m["lib"] > 1, "lib 1.1 → 1.2"),
    ],
)
def test_the_ends_get_more_of_the_files_until_they_pass_and_fail(good, bad, run, culprit):
    index = SimulatedIndex({"lib": [["dep"]] * 4, "dep": [[]], "plugin": FIVE, "other": FIVE})
    report = index.search(lambda minors: run(minors) and "no", good=f"{good} other==1.0", bad=f"{bad} other==1.1")
    assert blamed(report) == [culprit]


@pytest.mark.parametrize("module", ["huge", "of_another_name"])
def test_a_package_that_was_only_left_out_is_never_blamed(module):
    index = SimulatedIndex({"lib": FIVE, "huge": FIVE, "small": FIVE}, changes={("huge", 0): {"size": 10**9}})
    provider = "huge" if module == "huge" else "small"

    def run(minors):
        return f"No module named '{module}'" if minors["lib"] and provider not in minors else lib_breaks(minors)

    report = index.search(run, good="lib==1.0 huge==1.0 small==1.0", bad="lib==1.3 huge==1.0 small==1.0")
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert any("huge" in minors for minors in index.tested) == (module == "huge")


def test_a_search_that_finds_nothing_names_what_it_never_installed():
    index = SimulatedIndex({"lib": FIVE, "huge": FIVE, "small": [["huge"]]}, changes={("huge", 0): {"size": 10**9}})
    report = index.search(lib_breaks, good="lib==1.0 huge==1.0 small==1.0", bad="lib==1.1 huge==1.0 small==1.0")
    assert report.verdict == "not_reproduced"
    assert {name for minors in index.tested for name in minors} == {"lib", "small"}
    assert "no wheel: huge." in report.file_notes[-1]


def test_a_file_with_only_some_lines_gets_the_other_packages_from_the_other_end():
    index = SimulatedIndex({"lib": FIVE, "more": FIVE, "jax": JAX, "jaxlib": FIVE}, ["lib", "more"])
    assert blamed(index.search(needs("more"), good="lib==1.0", bad="lib==1.3 more==1.0")) == ["lib 1.1 → 1.2"]
    info = {"file": {"text": "jax: 1.3\njaxlib: 1.3"}}
    assert blamed(index.search(needs("lib", "more"), good="lib==1.0 more==1.0", bad=info)) == ["lib 1.1 → 1.2"]


def test_a_pytest_that_neither_file_lists_is_the_same_at_both_ends():
    index = SimulatedIndex({"lib": FIVE, "pytest": [["pluggy"]] * 5, "pluggy": FIVE}, requirements=["pytest"])
    report = index.search(lib_breaks, good="lib==1.0", bad="lib==1.3")
    assert [change.package for change in report.differences] == ["lib"]


def test_both_ends_move_to_the_python_that_one_file_needs():
    index = SimulatedIndex({"lib": FIVE}, changes={("lib", 3): {"requires_python": ">=3.12"}})
    report = index.search(lib_breaks, good="lib==1.0", bad="lib==1.3")
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert [probe.label for probe in report.probes[:2]] == [
        "good end (Python 3.12, good)",
        "bad end (Python 3.12, bad)",
    ]


@pytest.mark.parametrize(
    "ends",
    [
        {"bad": "lib==1.3"},
        {"good": "lib==1.0", "bad": {"date": "2020-04-15"}},
        {"good": {"pins": {"lib": "1.0"}}, "bad": "lib==1.3", "fixed": "lib==1.4"},
        {"good": {"date": "2020-01-15"}, "bad": {"pins": {"lib": "1.3"}}, "fixed": "lib==1.4"},
        {"good": "lib==1.0", "bad": {"file": {"text": "lib==1.0"}, "pins": {"lib": "1.3"}}},
    ],
)
def test_a_file_goes_with_any_other_end(ends):
    (culprit,) = SimulatedIndex({"lib": FIVE}).search(lib_breaks, **ends).culprits
    assert (str(culprit.change), culprit.fixed_in) == ("lib 1.1 → 1.2", "1.4")


@pytest.mark.parametrize(("listed", "tested"), [("1.2.dev20200220", "1.1"), ("1.2.dev20200320", "1.2")])
def test_a_dated_build_stands_for_the_last_release_before_its_day(listed, tested):
    report = SimulatedIndex({"lib": FIVE}).search(lambda _: None, good="lib==1.0", bad=f"lib=={listed}")
    assert report.files[-1].installed == {"lib": tested}


def test_a_file_from_before_its_python_has_no_note_on_the_date_of_its_packages():
    index = SimulatedIndex({"lib": FIVE, "numpy": FIVE}, changes={("numpy", 4): {"wheel_tags": ("cp311-cp311",)}})
    report = index.search(lib_breaks, good="lib==1.0", bad="lib==1.3")
    assert [file.notes for file in report.files] == [(), ()]


def test_a_file_whose_jaxlib_was_deleted_from_the_index_gets_the_one_before():
    packages = {"jax": JAX[:3], "jaxlib": [[], []], "lib": [["jaxlib>=1.2"]] * 5}
    report = SimulatedIndex(packages, ["jax", "lib"]).search(lib_breaks, bad="jax==1.2 jaxlib==1.2 lib==1.2")
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert "jaxlib 1.2 is not on the index, and 1.1 was tested in its place." in report.files[0].notes


def test_a_release_that_the_index_got_years_late_does_not_date_the_file():
    late = {("lib", 1): {"uploaded": datetime(2025, 1, 1, tzinfo=UTC)}}
    index = SimulatedIndex({"lib": [["dep"]] * 5, "other": FIVE, "dep": FIVE}, ["lib", "other"], changes=late)
    report = index.search(lambda _: None, bad="lib==1.1 other==1.2")
    assert report.files[0].added == {"dep": "1.2"}
