"""jaxwatch and tox, each set up for one suite."""

import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench import Bench, Timed
from cases import Suite
from junitparser import JUnitXml
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import Database
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow

Outcomes = dict[tuple[str, str], str]  # by jax release and test
Pins = Mapping[str, Sequence[str]]  # by jax release


class Jaxwatch:
    """With its defaults, an empty history, and nothing cached about the project."""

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
        """Of the latest run."""
        with self._store() as session:
            cells = select(CellRow).where(CellRow.run_id == select(func.max(CellRow.run_id)).scalar_subquery())
            return {
                (row.cell.choices["jax"], _dotted(test)): outcome.value
                for row in session.scalars(cells).all()
                for test, outcome in load_result(session, row.result).report.outcomes.items()
            }

    def pins(self) -> Pins:
        with self._store() as session:
            return {
                row.cell.choices["jax"]: [
                    f"{package.name}=={package.version}" for package in load_result(session, row.result).lock.installed
                ]
                for row in session.scalars(select(CellRow)).all()
            }

    def turned_red(self) -> tuple[float, float]:
        """When the latest run's first attempt ended, and when its retries had."""
        with self._store() as session:
            latest = select(func.max(CellRow.id)).scalar_subquery()
            ends = session.scalars(select(AttemptRow.finished).join(JobRow).where(JobRow.cell_id == latest)).all()
            return min(ends), max(ends)


def _dotted(test: str) -> str:
    path, _, inside = test.partition("::")
    return ".".join([*path.removesuffix(".py").split("/"), *inside.split("::")])


class Tox:
    """One wheel for all environments, linked from uv's cache, with nothing to resolve. Python keeps its bytecode."""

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
            env_list = {",".join(map(_name, pins))}
            [testenv]
            package = wheel
            wheel_build_env = .pkg
            deps = -r ../{{env_name}}.txt
            pass_env = JAX_PLATFORMS
            commands = python -m pytest --junitxml=../{{env_name}}.xml {" ".join(suite.tests)}
        """
        (self.project / "tox.ini").write_text(textwrap.dedent(settings + cache * compilation_cache), "utf-8")
        for release, lines in pins.items():
            (self.project.parent / f"{_name(release)}.txt").write_text("\n".join(lines), "utf-8")

    def run(self, releases: Sequence[str], *options: str) -> Timed:
        self._releases = releases
        command = ["tox", "run-parallel", "--parallel", "auto", "--parallel-no-spinner"]
        return self._bench.run([*command, "-e", ",".join(map(_name, releases)), *options], self.project)

    def python(self, release: str) -> Path:
        return self.project / ".tox" / _name(release) / "bin" / "python"

    def outcomes(self) -> Outcomes:
        return {
            (release, f"{case.classname}.{case.name}"): (
                "skipped" if case.is_skipped else "passed" if case.is_passed else "failed"
            )
            for release in self._releases
            for suite in JUnitXml.fromfile(str(self.project.parent / f"{_name(release)}.xml"))
            for case in suite
        }


def _name(release: str) -> str:
    return f"jax_{release.replace('.', '_')}"
