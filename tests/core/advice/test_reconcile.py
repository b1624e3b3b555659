"""A run's advice, made from its culprits and from an earlier run's searches, against what the project declares now."""

from dataclasses import replace

import pytest

from jaxwatch_core.advice.assemble import AdviceInputs, advise
from jaxwatch_core.advice.bounds.open_culprits import OpenCulprit
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.suite_health import Flakes
from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.advice.merge import carried_forward, compare_with_project
from jaxwatch_core.advice.probe_results import AdviceProbeResults, FirstRelease, PackageResults, TriedRelease
from jaxwatch_core.model.culprit import Culprit, Proof, Workaround
from jaxwatch_core.model.recipe import Accelerator, Cell
from jaxwatch_core.protocol.results import Declarations
from support.simulator import FAIL, NOW, PASS, RECIPE, REVISION, TEST, lock_of

RELEASES = ["1", "2", "3", "4", "5", "6"]
SEARCHING_RUN, THIS_RUN = 1, 2


def cell(result, recipe=RECIPE, **versions):
    choices = dict.fromkeys(versions, "latest")
    return CellResultWithJob(
        1, Cell(recipe=recipe, choices=choices), REVISION, NOW, result.but(lock=lock_of(versions)), job=99
    )


ROW = cell(PASS).row_title


def culprit(last_good="3", first_bad="4", package="lib", **fields):
    return Culprit(
        project="app",
        suite="tests",
        package=package,
        last_good=last_good,
        first_bad=first_bad,
        tests=(TEST,),
        error="AssertionError",
        symptom="AssertionError",
        proof=Proof(good_job=7, bad_job=8),
        **fields,
    )


def searched_with(pattern, **fields):
    """Returns what a search for bounds found. The nth symbol is for release n: + passed, - failed, . was not run."""
    tried = [
        TriedRelease(version=str(position + 1), passes=symbol == "+", job=position)
        for position, symbol in enumerate(pattern)
        if symbol != "."
    ]
    return AdviceProbeResults(
        surveys=[PackageResults(package="lib", row=ROW, releases=RELEASES[: len(pattern)], tried=tried, **fields)]
    )


def advised(declared, cells, culprits=(), probe_results=(), releases=RELEASES, is_outdated=True, **fields):
    if isinstance(declared, str):
        declared = Declarations(bounds={"lib": declared}, files={"requirements.txt": f"lib{declared}\n"})
    inputs = AdviceInputs(
        cells=cells,
        is_whole_matrix=True,
        now=NOW,
        known_failures=(),
        flakes={},
        culprits=culprits,
        open_culprits=[OpenCulprit(found, cells[-1]) for found in culprits],
        probe_results=probe_results,
        declarations={ROW: declared} if declared else {},
        releases=dict.fromkeys(("lib", "jax", "jaxlib"), releases),
    )
    blank = Advice(project="app", run=THIS_RUN, revision=REVISION)
    if probe_results:
        blank = blank.but(searched_in=SEARCHING_RUN, is_outdated=is_outdated)
    return advise(blank, replace(inputs, **fields))


def problems_and_warnings(advice):
    return [finding.title for finding in advice.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("declared", "titles"),
    [
        (">=1", ["lib 4 fails, and no cap keeps it out: cap it at <4"]),
        (">=1,<5", ["lib 4 fails, and the cap lets it in: cap it at <4"]),
        (">=1,!=4", ["lib 6 fails, and no cap keeps it out: cap it at <=3"]),
        (">=4", ["lib 4 fails, and no release that lib>=4 lets in was seen to pass"]),
        (">=1,<4", []),
        ("<2", []),
        ("==2", []),
        ("~=3.0", []),
        ("!=4,!=6", []),
        (">=7", []),
    ],
)
def test_a_culprit_is_a_missing_cap_for_as_long_as_the_project_lets_it_in(declared, titles):
    advice = advised(declared, [cell(FAIL, lib="6")], [culprit()])
    assert problems_and_warnings(advice) == titles
    assert advice.requirements == {}
    assert advice.gaps == ()


def test_a_missing_cap_gives_as_evidence_the_proof_and_the_cell():
    [finding] = advised(">=1", [cell(FAIL, lib="6")], [culprit()]).findings
    assert finding.kind == "missing_cap"
    assert finding.severity == "problem"
    assert [(proof.job, proof.shows) for proof in finding.evidence] == [
        (7, "lib 3 passes the tests that broke"),
        (8, "lib 4 fails"),
        (99, "lib 6 fails"),
    ]


