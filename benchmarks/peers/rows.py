"""One measurement of each row, for one suite."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import scores as names
from bench import Bench, Timed, edit
from cases import MATRIX, NEW_RELEASE, Breakage, Suite
from contenders import Jaxwatch, Pins, Tox
from scores import Scores

from jaxwatch_core.model.releases import releases_between, window_end

MATRIX_ROWS = {"first", "edit", "unchanged", "release"}
_ALL_RELEASES = (*MATRIX, NEW_RELEASE)
_REPEATS_OF_A_SHORT_RUN = 3
_CELLS_TO_RUN = {"first": len(MATRIX), "edit": len(MATRIX), "unchanged": 0, "release": 1}  # the rest are reused


def _pins(bench: Bench, suite: Suite) -> Pins:
    """Returns the packages that jaxwatch chooses, for the peers to use too. Also warms both sides' package caches."""
    jaxwatch = Jaxwatch(bench, replace(suite, tests=("nothing_test.py",)))
    (jaxwatch.project / "nothing_test.py").write_text("def test_nothing(): pass", "utf-8")
    jaxwatch.run(_ALL_RELEASES)
    pins = jaxwatch.pins()
    warmed = bench.warm_marker(pins)
    if not warmed.exists():
        Tox(bench, suite, pins).run(_ALL_RELEASES, "--notest")
        warmed.touch()
    return pins


def _time_matrix_rows(tool: Jaxwatch | Tox, suite: Suite, rows: Collection[str]) -> Iterator[tuple[str, Timed]]:
    """Yields each row with its timing. A row that is not asked for still runs if a later one builds on it."""
    yield "first", tool.run(MATRIX)
    if {"edit", "unchanged"} & set(rows):
        edit(tool.project, suite)
        edited = tool.run(MATRIX)
        yield "edit", edited
        if isinstance(tool, Tox):
            yield "unchanged", edited  # tox does the same work, whether or not anything changed
        else:
            yield from (("unchanged", tool.run(MATRIX)) for _ in range(_REPEATS_OF_A_SHORT_RUN))
    if "release" in rows:
        yield "release", tool.run(_ALL_RELEASES)


def measure_matrix(bench: Bench, scores: Scores, suite: Suite, rows: Collection[str]) -> None:
    """Measures every row but `culprit`, and checks that jaxwatch and tox had the same packages and outcomes."""
    pins = _pins(bench, suite)
    tox = Tox(bench, suite, pins)
    jaxwatch = Jaxwatch(bench, suite)
    cached_tox = Tox(bench, suite, pins, compilation_cache=True)
    if MATRIX_ROWS & set(rows):
        for name, tool in ((names.TOX, tox), (names.OURS, jaxwatch), (names.CACHED_TOX, cached_tox)):
            for row, timed in _time_matrix_rows(tool, suite, rows):
                if row in rows:
                    scores.add(row, suite.name, name, timed.seconds)
                if tool is jaxwatch:
                    scores.compare_outcomes(f"{suite.name}, {row}", tox.outcomes(), jaxwatch.outcomes())
                    _check_cells_run(scores, suite, row, timed)
    if "cell" in rows and suite.is_large:
        if "release" not in rows:  # that row has warmed both tools for this cell
            tox.run([NEW_RELEASE])
            jaxwatch.run([NEW_RELEASE])
        _measure_cell(bench, scores, suite, tox, jaxwatch)
    if any(pins[release] != lines for release, lines in jaxwatch.pins().items()):
        scores.report_problem(f"{suite.name}: the peers had other packages")


def _check_cells_run(scores: Scores, suite: Suite, row: str, timed: Timed) -> None:
    cells_run = [cell for cell in timed.json["cells"] if not cell["reused"]]
    if len(cells_run) != _CELLS_TO_RUN[row]:
        scores.report_problem(f"{suite.name}, {row}: jaxwatch ran {len(cells_run)} cells")


def _measure_cell(bench: Bench, scores: Scores, suite: Suite, tox: Tox, jaxwatch: Jaxwatch) -> None:
    bare = bench.run([tox.python(NEW_RELEASE), "-m", "pytest", *suite.tests], tox.project)
    scores.add("cell", suite.name, names.BARE, bare.seconds)
    for name, options in ((names.OURS, ()), (names.FRESH, ("--fresh",))):
        edit(jaxwatch.project, suite)
        scores.add("cell", suite.name, name, jaxwatch.run([NEW_RELEASE], *options).seconds)
        scores.compare_outcomes(f"{suite.name}, one cell, {name}", tox.outcomes(), jaxwatch.outcomes())


def _search(bench: Bench, breakage: Breakage) -> tuple[dict[str, float], list[tuple[str, ...]]]:
    """Makes a green run, and then a red one that goes on to search. Returns the search's timings and its culprits."""
    jaxwatch = Jaxwatch(bench, breakage.suite, breakage.requirements)
    jaxwatch.run(breakage.ends[:1])
    red = jaxwatch.run(breakage.ends[1:], code=1)
    first_failed, retries_ended = jaxwatch.first_and_last_attempt_ends()
    culprits = [(culprit["package"], culprit["last_good"], culprit["first_bad"]) for culprit in red.json["culprits"]]
    proof = "proved jax {} → {};".format(*breakage.culprit)
    proved = next((moment for moment, line in red.progress if proof in line), red.ended)
    return {names.OURS: proved - retries_ended, names.TO_EXIT: red.ended - first_failed}, culprits


def _halve(bench: Bench, breakage: Breakage, tests: Collection[str]) -> Timed:
    """Times the halving script on these tests."""
    project = bench.checkout(breakage.suite, "script")
    good, bad = breakage.ends
    releases = bench.index.releases("jax")
    versions = [
        good,
        *(release.version for release in releases_between(releases, good, bad) if not release.yanked),
        bad,
    ]
    dated = (f"{version} {window_end(releases, version, datetime.now(UTC)).isoformat()}\n" for version in versions)
    (project.parent / "releases.txt").write_text("".join(dated), "utf-8")
    # Reading the project's requirements from its files at each step would build it each time.
    build = "setup.py" if (project / "setup.py").exists() else "pyproject.toml"
    declared = bench.run(["uv", "pip", "compile", "--no-deps", "--no-header", "--no-annotate", build], project)
    lines = [line.partition("==")[0] for line in declared.printed.splitlines()]
    (project.parent / "requirements.in").write_text("\n".join([*lines, *breakage.requirements, "pytest"]), "utf-8")
    return bench.run([Path(__file__).with_name("halve.sh"), sys.executable, *tests], project)


def measure_culprit(bench: Bench, scores: Scores, breakage: Breakage) -> None:
    """Measures the `culprit` row, and checks that jaxwatch and the script both blame the right release."""
    suite = breakage.suite
    warmed = bench.warm_marker(breakage)
    if not warmed.exists():
        _search(bench, breakage)
        _halve(bench, breakage, [breakage.failing_test])
        warmed.touch()
    seconds, culprits = _search(bench, breakage)
    for name, taken in seconds.items():
        scores.add("culprit", suite.name, name, taken)
    if culprits != [("jax", *breakage.culprit)]:
        scores.report_problem(f"{suite.name}: jaxwatch blamed {culprits}")
    for name, tests in ((names.SUITE_SCRIPT, suite.tests), (names.TEST_SCRIPT, [breakage.failing_test])):
        timed = _halve(bench, breakage, tests)
        scores.add("culprit", suite.name, name, timed.seconds)
        if tuple(timed.printed.split()) != breakage.culprit:
            scores.report_problem(f"{suite.name}: the {name} blamed {timed.printed.strip()}")
