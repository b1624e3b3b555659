"""What advice reads out of files and results."""

import subprocess
import textwrap
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.deprecations import deprecations
from jaxwatch_core.advice.checks.stopped_tests import stopped_tests
from jaxwatch_core.advice.checks.suite_health import Flakes, flakiest, known_failures
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.model.observations import Deprecation, Frame, Observations
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.baselines import Baselines
from jaxwatch_core.reports.run_diff import shifted_tests
from jaxwatch_core.requirement_edits.replace import find_requirement, make_diff
from jaxwatch_core.suite_status.uncollected import uncollected_in
from support.simulator import NOW, RECIPE, REVISION, lock_of


@pytest.mark.parametrize(
    ("path", "text", "declared", "line"),
    [
        ("pyproject.toml", '[project]\nkeywords = ["jax"]\ndependencies = ["jaxlib", "jax@"]\n', "", 3),
        (
            "pyproject.toml",
            "\ufeff[project]\r\ndependencies = [\r\n  # 'jax>=1'\r\n  'JAX[cpu] @ ; os_name!=\"nt\"',\r\n]",
            ">=1,<2",
            4,
        ),
        ("pyproject.toml", '[build-system]\nrequires = ["jax>=1"]\n[project]\ndependencies = ["jax (@)"]\n', ">=1", 4),
        ("requirements.txt", "jaxlib>=1\n# jax>=1\njax@  # why\njax-md>=1\n", ">=1", 3),
        ("requirements.txt", "numpy\r\njax@", "", 2),
        ("setup.cfg", "[metadata]\nkeywords =\n  jax\n[options]\ninstall_requires =\n  numpy\n  jax@\n", "", 7),
        (
            "setup.py",
            "setup(\n keywords=['jax'],\n description='jax',\n install_requires=['jaxlib', \n'jax@'])",
            ">=1",
            5,
        ),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "3"\njax = "@"\n', ">=1", 3),
    ],
)
def test_the_diff_changes_only_the_bounds_and_applies(tmp_path, path, text, declared, line):
    files = {path: text.replace("@", declared)}
    (place,) = find_requirement(files, "jax", declared)
    (tmp_path / path).write_bytes(files[path].encode())
    subprocess.run(["git", "apply"], input=make_diff(files, {place: ">=3"}).encode(), cwd=tmp_path, check=True)
    assert place.line == line
    assert (tmp_path / path).read_bytes().decode() == text.replace("@", ">=3")


def test_the_diff_replaces_poetrys_caret():
    files = {"pyproject.toml": '[tool.poetry.dependencies]\njax = { version = "^0.4.30" }\n'}
    (place,) = find_requirement(files, "jax", ">=0.4.30,<0.5.0")
    assert '+jax = { version = ">=0.4.30,<0.7" }' in make_diff(files, {place: ">=0.4.30,<0.7"})


def test_bounds_that_code_computes_get_their_line():
    files = {"setup.py": "V = '1'\nNEEDS = [\n f'jax>={V}']\nsetup(install_requires=NEEDS)"}
    assert [(place.line, place.span) for place in find_requirement(files, "jax", ">=1")] == [(3, None)]


def test_what_only_looks_like_a_test():
    source = """
        def atest_one(): pass
        def tset_two(): pass
        def _test_disabled(): assert 1
        def _test_helper(): assert 1
        def _test_data(): return 1
        def latest_step(): pass
        def attest_it(): assert 1
        @pytest.fixture
        def a_test_case(): pass
        def xtest_configured(): pass
        def test_twice():
            _test_helper()
        def test_twice():
            def test_inner(): pass
            def test_fn(): pass
            jit(test_fn)
        class PlainTest:
            def test_it(self): pass
        class SharedTests:
            def test_it(self): pass
        class TestFine:
            def test_twice(self): pass
            def atest_method(self): pass
        """
    found = uncollected_in(
        "t.py", textwrap.dedent(source), {"t.py::TestFine", "t.py::xtest_configured"}, {"SharedTests"}
    )
    assert [uncollected.at.function for uncollected in found] == [
        *("atest_one", "tset_two", "_test_disabled", "test_twice", "test_twice::test_inner"),
        *("PlainTest", "TestFine::atest_method"),
    ]


def result_of(outcomes, cases=None):
    failures = tuple(
        Failure(test=test, kind="E", message="") for test, outcome in outcomes.items() if outcome == "failed"
    )
    outcomes = {test: Outcome(outcome) for test, outcome in outcomes.items()}
    report = Report(outcomes=outcomes, failures=failures, remarks=Observations(cases=cases or {}))
    return SuiteResult(status=Status.FAILED if failures else Status.PASSED, report=report, lock=lock_of({}))


def cell_of(result, **fields):
    return CellResultWithJob(1, Cell(recipe=RECIPE), REVISION, NOW, result, job=1, **fields)


def positional(**cases):
    ids = [f"t.py::T::test_p{position}" for position in range(len(cases))]
    return result_of(
        dict(zip(ids, cases.values(), strict=True)),
        {test: f"({arguments})" for test, arguments in zip(ids, cases, strict=True)},
    )


def stopped(before, after, **fields):
    return [finding.tests for finding in stopped_tests([cell_of(after, past=[cell_of(before, **fields)])])]


