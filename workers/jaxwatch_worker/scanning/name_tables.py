"""Keeps one table of names for each release and Python in the machine's cache, for all projects.

A table grows: a lookup that it cannot answer has the release installed and imported again. So that this stays rare,
each import also answers the lookups that any project has made of the package's other releases.
"""

import json
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.names import Answer, Description, NameState, ReleaseNames
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.protocol.tasks import NamesTask
from jaxwatch_core.scan.table import NameTable
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import installed_in
from jaxwatch_worker.installer.interpreters import installed_python
from jaxwatch_worker.scanning.environments import BareEnvironment, modules_in
from jaxwatch_worker.workspace.context import AttemptContext

_SCRIPT = INJECTED / "look_up_names.py"
_DESCRIBER = INJECTED / "describe_names.py"
_IMPORT_SECONDS = 600
_MOST_REMEMBERED = 5000
_PYTHON_MINORS = range(8, 25)
_NO_ANSWER = Answer(state=NameState.UNKNOWN, step=1, error="The release gave no answer.")
_FAILURE_SECONDS = 24 * 3600  # a new release of one of its dependencies may mend a release that does not import


@dataclass
class _Stored:
    """One entry of the cache: a release's environment and its table."""

    release: ReleaseNames | None = None  # without answers
    table: NameTable = field(default_factory=NameTable)

    @classmethod
    def read(cls, entry: Path) -> "_Stored":
        content = read_entry(entry)
        if not content:
            return cls()
        stored = json.loads(content)
        return cls(ReleaseNames(**stored["release"]), NameTable(**stored["table"]))

    def write(self, entry: Path) -> None:
        assert self.release
        write_entry(entry, json.dumps({"release": self.release.model_dump(), "table": vars(self.table)}).encode())

    def answers(self, lookups: Sequence[str]) -> dict[str, Answer | None]:
        return {lookup: self.table.answer(lookup) for lookup in lookups}


@cache
def _script_digest() -> str:
    return digest([script.read_text(encoding="utf-8") for script in (_SCRIPT, _DESCRIBER)])


def _table_name(context: AttemptContext, package: str, content: str, python: str) -> str:
    machine = (platform.system(), platform.machine(), context.executor.image)
    return digest(package, content, python, machine, _script_digest())


def cached_answer(context: AttemptContext, package: str, content: str, lookup: str) -> Answer | None:
    """Returns a release's answer on the newest Python for which a cached table has one. It installs nothing."""
    for minor in reversed(_PYTHON_MINORS):
        name = _table_name(context, package, content, f"3.{minor}")
        is_cached = (context.cache / "names" / name).exists()
        if is_cached and (answer := _Stored.read(context.cache_entry("names", name)).table.answer(lookup)):
            return answer
    return None


