"""Puts jaxwatch's pytest plugin into an environment, and collects what the plugin wrote.

The plugin is `injected/jaxwatch_pytest.py`, with the modules that it imports. It reads its settings from a JSON file,
and each pytest process writes a file of events, one JSON object a line. The core's `verdict` package reads those.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scripts.judge_script import ScriptTraces
from jaxwatch_core.suite_status.pytest_events import ObservedTests, Stream, observe
from jaxwatch_core.suite_status.pytest_observations import Event, metrics_in, observations_in
from jaxwatch_worker.environment.create import Environment
from jaxwatch_worker.executors.base import INJECTED
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.distributions import site_of
from jaxwatch_worker.testing.live_counts import TestCounter
from jaxwatch_worker.testing.unread_variables import unread_variables
from jaxwatch_worker.workspace.attempt_paths import rewrites_for
from jaxwatch_worker.workspace.context import AttemptContext

PLUGIN = "jaxwatch_pytest"
_PLUGIN_MODULES = (
    PLUGIN,
    "jaxwatch_guard",
    "jaxwatch_observations",
    "jaxwatch_options",
    "jaxwatch_process",
    "jaxwatch_selection",
    "jaxwatch_part",
)
_CELL = re.compile(r"(?P<notebook>.+):cell (?P<cell>\d+)")  # as `injected/run_notebook.py` names one
_STDERR_BYTES_KEPT = 20_000
_RUNNER_PACKAGES = {"pytest", "pluggy", "pytest-xdist"}


class PytestPlugin:
    """The plugin, installed for one run of a suite. Run the suite with `add_to_variables`, and then `collect`."""

    def __init__(self, context: AttemptContext, task: SuiteTask, lock: Lock, environment: Environment) -> None:
        self._environment = environment
        self._site = site_of(environment.python)
        self._plugin_folder = context.new_folder("plugin")
        self._reports_folder = context.new_folder("reports")
        self._suite_variables = [name for name, value in task.recipe.env.items() if value is not None]
        self.watched = environment.watched_versions(task.recipe, lock)
        self._user_arguments = shlex.join(task.part.arguments) if task.part else ""
        if self._user_arguments:
            context.log.write_line(f"Every pytest also gets these arguments: {self._user_arguments}")
        if context.trusted:  # other code could put a link or a pipe among the reports while it runs
            context.progress.count_tests = TestCounter(self._reports_folder).tally
        self._write_settings(context, task, lock)
        self._install(checks_every_python=bool(task.recipe.run), is_script=bool(task.recipe.script))

    def _write_settings(self, context: AttemptContext, task: SuiteTask, lock: Lock) -> None:
        """Writes what the injected modules know as `SETTINGS`."""
        recipe, environment = task.recipe, self._environment
        jax_of_the_image = {
            package.name: package.version
            for package in lock.packages
            if package.provided and release_group(package.name) == "jax"
        }
        settings = {
            "reports": str(self._reports_folder),
            "root": str(environment.root),
            "site": str(self._site),
            "prefix": str(environment.python.parents[1]),
            "backend": recipe.accelerator.kind,
            "versions": self.watched | jax_of_the_image,
            "modules": environment.modules_of(self.watched),
            "attempt_paths": rewrites_for(context.folder),
            "parse_absl_flags": recipe.parse_absl_flags,
            "only": task.only.ids,
            "part": task.part.model_dump() if task.part else None,
            "shard": None if task.shard is None else (task.shard, recipe.shards, task.placement),
            "known_failures": [pattern_of(glob) for glob in recipe.known_failures],
        }
        (self._plugin_folder / "settings.json").write_text(json.dumps(settings), encoding="utf-8")

    def _install(self, checks_every_python: bool, is_script: bool) -> None:
        """Adds the plugin to the environment as an entry point, which loads even if a script clears the variables."""
        modules = list(_PLUGIN_MODULES)
        if checks_every_python:  # a `run` script may start Python without pytest
            modules.append("sitecustomize")
        for module in modules:
            shutil.copy(INJECTED / f"{module}.py", self._plugin_folder)
        info = self._plugin_folder / f"{PLUGIN}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n", encoding="utf-8")
        (info / "entry_points.txt").write_text(f"[pytest11]\n{PLUGIN} = {PLUGIN}\n", encoding="utf-8")
        arguments = (str(self._reports_folder), list(self._environment.modules_of(self.watched)), is_script)
        start_up = f"{self._plugin_folder}\nimport jaxwatch_process; jaxwatch_process.watch{arguments!a}\n"
        (self._site / f"{PLUGIN}.pth").write_text(start_up, encoding="utf-8")

    def add_to_variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns variables with which the plugin also loads in an environment of a script's own, to report that."""
        if self._user_arguments:
            base = {**base, "PYTEST_ADDOPTS": f"{base.get('PYTEST_ADDOPTS', '')} {self._user_arguments}".strip()}
        plugins = ",".join(filter(None, [PLUGIN, base.get("PYTEST_PLUGINS")]))
        return variables.prepend(base, "PYTHONPATH", self._plugin_folder) | {"PYTEST_PLUGINS": plugins}

    def collect(self) -> ObservedTests:
        """Returns all that the suite's pytest processes reported: outcomes, failures, metrics and observations."""
        streams = list(self._streams())
        events = [event for stream in streams for event in stream.events]
        observed = observe(streams, self._locate)
        observed.metrics = metrics_in(events)
        observations = observations_in(events, self._locate, self._dependency_modules(), self.watched, self._source_of)
        unread = unread_variables(self._suite_variables, self.watched, self._environment.distributions)
        observed.remarks = observations.but(unread=unread)
        return observed

    def script_traces(self) -> ScriptTraces:
        """Returns how each Python process of a script ended."""
        exits = [event for stream in self._streams() for event in stream.events if event["event"] == "exit"]
        crashes = (_read_tail(file) for file in self._reports_folder.glob("*.crash"))
        return ScriptTraces(exits, next(filter(None, crashes), ""), self._locate)

    def _streams(self) -> Iterator[Stream]:
        """Yields what each process wrote, in the order in which they last wrote."""
        for file in sorted(self._reports_folder.glob("*.jsonl"), key=lambda file: file.stat().st_mtime_ns):
            stderr = _read_tail(file.with_suffix(".stderr"))
            yield Stream(_read_events(file), stderr, died_at_exit=file.with_suffix(".exiting").exists())

    def _dependency_modules(self) -> dict[str, str]:
        """Maps each top-level module to its package, leaving out the project and the test runner."""
        return {
            top_level.removesuffix(".py"): name
            for name, distribution in self._environment.distributions.items()
            for top_level in distribution.top_level
            if distribution is not self._environment.project and name not in _RUNNER_PACKAGES
        }

    def _source_of(self, file: str) -> str:
        """Returns the text of one of the project's files, or nothing for a path that is not one."""
        path = self._environment.root / file
        if not path.resolve().is_relative_to(self._environment.root.resolve()) or not path.is_file():
            return ""
        return path.read_text(encoding="utf-8-sig", errors="replace")

    @cached_property
    def _package_by_path(self) -> dict[str, str]:
        return {
            path: name
            for name, distribution in self._environment.distributions.items()
            for path in (*distribution.top_level, *distribution.python_files)
        }

    def _locate(self, path: str, line: int, function: str) -> Frame | None:
        """Turns a frame of a traceback into one with a relative path and, outside the project, a package.

        Returns None for a frame that explains nothing: one of pytest, of the standard library or of generated code.
        """
        if "<" in path:
            return None
        root = f"{self._environment.root}/"
        if path.startswith(root):
            if in_a_cell := _CELL.fullmatch(path.removeprefix(root)):
                return Frame(path=in_a_cell["notebook"], cell=int(in_a_cell["cell"]), line=line, function=function)
            return Frame(path=path.removeprefix(root), line=line, function=function)
        in_site = path.removeprefix(f"{self._site}/")
        package = self._package_by_path.get(in_site) or self._package_by_path.get(in_site.partition("/")[0])
        if package is None or package in _RUNNER_PACKAGES:
            return None
        project = self._environment.project
        is_the_project = project is not None and package == project.name
        return Frame(path=in_site, line=line, function=function, package=None if is_the_project else package)


def _read_events(file: Path) -> list[Event]:
    events = []
    with file.open("rb") as lines, suppress(ValueError):  # a crash may cut the last line short
        for line in lines:
            events.append(json.loads(line))
    return events


def _read_tail(file: Path) -> str:
    with suppress(FileNotFoundError), file.open("rb") as opened:
        size = opened.seek(0, os.SEEK_END)
        opened.seek(max(0, size - _STDERR_BYTES_KEPT))
        return opened.read().decode(errors="replace")
    return ""
