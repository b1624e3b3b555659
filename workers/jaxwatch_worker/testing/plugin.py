"""Puts the pytest plugin into an environment, and collects what it wrote."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.verdict.pytest_events import Observed, Stream, observe
from jaxwatch_core.verdict.pytest_observations import metrics_in, remarks_in
from jaxwatch_worker.environment.create import Environment
from jaxwatch_worker.executors.base import INJECTED
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.distributions import site_of
from jaxwatch_worker.testing.unread_variables import unread_variables
from jaxwatch_worker.workspace.attempt_paths import rewrites_for
from jaxwatch_worker.workspace.context import AttemptContext

PLUGIN = "jaxwatch_pytest"
_STDERR_KEPT = 20_000
_RUNNERS = {"pytest", "pluggy", "pytest-xdist"}


class PytestPlugin:
    def __init__(self, context: AttemptContext, task: SuiteTask, lock: Lock, environment: Environment) -> None:
        self._environment = environment
        self._site = site_of(environment.python)
        self._plugin, self._reports = context.new_folder("plugin"), context.new_folder("reports")
        recipe = task.recipe
        self._variables = [name for name, value in recipe.env.items() if value is not None]
        self.watched = environment.watched_versions(recipe, lock)
        settings = {
            "reports": str(self._reports),
            "root": str(environment.root),
            "site": str(self._site),
            "prefix": str(environment.python.parents[1]),
            "backend": recipe.accelerator.kind,
            "versions": self.watched
            | {one.name: one.version for one in lock.packages if one.provided and release_group(one.name) == "jax"},
            "modules": environment.modules_of(self.watched),
            "attempt_paths": rewrites_for(context.folder),
            "parse_absl_flags": recipe.parse_absl_flags,
            "only": task.only.ids,
            "shard": None if task.shard is None else (task.shard, recipe.shards, task.placement),
            "known_failures": [pattern_of(glob) for glob in recipe.known_failures],
        }
        (self._plugin / "settings.json").write_text(json.dumps(settings), encoding="utf-8")
        modules = [PLUGIN, "jaxwatch_guard", "jaxwatch_options", "jaxwatch_observations", "jaxwatch_selection"]
        if recipe.run:
            modules.append("sitecustomize")
        for module in modules:
            shutil.copy(INJECTED / f"{module}.py", self._plugin)
        # As an entry point, it loads even where a script has cleared the variables.
        info = self._plugin / f"{PLUGIN}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n", encoding="utf-8")
        (info / "entry_points.txt").write_text(f"[pytest11]\n{PLUGIN} = {PLUGIN}\n", encoding="utf-8")
        (self._site / f"{PLUGIN}.pth").write_text(f"{self._plugin}\n", encoding="utf-8")

    def add_to_variables(self, found: Mapping[str, str]) -> dict[str, str]:
        """Through variables, it also loads in an environment of a script's own, and reports that."""
        plugins = ",".join(filter(None, [PLUGIN, found.get("PYTEST_PLUGINS")]))
        return variables.prepend(found, "PYTHONPATH", self._plugin) | {"PYTEST_PLUGINS": plugins}

    def collect(self) -> Observed:
        streams, project = list(self._streams()), self._environment.project
        events = [event for stream in streams for event in stream.events]
        modules = {
            top.removesuffix(".py"): name
            for name, one in self._environment.distributions.items()
            for top in one.top_level
            if one is not project and name not in _RUNNERS
        }
        observed = observe(streams, self._locate)
        observed.metrics = metrics_in(events)
        observed.remarks = remarks_in(events, self._locate, modules, self.watched, self._source_of).but(
            unread=unread_variables(self._variables, self.watched, self._environment.distributions)
        )
        return observed

    def _source_of(self, file: str) -> str:
        path = self._environment.root / file
        is_inside = path.resolve().is_relative_to(self._environment.root.resolve()) and path.is_file()
        return path.read_text(encoding="utf-8-sig", errors="replace") if is_inside else ""

    def _streams(self) -> Iterator[Stream]:
        for file in sorted(self._reports.glob("*.jsonl"), key=lambda file: file.stat().st_mtime_ns):
            events = []
            with file.open("rb") as lines, suppress(ValueError):  # a crash may cut the last line short
                for line in lines:
                    events.append(json.loads(line))
            stderr = b""
            with suppress(FileNotFoundError), file.with_suffix(".stderr").open("rb") as captured:
                captured.seek(max(0, captured.seek(0, 2) - _STDERR_KEPT))
                stderr = captured.read()
            yield Stream(events, stderr.decode(errors="replace"), died_at_exit=file.with_suffix(".exiting").exists())

    @cached_property
    def _owners(self) -> dict[str, str]:
        distributions = self._environment.distributions.items()
        return {path: name for name, one in distributions for path in (*one.top_level, *one.python_files)}

    def _locate(self, path: str, line: int, function: str) -> Frame | None:
        project = self._environment.project
        if "<" in path:
            return None
        if (inside := path.removeprefix(f"{self._environment.root}/")) != path:
            return Frame(path=inside, line=line, function=function)
        inside = path.removeprefix(f"{self._site}/")
        owner = self._owners.get(inside) or self._owners.get(inside.partition("/")[0])
        if owner is None or owner in _RUNNERS:
            return None
        return Frame(
            path=inside, line=line, function=function, package=None if project and owner == project.name else owner
        )