@pytest.mark.parametrize(
    ("found", "in_cell", "declared", "titles"),
    [
        (culprit(fixed_in="5"), "4", ">=1", ["Exclude lib 4: the releases on both sides pass"]),
        (culprit(fixed_in="6"), "4", ">=1", ["Exclude lib 4, 5: the releases on both sides pass (inferred for 5)"]),
        (culprit(fixed_in="5"), "4", ">=1,!=4", []),
        (culprit(fixed_in="5"), "4", ">=5", []),
        (culprit("3", "2"), "1", ">=1", ["The declared floor lib>=1 fails: the true floor is 3"]),
        (culprit("3", "2"), "1", ">=3", []),
        (culprit(pin="lib<3"), "4", ">=1", ["lib 4 fails, and no cap keeps it out: cap it at <=2"]),
        (culprit("6", "7.dev1"), "7.dev1", ">=1", []),
        (culprit("6", "git:abc"), "6", ">=1", []),
        (culprit(None, "4"), "4", ">=1", []),
        (culprit(package="build:lib"), "4", ">=1", []),
        (culprit(kind="project"), "4", ">=1", []),
    ],
)
def test_other_culprits(found, in_cell, declared, titles):
    assert problems_and_warnings(advised(declared, [cell(FAIL, lib=in_cell)], [found])) == titles


def test_a_cap_on_jax_or_on_jaxlib_keeps_out_the_other():
    cells = [cell(FAIL, jax="4", jaxlib="4")]
    for package, capped in (("jax", "jaxlib"), ("jaxlib", "jax")):
        uncapped = Declarations(bounds={"jax": "", "jaxlib": ""})
        assert len(problems_and_warnings(advised(uncapped, cells, [culprit(package=package)]))) == 1
        with_cap = uncapped.but(bounds=uncapped.bounds | {capped: "<4"})
        assert problems_and_warnings(advised(with_cap, cells, [culprit(package=package)])) == []


def test_bounds_that_could_not_be_read_are_not_called_missing():
    advice = advised(None, [cell(FAIL, lib="6")], [culprit()], [searched_with("+++---")])
    assert advice.findings == ()
    assert advice.requirements == {}
    assert len(advice.gaps) == 1


@pytest.mark.parametrize(
    ("declared", "kinds"),
    [
        (">=1", ["failing_floor", "missing_cap", "missing_exclusion"]),
        (">=2", ["missing_cap", "missing_exclusion"]),
        (">=4", ["missing_cap"]),
        (">=2,!=3", ["missing_cap"]),
        (">=2,!=3,!=5,!=6", []),
        (">=2,!=3,<5", []),
        (">=2,<3", ["needless_cap"]),
        (">=7", []),
    ],
)
def test_an_earlier_search_is_held_against_todays_bounds(declared, kinds):
    advice = advised(declared, [cell(PASS, lib="4")], probe_results=[searched_with("-+-+--")])
    assert [finding.kind for finding in advice.findings] == [*kinds, "bounds"]
    assert bool(advice.diff) == bool(kinds)


def test_a_failure_on_an_earlier_source_says_so_until_a_cell_repeats_it():
    probe_results = [searched_with("+++---")]
    title = "lib 4 fails, and no cap keeps it out: cap it at <4"
    assert problems_and_warnings(
        advised(">=1", [cell(PASS, lib="3")], probe_results=probe_results, is_outdated=False)
    ) == [title]
    assert problems_and_warnings(advised(">=1", [cell(PASS, lib="3")], probe_results=probe_results)) == [
        f"{title} (as of run 1; the source has changed since)"
    ]
    assert problems_and_warnings(advised(">=1", [cell(FAIL, lib="6")], [culprit()], probe_results)) == [title]


def test_a_project_that_was_fixed_needs_no_cap():
    advice = advised(">=1", [cell(PASS, lib="6")], probe_results=[searched_with("+++---")])
    assert problems_and_warnings(advice) == []
    assert advice.diff == ""
    assert advice.requirements == {"lib": ">=1"}
    assert advice.inferred == {"lib": ("4", "5")}


def test_a_release_with_the_fix_turns_a_cap_into_exclusions():
    advice = advised(">=1", [cell(PASS, lib="6")], probe_results=[searched_with("+++--")], is_outdated=False)
    assert problems_and_warnings(advice) == ["Exclude lib 4, 5: the releases on both sides pass"]
    assert advice.requirements == {"lib": ">=1,!=4,!=5"}


def test_a_release_that_came_out_since_is_not_called_tested():
    advice = advised(">=1", [cell(PASS, lib="3")], probe_results=[searched_with("+.++")])
    assert advice.requirements == {"lib": ">=1,<=4"}
    assert advice.inferred == {"lib": ("2",)}
    assert advice.diff == ""


def test_a_new_culprit_overrules_an_earlier_search():
    advice = advised(">=1,<3", [cell(FAIL, lib="6")], [culprit()], [searched_with("++++++")])
    assert problems_and_warnings(advice) == ["The cap lib<3 can be raised to <4: 3 passes"]
    assert advice.requirements == {"lib": ">=1,<4"}


