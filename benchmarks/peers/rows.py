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

from jaxwatch_core.model.releases import between, window_end

_ALL_RELEASES = (*MATRIX, NEW_RELEASE)
_REPEATS_OF_A_SHORT_RUN = 3


def _pins(bench: Bench, suite: Suite) -> Pins:
    """The packages that jaxwatch chooses, which the peers are then given. Also warms both sides' package caches."""
    jaxwatch = Jaxwatch(bench, replace(suite, tests=("nothing_test.py",)))
    (jaxwatch.project / "nothing_test.py").write_text("def test_nothing(): pass", "utf-8")
    jaxwatch.run(_ALL_RELEASES)
    pins = jaxwatch.pins()
    if not (warmed := bench.warmed(pins)).exists():
        Tox(bench, suite, pins).run(_ALL_RELEASES, "--notest")
        warmed.touch()
    return pins


def _steps(tool: Jaxwatch | Tox, suite: Suite, rows: Collection[str]) -> Iterator[tuple[str, Timed]]:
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
    pins = _pins(bench, suite)
    tox, jaxwatch = Tox(bench, suite, pins), Jaxwatch(bench, suite)
    tools = {names.TOX: tox, names.OURS: jaxwatch, names.CACHED_TOX: Tox(bench, suite, pins, compilation_cache=True)}
    for name, tool in tools.items() if set(rows) - {"cell", "culprit"} else ():
        for row, timed in _steps(tool, suite, rows):
            if row in rows:
                scores.add(row, suite.name, name, timed.seconds)
            if tool is jaxwatch:
                scores.compare(f"{suite.name}, {row}", tox.outcomes(), jaxwatch.outcomes())
                ran = sum(not cell["reused"] for cell in timed.json["cells"])
                if ran != {"unchanged": 0, "release": 1}.get(row, len(MATRIX)):
                    scores.complain(f"{suite.name}, {row}: jaxwatch ran {ran} cells")
    if "cell" in rows and suite.is_large:
        for tool in (tox, jaxwatch) if "release" not in rows else ():
            tool.run([NEW_RELEASE])
        bare = bench.run([tox.python(NEW_RELEASE), "-m", "pytest", *suite.tests], tox.project)
        scores.add("cell", suite.name, names.BARE, bare.seconds)
        for name, options in ((names.OURS, ()), (names.FRESH, ("--fresh",))):
            edit(jaxwatch.project, suite)
            scores.add("cell", suite.name, name, jaxwatch.run([NEW_RELEASE], *options).seconds)
            scores.compare(f"{suite.name}, one cell, {name}", tox.outcomes(), jaxwatch.outcomes())
    if any(pins[release] != lines for release, lines in jaxwatch.pins().items()):
        scores.complain(f"{suite.name}: the peers had other packages")


def _search(bench: Bench, breakage: Breakage) -> tuple[dict[str, float], list[tuple[str, ...]]]:
    """A green run, and then a red one, which goes on to search."""
    jaxwatch = Jaxwatch(bench, breakage.suite, breakage.requirements)
    jaxwatch.run(breakage.ends[:1])
    red = jaxwatch.run(breakage.ends[1:], code=1)
    failed, settled = jaxwatch.turned_red()
    culprits = [(one["package"], one["last_good"], one["first_bad"]) for one in red.json["culprits"]]
    proof = "proved jax {} → {};".format(*breakage.culprit)
    proved = next((moment for moment, line in red.progress if proof in line), red.ended)
    return {names.OURS: proved - settled, names.TO_EXIT: red.ended - failed}, culprits


def _halve(bench: Bench, breakage: Breakage, tests: Collection[str]) -> Timed:
    project, (good, bad) = bench.checkout(breakage.suite, "script"), breakage.ends
    releases = bench.catalogue.releases("jax")
    versions = [good, *(one.version for one in between(releases, good, bad) if not one.yanked), bad]
    dated = (f"{one} {window_end(releases, one, datetime.now(UTC)).isoformat()}\n" for one in versions)
    (project.parent / "releases.txt").write_text("".join(dated), "utf-8")
    # Reading the project's requirements from its files at each step would build it each time.
    build = "setup.py" if (project / "setup.py").exists() else "pyproject.toml"
    declared = bench.run(["uv", "pip", "compile", "--no-deps", "--no-header", "--no-annotate", build], project)
    lines = [line.partition("==")[0] for line in declared.printed.splitlines()]
    (project.parent / "requirements.in").write_text("\n".join([*lines, *breakage.requirements, "pytest"]), "utf-8")
    return bench.run([Path(__file__).with_name("halve.sh"), sys.executable, *tests], project)


def measure_culprit(bench: Bench, scores: Scores, breakage: Breakage) -> None:
    suite = breakage.suite
    if not (warmed := bench.warmed(breakage)).exists():
        _search(bench, breakage)
        _halve(bench, breakage, [breakage.failing_test])
        warmed.touch()
    seconds, culprits = _search(bench, breakage)
    for name, taken in seconds.items():
        scores.add("culprit", suite.name, name, taken)
    if culprits != [("jax", *breakage.culprit)]:
        scores.complain(f"{suite.name}: jaxwatch blamed {culprits}")
    for name, tests in ((names.SUITE_SCRIPT, suite.tests), (names.TEST_SCRIPT, [breakage.failing_test])):
        timed = _halve(bench, breakage, tests)
        scores.add("culprit", suite.name, name, timed.seconds)
        if tuple(timed.printed.split()) != breakage.culprit:
            scores.complain(f"{suite.name}: the {name} blamed {timed.printed.strip()}")