class NameTables:
    """Answers one task's lookups. Raises Uninstallable if the release does not install or import."""

    def __init__(self, context: AttemptContext, task: NamesTask) -> None:
        self._context = context
        self._task = task
        self._python = self._choose_python()
        self._environment: BareEnvironment | None = None
        self._lock: Lock | None = None

    def _entry(self, python: str, content: str) -> Path:
        return self._context.cache_entry("names", _table_name(self._context, self._task.package, content, python))

    def _choose_python(self) -> str:
        """Prefers a Python for which there is a table, and then one that needs no download."""
        pythons = self._task.pythons
        if len(pythons) == 1 or self._context.executor.image:
            return pythons[0]
        cached = (python for python in pythons if self._entry(python, self._task.content).exists())
        installed = (python for python in pythons if installed_python(self._context, python))
        return next(cached, None) or next(installed, pythons[0])

    def _resolve(self) -> tuple[BareEnvironment, Lock]:
        task = self._task
        if not (self._environment and self._lock):
            self._environment = BareEnvironment(self._context, task.recipe.but(python=self._python), task.revision)
            self._lock = self._environment.lock({task.package: task.choice}, task.now)
        return self._environment, self._lock

    def answer(self) -> ReleaseNames:
        task = self._task
        # What `nightly` or a branch stands for is known only once it is resolved.
        entry = self._entry(self._python, task.content or self._resolve()[1].identity)
        usual = self._remember_lookups()
        with self._context.lock_entry(entry):
            stored = _Stored.read(entry)
            answers = stored.answers(task.lookups)
            unanswered = [lookup for lookup, answer in answers.items() if answer is None]
            undescribed = [lookup for lookup in task.described if lookup not in stored.table.descriptions]
            if unanswered or undescribed or stored.release is None:
                with self._remembering_failure(entry, [*unanswered, *undescribed] if stored.release else undescribed):
                    usual = [lookup for lookup in usual if not stored.table.answer(lookup)]
                    self._extend(stored, unanswered, usual, undescribed)
                stored.write(entry)
                answers = stored.answers(task.lookups)
        assert stored.release
        plain = Answer()
        notable = {lookup: answer or _NO_ANSWER for lookup, answer in answers.items() if answer != plain}
        descriptions = {lookup: Description(**stored.table.descriptions.get(lookup, {})) for lookup in task.described}
        return stored.release.but(answers=notable, descriptions=descriptions)

    @contextmanager
    def _remembering_failure(self, entry: Path, cause: Sequence[str]) -> Iterator[None]:
        """Raises Uninstallable at once if the block lately did. `cause` has the lookups that may be to blame."""
        failure = self._context.cache_entry("names", digest(entry.name, self._task.recipe.indexes, cause))
        if reason := read_entry(failure, _FAILURE_SECONDS):
            raise Uninstallable(reason.decode())
        try:
            yield
        except Uninstallable as error:
            write_entry(failure, str(error).encode(errors="replace"))
            raise

    def _remember_lookups(self) -> list[str]:
        """Adds the task's lookups to those that this machine has lately made of the package, and returns them all."""
        entry = self._context.cache_entry("names", digest(self._task.package))
        with self._context.lock_entry(entry):
            known: list[str] = json.loads(read_entry(entry) or "[]")
            if new := sorted(set(self._task.lookups).difference(known)):
                known = [*known, *new][-_MOST_REMEMBERED:]
                write_entry(entry, json.dumps(known).encode())
        return known

    def _extend(self, stored: _Stored, lookups: Sequence[str], usual: Sequence[str], described: Sequence[str]) -> None:
        """Installs the release, and adds to its table what it says of these lookups and of the usual ones."""
        package = self._task.package
        environment, lock = self._resolve()
        python = environment.install(lock)
        installed = installed_in(python)
        # The package's own modules come last, so that they win over a dependency's of the same name.
        by_precedence = sorted(installed, key=lambda name: name == package)
        modules = {module: name for name in by_precedence for module in modules_in(installed[name])}
        own = [module for module, name in modules.items() if name == package]
        request = {"modules": own, "complete": list(stored.table.complete), "described": list(described)}
        try:
            table = self._import(python, request | {"lookups": [*lookups, *usual]})
        except Uninstallable:  # another project's lookup may have crashed Python
            table = self._import(python, request | {"lookups": list(lookups)})
        for module in own:
            is_main_module = len(own) == 1 or distribution_for(module) == package
            if is_main_module and (error := table.entries.get(f"{module}:", {}).get("error")):
                raise Uninstallable(f"It does not import. {error}")
        stored.table.extend(table)
        stored.release = ReleaseNames(
            version=installed[package].version,
            label=lock.labels[package],
            python=environment.interpreter.version,
            modules=modules,
            versions={name: distribution.version for name, distribution in installed.items()},
        )

    def _import(self, python: Path, request: object) -> NameTable:
        context = self._context
        context.start_phase(f"importing {self._task.package}")
        folder = context.new_folder("lookups")
        request_file, output = folder / "request.json", folder / "table.json"
        request_file.write_text(json.dumps(request), encoding="utf-8")
        context.timeout = _IMPORT_SECONDS
        argv: list[str | Path] = [python, "-I", "-B", context.share(_SCRIPT), request_file, output]
        argv.append(context.share(_DESCRIBER))
        exited = context.run(argv, context.variables() | variables.NO_DEVICES, folder, Purpose.TESTING)
        if exited.timed_out or context.signalled.is_set():
            raise JaxwatchError("Importing it was cut short.")
        if exited.code or output.is_symlink() or not output.is_file():
            raise Uninstallable(f"It does not import: Python ended with status {exited.code}.")
        return NameTable(**json.loads(output.read_bytes()))