def test_a_failure_that_the_search_predicts_casts_no_doubt():
    advice = advised(">=1,<3", [cell(FAIL, lib="6")], probe_results=[searched_with("++++--")], is_outdated=False)
    assert problems_and_warnings(advice) == ["The cap lib<3 can be raised to <5: 4 passes"]


def test_a_cap_is_not_called_needless_while_a_cell_fails_beyond_it():
    advice = advised(">=1,<3", [cell(FAIL, lib="6")], probe_results=[searched_with("++++++")])
    assert problems_and_warnings(advice) == []
    assert advice.diff == ""
    assert advice.requirements == {"lib": ">=1,<6"}
    assert "A cell has since failed on 6" in advice.findings[0].title


@pytest.mark.parametrize(
    "unfinished",
    [searched_with("", problem="No budget."), AdviceProbeResults(problems=["No budget."], lacks_surveys=True)],
)
def test_a_search_that_did_not_finish_gives_no_bounds_and_hides_no_culprit(unfinished):
    advice = advised(">=1", [cell(FAIL, lib="6")], [culprit()], [searched_with("++++++"), unfinished])
    assert advice.requirements == {}
    assert advice.not_searched == ("lib",)
    assert advice.gaps == ("No budget.",)
    assert [finding.kind for finding in advice.findings] == ["missing_cap"]


def test_a_pull_request_that_adds_the_cap_is_not_told_to_and_one_that_drops_it_is():
    cells, probe_results = [cell(PASS, lib="3")], [searched_with("+++---")]
    capped, uncapped = (advised(declared, cells, probe_results=probe_results) for declared in (">=1,<4", ">=1"))
    adding, dropping = compare_with_project(capped, uncapped), compare_with_project(uncapped, capped)
    assert adding.new == []
    assert adding.existing == []
    assert [finding.kind for finding in dropping.new] == ["missing_cap"]


def test_searches_that_ended_after_the_newest_run_say_nothing_of_another_sources_bounds():
    searched = advised(">=1", [cell(PASS, lib="3")], probe_results=[searched_with("+++---")], is_outdated=False)
    newest = Advice(project="app", run=THIS_RUN + 1, revision=REVISION)
    assert problems_and_warnings(carried_forward(newest, searched)) == problems_and_warnings(searched) != []
    edited = carried_forward(newest.but(revision=REVISION.but(content="edited")), searched)
    assert edited.findings == ()
    assert edited.diff == ""
    assert edited.requirements == {"lib": ">=1,<4"}
    assert edited.is_outdated is True


def first_release(what, subject):
    found = FirstRelease(
        what=what,
        subject=subject,
        package="jax",
        release="4",
        last_without="3",
        is_exact=True,
        newest="jax 5",
        evidence=(),
    )
    return [AdviceProbeResults(onsets=[found])]


@pytest.mark.parametrize(
    ("variables", "jax", "is_dead"), [({"JAX_OLD": "1"}, "3", True), ({}, "3", False), ({"JAX_OLD": "1"}, "6", False)]
)
def test_a_variable_is_dead_only_while_it_is_set_and_no_later_release_reads_it(variables, jax, is_dead):
    advice = advised(
        "", [cell(PASS, RECIPE.but(env=variables), jax=jax)], probe_results=first_release("unread", "JAX_OLD")
    )
    assert problems_and_warnings(advice) == (
        ["JAX_OLD is dead from jax 4, which no longer reads it"] if is_dead else []
    )


@pytest.mark.parametrize(
    ("flags", "kind", "is_rejected"), [("--a=1", "cpu", True), ("--b=1", "cpu", False), ("--a=1", "gpu", False)]
)
def test_a_flag_is_rejected_only_while_it_is_set_and_no_device_has_taken_it(flags, kind, is_rejected):
    recipe = RECIPE.but(env={"XLA_FLAGS": flags}, accelerator=Accelerator(kind=kind))
    advice = advised("", [cell(PASS, recipe, jax="5")], probe_results=first_release("rejected", "--a=1"))
    assert problems_and_warnings(advice) == (["The XLA flag --a=1 is rejected from jax 4"] if is_rejected else [])


def test_a_test_that_is_gone_is_not_called_flaky():
    flakes = {TEST: Flakes(5, [1]), "gone.py::test_it": Flakes(5, [2])}
    assert [finding.subject for finding in advised("", [cell(PASS)], flakes=flakes).findings] == [TEST]


@pytest.mark.parametrize(("ends", "change"), [((None, "1"), "lib 1 added"), (("1", None), "lib 1 removed")])
def test_a_package_that_came_or_went_is_named_so(ends, change):
    found = culprit(*ends, workaround=Workaround(variables={"LIB_OLD": "1"}, job=9))
    assert problems_and_warnings(advised("", [cell(FAIL)], [found])) == [
        f"LIB_OLD=1 is a confirmed workaround for {change}"
    ]