def test_positional_ids_that_only_shifted_are_no_change():
    before = positional(a="passed", b="skipped", c="failed")
    after = positional(new="passed", a="passed", b="skipped", c="failed")
    assert stopped(before, after) == []
    assert {
        shift: [shifted.test for shifted in tests] for shift, tests in shifted_tests(before, after, 9)[1].items()
    } == {
        "new": ["t.py::T::test_p0"],
        "still_failing": ["t.py::T::test_p3"],
    }
    earlier = positional(a="failed", b="passed")
    later = cell_of(positional(new="passed", a="failed", b="passed"))
    assert Baselines(later, [later], [cell_of(earlier)]).last_pass("t.py::T::test_p1") is None


def test_a_positional_case_that_went_is_named_by_its_arguments():
    assert stopped(positional(a="passed", b="passed"), positional(b="passed")) == [("t.py::T::test_p0(a)",)]


def test_a_missing_test_is_not_reported_if_it_moved_or_may_not_have_been_reached_or_is_another_branchs():
    before = result_of({"a.py::test_x": "passed", "a.py::test_y": "passed"})
    without = result_of({"a.py::test_x": "passed"})
    assert stopped(before, without) == [("a.py::test_y",)]
    assert stopped(before, result_of({"a.py": "skipped", "b.py::test_z": "passed"})) == [
        ("a.py::test_x", "a.py::test_y")
    ]
    assert stopped(before, result_of({"a.py::test_x": "passed", "b.py::test_y": "passed"})) == []
    assert stopped(before, result_of({"a.py::test_x": "failed"})) == []
    assert stopped(before, without, is_ancestor=False) == []


def test_a_known_failure_gives_notice_and_expires():
    def states(outcome, day):
        listed = [KnownFailure(test="a.py", until="2027-03-01")]
        cell = cell_of(result_of({"a.py::test_x": outcome}))
        passing_cell = replace(cell, result=result_of({"a.py::test_x": "passed"}))
        found = known_failures(listed, [cell, passing_cell], datetime(2027, *day, tzinfo=UTC), True)
        return [(finding.severity, finding.title.partition("a.py ")[2]) for finding in found]

    assert states("known", (1, 1)) == [("note", "still fails")]
    assert states("known", (3, 1)) == [("warning", "still fails, and expires on 2027-03-01")]
    assert states("failed", (3, 2)) == [("problem", "expired on 2027-03-01, and counts as a failure again")]


def test_a_skips_reason_is_quoted_as_the_test_gave_it():
    skipped = result_of({"a.py::test_x": "skipped"})
    reasons = Observations(skips={"a.py::test_x": "no longer supported"})
    skipped = skipped.but(report=skipped.report.but(remarks=reasons))
    on_another_python = replace(cell_of(skipped), cell=Cell(recipe=RECIPE.but(python="3.99")))
    [finding] = stopped_tests([cell_of(result_of({"a.py::test_x": "passed"})), on_another_python])
    assert finding.title.endswith("ran in only some cells (elsewhere skipped: no longer supported)")


def test_the_flakiest_come_first():
    flakes = {"once": Flakes(1, [1]), "often": Flakes(10, [1, 2, 3, 4, 5]), "rarely": Flakes(40, [1])}
    assert [finding.subject for finding in flakiest(flakes)] == ["often", "once", "rarely"]


@pytest.mark.parametrize(
    ("message", "name", "title"),
    [
        ("`lib.old` is deprecated: use lib.new", "lib.old", "lib.old is deprecated in"),
        ("Passing a_min to lib.clip is deprecated. Use min", "lib.clip", "lib warns “Passing a_min to lib.clip is"),
        ("Use of lib.old is deprecated", "lib.old", "lib warns “Use of lib.old is"),
        ("Old is deprecated.\nPlease use lib.New instead", None, "lib warns “Old is deprecated”"),
        ("Old is deprecated in favor of lib.New", None, "lib warns “Old is deprecated”"),
    ],
)
def test_neither_a_function_with_an_old_argument_nor_a_replacement_is_called_deprecated(message, name, title):
    line = Frame(path="app.py", line=1, function="f")
    warned = Deprecation(package="lib", module="lib", category="W", message=message, test="t.py::a", trigger=line)
    result = result_of({})
    result = result.but(report=result.report.but(remarks=Observations(deprecations=(warned,))))
    [found] = deprecations([cell_of(result)], [])
    assert warned.name == name
    assert found.title.startswith(title)


def test_a_third_packages_warning_is_urgent_only_where_the_user_can_act_on_it():
    line = Frame(path="middle/__init__.py", line=1, function="f", package="middle")
    warned = Deprecation(
        package="lib", module="lib", category="W", message="lib.old is deprecated", test="", trigger=line
    )
    removal = FirstRelease(
        what=UpstreamChange.REMOVED,
        subject=warned.topic,
        package="lib",
        release="9",
        last_without="8",
        is_exact=True,
        newest="lib 9",
        evidence=(),
    )

    def cell(choice, middle, warnings):
        report = Report(remarks=Observations(deprecations=warnings))
        made = cell_of(SuiteResult(status=Status.PASSED, report=report, lock=lock_of({"lib": "2", "middle": middle})))
        return replace(made, cell=made.cell.but(choices={"lib": choice}))

    def severities(*cells):
        return [finding.severity for finding in deprecations(cells, [removal])]

    assert severities(cell("floor", "1", (warned,)), cell("latest", "2", ())) == []
    assert severities(cell("floor", "1", (warned,))) == ["note"]
    assert severities(cell("floor", "1", (warned,)), cell("latest", "2", (warned,))) == ["warning"]
