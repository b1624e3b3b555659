"""Searches in which an end is only a pin, or is left out, and what they say when the ends do not pass and fail."""

from datetime import UTC, datetime

import pytest

from support.simulated_index import SimulatedIndex

FIVE = [[]] * 5


def pin(version):
    return {"pins": {"lib": version}}


def blamed(report):
    return [str(culprit.change) for culprit in report.culprits]


def breaks_an_old_neighbour(minors):
    return "broken" if minors["lib"] >= 2 > minors["neighbour"] else None


def index_with_a_fix_on(month, day):
    """Returns an index in which lib 1.2 comes out on 1 March, and the neighbour that works with it on this day."""
    fixed = {("neighbour", 2): {"uploaded": datetime(2020, month, day, tzinfo=UTC)}}
    return SimulatedIndex({"lib": FIVE, "neighbour": [[]] * 3}, requirements=["lib", "neighbour"], changes=fixed)


@pytest.mark.parametrize("good", [pin("1.0"), pin("1.1"), None])
def test_a_bad_pin_that_a_neighbour_soon_adapted_to_runs_as_on_its_first_day(good):
    report = index_with_a_fix_on(3, 15).search(breaks_an_old_neighbour, good=good, bad=pin("1.2"))
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert report.culprits[0].notes[-1] == (
        "lib 1.2 fails with the packages of its first day. "
        "It passes with those of 2020-03-31, which differ in neighbour 1.1 → 1.2."
    )


@pytest.mark.parametrize("bad", ["1.2", "1.4"])
def test_a_bad_pin_that_a_neighbour_was_ready_for_runs_with_the_good_ends_packages(bad):
    report = index_with_a_fix_on(2, 15).search(breaks_an_old_neighbour, good=pin("1.0"), bad=pin(bad))
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert "fails with the good end's packages" in report.culprits[0].notes[-1]


def test_a_bad_pin_with_a_date_keeps_that_date():
    bad = pin("1.2") | {"date": "2020-03-20"}
    report = index_with_a_fix_on(3, 15).search(breaks_an_old_neighbour, good=pin("1.1"), bad=bad)
    assert report.verdict == "not_reproduced"


@pytest.mark.parametrize(
    ("ends", "shown"),
    [
        ({"good": pin("1.0"), "bad": "lib==1.4 neighbour==1.1"}, {"good": "bad with lib 1.0, on Python 3.11"}),
        ({"good": "lib==1.0 neighbour==1.1", "bad": pin("1.4")}, {"bad": "good with lib 1.4, on Python 3.11"}),
    ],
)
def test_a_pin_opposite_a_file_is_that_file_with_one_line_changed(ends, shown):
    index = index_with_a_fix_on(2, 15)
    report = index.search(breaks_an_old_neighbour, **ends)
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert {minors["neighbour"] for minors in index.tested} == {1}
    assert report.ends_without_files == shown
    assert report.files[0].headline.endswith("2 of 2 packages installed, on Python 3.11")


def test_a_pin_over_a_file_brings_what_it_requires():
    index = SimulatedIndex({"lib": [["dep"], ["dep>=1.1"], ["dep>=1.1"], ["dep>=1.1"]], "dep": FIVE})

    def run(minors):
        return "too old" if minors["lib"] and not minors["dep"] else minors["lib"] > 2 and "broken"

    assert blamed(index.search(run, good="lib==1.0 dep==1.0", bad=pin("1.3"))) == ["lib 1.2 → 1.3"]


def test_a_pin_that_fails_with_the_files_packages_gets_those_of_its_own_time():
    index = SimulatedIndex({"lib": [["dep"]] * 5, "dep": FIVE})

    def run(minors):
        return "broken" if minors["lib"] > 2 else minors["dep"] > minors["lib"] + 1 and "too new"

    report = index.search(run, good=pin("1.0"), bad="lib==1.4 dep==1.4")
    assert blamed(report) == ["lib 1.2 → 1.3"]
    assert report.ends_without_files == {"good": "lib 1.0 and the packages of 2020-01-31, on Python 3.11"}


def test_stepping_back_from_a_file_upgrades_nothing():
    index = index_with_a_fix_on(2, 15)
    report = index.search(breaks_an_old_neighbour, bad="lib==1.4 neighbour==1.0")
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert {minors["neighbour"] for minors in index.tested} == {0}
    assert report.ends_without_files["good"].startswith("found by stepping back: the packages of 2020-0")


@pytest.mark.parametrize(
    ("run", "bad", "advice"),
    [
        (lambda _: None, pin("1.3"), "bad end. Give the `pip freeze` of an environment that shows it"),
        (lambda _: None, "lib==1.3", "bad end. Look for what the file does not hold"),
        (lambda minors: minors["lib"] == 1 and "no", pin("1.3"), "the two may be swapped"),
        (lambda _: "why?", pin("1.3"), "Error: why? Choose an earlier good end, or give none"),
        (lambda minors: "old" if minors["lib"] == 1 else "new", pin("1.3"), "old. The bad end has another error"),
    ],
)
def test_ends_that_do_not_pass_and_fail_get_a_next_step(run, bad, advice):
    report = SimulatedIndex({"lib": FIVE}).search(run, good=pin("1.1"), bad=bad)
    assert not report.culprits
    assert advice in report.notes[0]


def test_a_jax_whose_jaxlib_was_deleted_names_the_one_before():
    index = SimulatedIndex({"jax": [[f"jaxlib==1.{minor};cpu"] for minor in range(3)], "jaxlib": [[], []], "lib": FIVE})
    ends = {"good": pin("1.0"), "bad": pin("1.3"), "pins": {"jax": ["1.2"]}}
    report = index.search(lambda minors: minors["lib"] > 1 and "broken", **ends)
    assert report.notes[0].endswith("give a search `--with jaxlib==1.1`, or a cell `jaxlib: 1.1`.")

    index.requirements = ["jaxlib==1.1"]
    overrides = {"requirements": index.requirements}
    report = index.search(lambda minors: minors["lib"] > 1 and "broken", **ends, overrides=overrides)
    assert blamed(report) == ["lib 1.1 → 1.2"]
    assert {(minors["jax"], minors["jaxlib"]) for minors in index.tested} == {(2, 1)}


def test_the_newest_release_on_a_newer_python_gets_no_package_that_would_have_to_be_built():
    changes = {
        ("lib", 4): {"requires_python": ">=3.12"},
        ("compiled", 0): {"wheel_tags": ("cp311-cp311",), "has_sdist": True},
    }
    index = SimulatedIndex({"lib": [["compiled"]] * 5, "compiled": FIVE}, changes=changes)
    index.search(
        lambda minors: minors["lib"] > 1 and "broken", good="lib==1.0 compiled==1.0", bad="lib==1.3 compiled==1.0"
    )
    assert {minors["compiled"] > 0 for minors in index.tested if minors["lib"] == 4} == {True}
