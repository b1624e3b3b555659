"""jaxwatch and tox, each set up for one suite."""

import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench import Bench, Timed
from cases import Suite
from junitparser import JUnitXml, TestCase
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import Database
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow

Outcomes = dict[tuple[str, str], str]  # by jax release and test
Pins = Mapping[str, Sequence[str]]  # by jax release


class Jaxwatch:
    """Runs jaxwatch with its defaults. It starts with an empty history, and nothing cached about the project."""

    def __init__(self, bench: Bench, suite: Suite, requirements: Sequence[str] = ()) -> None:
        self._bench = bench
        self._keys = {"source": "project", "requirements": requirements}
        self._tests = " ".join(suite.tests)
        self.project = bench.checkout(suite, "jaxwatch")
        bench.forget_projects()

    def run(self, releases: Sequence[str], *options: str, code: int = 0) -> Timed:
        suite = {"pytest": self._tests}
        keys = self._keys | {"matrix": {"packages": {"jax": releases}}, "suites": {"unit": suite}}
        (self.project.parent / "matrix.yaml").write_text(json.dumps({"projects": {"project": keys}}), "utf-8")
        command = [Path(sys.executable).with_name("jaxwatch"), "run", "--json", *options]
        return self._bench.run(command, self.project.parent, code=code)

    @contextmanager
    def _store(self) -> Iterator[Session]:
        url = f"sqlite:///{self.project.parent / '.jaxwatch' / 'jaxwatch.db'}"
        with closing(Database(url)) as database, database.reading() as session:
            yield session

    def outcomes(self) -> Outcomes:
        """Returns the outcome of each test in the latest run."""
        with self._store() as session:
            cells = select(CellRow).where(CellRow.run_id == select(func.max(CellRow.run_id)).scalar_subquery())
            return {
                (row.cell.choices["jax"], _dotted(test)): outcome.value
                for row in session.scalars(cells).all()
                for test, outcome in load_result(session, row.result).report.outcomes.items()
            }

    def pins(self) -> Pins:
        """Returns the packages that jaxwatch installed with each release of jax."""
        with self._store() as session:
            return {
                row.cell.choices["jax"]: [
                    f"{package.name}=={package.version}" for package in load_result(session, row.result).lock.installed
                ]
                for row in session.scalars(select(CellRow)).all()
            }

    def first_and_last_attempt_ends(self) -> tuple[float, float]:
        """Returns when the latest cell's first attempt ended, and when its last retry did."""
        with self._store() as session:
            latest = select(func.max(CellRow.id)).scalar_subquery()
            ends = session.scalars(select(AttemptRow.finished).join(JobRow).where(JobRow.cell_id == latest)).all()
            return min(ends), max(ends)


def _dotted(test: str) -> str:
    """Writes a pytest id as JUnit names it: `a/b.py::C::d` becomes `a.b.C.d`."""
    path, _, inside = test.partition("::")
    return ".".join([*path.removesuffix(".py").split("/"), *inside.split("::")])


class Tox:
    """Runs tox-uv at its fastest.

    It builds one wheel for all environments, links packages from uv's cache, and has nothing to resolve. Python keeps
    its bytecode.
    """

    def __init__(self, bench: Bench, suite: Suite, pins: Pins, compilation_cache: bool = False) -> None:
        self._bench = bench
        self.project = bench.checkout(suite, "tox-cached" if compilation_cache else "tox")
        self._releases: Sequence[str] = ()
        cache = """
            set_env =
                JAX_COMPILATION_CACHE_DIR = {work_dir}/compiled
                JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS = 0
                JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES = -1
        """
        settings = f"""
            [tox]
            env_list = {",".join(map(_env_name, pins))}
            [testenv]
            package = wheel
            wheel_build_env = .pkg
            deps = -r ../{{env_name}}.txt
            pass_env = JAX_PLATFORMS
            commands = python -m pytest --junitxml=../{{env_name}}.xml {" ".join(suite.tests)}
        """
        if compilation_cache:
            settings += cache
        (self.project / "tox.ini").write_text(textwrap.dedent(settings), "utf-8")
        for release, lines in pins.items():
            (self.project.parent / f"{_env_name(release)}.txt").write_text("\n".join(lines), "utf-8")

    def run(self, releases: Sequence[str], *options: str) -> Timed:
        self._releases = releases
        command = ["tox", "run-parallel", "--parallel", "auto", "--parallel-no-spinner"]
        return self._bench.run([*command, "-e", ",".join(map(_env_name, releases)), *options], self.project)

    def python(self, release: str) -> Path:
        return self.project / ".tox" / _env_name(release) / "bin" / "python"

    def outcomes(self) -> Outcomes:
        return {
            (release, f"{case.classname}.{case.name}"): _outcome_of(case)
            for release in self._releases
            for suite in JUnitXml.fromfile(str(self.project.parent / f"{_env_name(release)}.xml"))
            for case in suite
        }


def _outcome_of(case: TestCase) -> str:
    if case.is_skipped:
        return "skipped"
    return "passed" if case.is_passed else "failed"


def _env_name(release: str) -> str:
    return f"jax_{release.replace('.', '_')}"
