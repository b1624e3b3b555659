"""Runs one suite: checks out the source, resolves a lock, builds the environment, runs the tests and judges them."""

import platform
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from jaxwatch_core.matrix.published import notes_on_release
from jaxwatch_core.matrix.xla_flags import FLAG_VARIABLES
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.devices import Device, cuda_in, device_variables, groups_for
from jaxwatch_core.model.lock import Lock, difference
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.results import Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scheduling.shards import hash_seed
from jaxwatch_core.scripts.judge_script import judge_script
from jaxwatch_core.suite_status.judge import command_failure, failure_summary, judge, status_of_command
from jaxwatch_core.suite_status.partial import nothing_selected
from jaxwatch_core.suite_status.reuse import reuse_key
from jaxwatch_worker.cache.compiled import CompilationCache
from jaxwatch_worker.environment.create import Environment, build_environment
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.environment.suite_requirements import read_requirements
from jaxwatch_worker.environment.worked_out import resolve_cell
from jaxwatch_worker.executors.base import INJECTED, Purpose, Unavailable
from jaxwatch_worker.executors.mounted_folder import sanitize_folder
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.distributions import Distribution, installed_in, site_of
from jaxwatch_worker.installer.interpreters import find_interpreter
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.checkout import check_out_project
from jaxwatch_worker.tasks.missing_requirements import mark_missing
from jaxwatch_worker.testing import junit
from jaxwatch_worker.testing.notebook import notebook_command
from jaxwatch_worker.testing.plugin import PytestPlugin
from jaxwatch_worker.testing.script_output import ScriptOutput
from jaxwatch_worker.testing.watched_lines import WatchedLines
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import holding_devices, raise_if_device_fault, verify_devices

_DEVICE_CHECK_SECONDS = 300
# Returns the job that recently passed with this reuse key, if there is one.
FindReusable = Callable[[str], int | None]


def installer_for(context: AttemptContext, recipe: Recipe, revision: Revision) -> Installer:
    """Checks out the project, and returns an installer for it. Every task that may run its code starts here.

    This is where a revision that is not trusted loses its secrets and is put into containers.
    """
    policy = context.machine.containers
    if not revision.trusted:
        context.mark_untrusted()
    elif missing := [name for name in recipe.secrets if name not in variables.secrets_of(recipe)]:
        raise Unavailable(f"The suite needs the secret {missing[0]}. Set that variable for the worker.")
    context.log.secrets |= set(variables.secrets_of(recipe).values())
    if recipe.image or policy.always or not revision.trusted:
        context.use_containers((recipe.image or policy.image).replace("{python}", recipe.python), recipe.indexes)
    interpreter = find_interpreter(context, recipe.python, any_will_do=recipe.any_python and bool(recipe.image))
    context.start_phase("fetching")
    root = check_out_project(context, recipe.source, recipe.indexes, revision)
    if not revision.trusted:
        sanitize_folder(context.folder)
    listed = read_requirements(context, recipe, revision, root)
    return Installer(context, recipe.indexes, interpreter, root, revision, listed=listed)


@cache
def _this_machine() -> str:
    """Returns a digest of the kind of processor and of the code that observes tests. Reuse needs both to match."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    model = sorted({line for line in lines if line.startswith(("model name", "CPU part", "flags", "Features"))})
    return digest(platform.platform(), model, [file.read_text("utf-8") for file in sorted(INJECTED.glob("*.py"))])


def device_groups(context: AttemptContext, recipe: Recipe, lock: Lock) -> list[list[Device]]:
    """Returns the groups of this machine's devices on which the suite could run. A CPU suite needs none."""
    if recipe.accelerator.kind == "cpu":
        return []
    groups = groups_for(recipe.accelerator, context.machine.hardware.survey().devices, cuda_in(lock.by_name))
    if not groups:
        raise_if_device_fault(context)
        raise Unavailable(f"This machine has no {recipe.accelerator} device that the environment can use.")
    return groups


def run_suite(context: AttemptContext, task: SuiteTask, find_reusable: FindReusable) -> SuiteResult:
    """Runs a task's tests, unless the task allows reuse and an earlier job passed with nothing changed since."""
    installer = installer_for(context, task.recipe, task.revision)
    lock = task.environment
    is_fresh = not task.may_reuse and not isinstance(lock, Lock)  # a retry or a probe has its lock
    if not isinstance(lock, Lock):
        request = lock
        try:
            lock = resolve_cell(installer, task.recipe, task.revision, request, use_cache=task.may_reuse)
        except Uninstallable as error:
            broken = CellResolver(installer, task.recipe, task.revision, request).broken_bounds()
            return SuiteResult(status=Status.UNINSTALLABLE, reason=str(error), broken_bounds=broken)
    context.progress.record_lock(lock, task.recipe)
    groups = device_groups(context, task.recipe, lock)
    devices = sorted({(device.model, device.driver) for group in groups for device in group})
    given = variables.for_suite(task.recipe, context.variables(), context.trusted)
    given = {name: value.replace(str(context.folder), "") for name, value in given.items()}
    machine = (_this_machine(), installer.interpreter, devices)
    key = reuse_key(task, lock, given, machine)
    if key and task.may_reuse and (earlier := find_reusable(key)):
        context.log.write_line(f"Nothing has changed since job {earlier} passed, so its result stands.")
        return SuiteResult(status=Status.PASSED, lock=lock, reuse_key=key, reused_from=earlier)
    try:
        environment = build_environment(installer, task.recipe, lock, rebuild=is_fresh)
    except Uninstallable as error:
        return SuiteResult(status=Status.UNINSTALLABLE, reason=str(error), lock=lock)
    flags = [given.get(name) for name in FLAG_VARIABLES.values()]
    compilations = CompilationCache(context, task, lock, environment.root, (machine, flags))
    result = SuiteRun(context, task, lock, environment, compilations).run(groups)
    installed = _versions(installed_in(environment.python))
    drift = difference(environment.versions, installed)
    result = mark_missing(installer, task, lock, result)
    notes = [*notes_on_release(task.recipe, task.revision), *result.notes]
    notes += [f"The suite itself changed the environment: {change}" for change in drift]
    for model, driver in devices:
        notes.append(f"Ran on {model}, driver {driver}" if driver else f"Ran on {model}")
    if not f"{installer.interpreter.version}.".startswith(f"{task.recipe.python}."):
        notes.append(f"Ran on the image's Python, {installer.interpreter.version}")
    from_the_image = {package.name: package.version for package in lock.packages if package.provided}
    return result.but(
        lock=lock, installed=from_the_image | installed, notes=tuple(notes), reuse_key=None if drift else key
    )


def _versions(installed: Mapping[str, Distribution]) -> dict[str, str]:
    return {name: distribution.version for name, distribution in installed.items()}


@dataclass
class SuiteRun:
    """A suite in an environment that has been built, ready to be set up and run."""

    context: AttemptContext
    task: SuiteTask
    lock: Lock
    environment: Environment
    compilations: CompilationCache | None = None

    def __post_init__(self) -> None:
        recipe = self.recipe = self.task.recipe
        given = variables.for_suite(recipe, self.context.variables(), self.context.trusted)
        self.variables = variables.activate(self.environment.python, recipe.indexes, given)
        if self.task.shard is not None:
            seed = hash_seed(recipe.context, self.task.revision.content, self.lock.identity)
            self.variables.setdefault("PYTHONHASHSEED", seed)
        self.workdir = self.environment.root / recipe.workdir
        if self.context.trusted:
            self._mount_persistent_folders()

    def _mount_persistent_folders(self) -> None:
        """Puts the folders that `persist` names into the attempt's home. They are kept for each project."""
        for path in self.recipe.persist:
            stored = self.context.cache_entry("persist", digest(self.recipe.project, self.recipe.source.location, path))
            stored.mkdir(exist_ok=True)
            mount_point = Path(self.context.variables()["HOME"], path)
            shutil.rmtree(mount_point, ignore_errors=True)  # what the project's build left there
            mount_point.parent.mkdir(parents=True, exist_ok=True)
            self.context.executor.mount(stored, mount_point)

    def set_up(self) -> SuiteResult | None:
        """Runs the suite's `setup` commands. Returns a result only if one of them fails."""
        if not self.workdir.is_dir():
            raise Uninstallable(f"The project has no folder '{self.recipe.workdir}', which `workdir` names.")
        for command in self.recipe.setup:
            self.context.start_phase("setting up")
            process = self.context.run_script(command, self.variables | variables.NO_DEVICES, self.workdir)
            if process.code:
                report = Report(failures=(command_failure(f"setup `{command.strip()}`", process),))
                return SuiteResult(status=status_of_command(process), reason=failure_summary(report), report=report)
        return None

    @cached_property
    def command(self) -> str:
        """The shell command that runs the tests."""
        if self.recipe.script and self.recipe.script.notebook:
            return notebook_command(self.environment, self.workdir / self.recipe.script.notebook)
        if self.recipe.run:
            return self.recipe.run
        # `python -m` puts the source first on the path, where it would hide the project's compiled modules.
        project = self.environment.project
        is_compiled = project and any(file.endswith((".so", ".dylib")) for file in project.files)
        pytest = "pytest" if is_compiled else "python -m pytest"
        return f"{pytest} --continue-on-collection-errors {self.recipe.pytest}".strip()

    def run(self, groups: Sequence[Sequence[Device]]) -> SuiteResult:
        """Sets the suite up, and tests it on one of these groups of devices, held only while the tests run."""
        context, accelerator = self.context, self.recipe.accelerator
        context.timeout = self.recipe.timeout
        if failed := self.set_up():
            return failed
        if not groups:
            return self._test(self.variables | device_variables([]), verified=True)
        context.start_phase(f"waiting for {accelerator}")
        with holding_devices(context.machine.hardware, groups, accelerator.count, context.stop) as context.devices:
            try:
                chips, is_contained = len(context.machine.hardware.tpu_chips()), bool(context.executor.image)
                given = self.variables | device_variables(context.devices, chips, renumbered=is_contained)
                context.timeout = max(context.timeout, _DEVICE_CHECK_SECONDS)
                verified = verify_devices(context, self.environment.python, given, accelerator)
                context.timeout = self.recipe.timeout
                result = self._test(given, verified)
                if not result.status.is_green:
                    raise_if_device_fault(context)
                return result
            finally:
                context.devices = ()

    def _test(self, given: Mapping[str, str], verified: bool) -> SuiteResult:
        """Runs the command and judges it, and learns which of the task's watched lines it did not reach."""
        if not self.task.watched:
            return self._run_and_judge(given, verified)
        environment = self.environment
        lines = WatchedLines(self.task.watched, environment.root, environment.project, self.context.new_folder("lines"))
        lines.install(site_of(environment.python))
        result = self._run_and_judge(given, verified)
        ran_to_its_end = result.status in (Status.PASSED, Status.FAILED) and not result.report.wrong_environment
        return result.but(unreached=lines.unreached(ran_to_its_end))

    def _run_and_judge(self, given: Mapping[str, str], verified: bool) -> SuiteResult:
        """Runs the command and judges it. `verified` says whether jax could start on the devices."""
        recipe, root = self.recipe, self.environment.root
        for stale in junit.matching_files(root, recipe.junit):
            stale.unlink()
        environments = self._environments_in_the_project()
        plugin = PytestPlugin(self.context, self.task, self.lock, self.environment)
        given = {**given, **(self.compilations.open(given) if self.compilations else {})}
        command, output = self.command, ScriptOutput(self.context)
        self.context.start_phase("testing")
        process = self.context.run_script(
            command,
            plugin.add_to_variables(given),
            self.workdir,
            Purpose.TESTING,
            output.write if recipe.script else None,
        )
        observed = plugin.collect()
        junit.read_reports(root, recipe.junit, recipe.known_failures, observed)
        installed = installed_in(self.environment.python)
        for name, locked in plugin.watched.items():
            version = installed[name].version if name in installed else "removed"
            if version != locked:
                observed.mismatches.append(f"{name} was {version}, not {locked}")
        for made in sorted(self._environments_in_the_project() - environments):
            observed.mismatches.append(f"the script made another Python environment, {made.parent.relative_to(root)}")
        if not verified and process.code == 0:
            observed.mismatches.append(f"jax could not start on the {recipe.accelerator}")
        if recipe.script:
            result = judge_script(recipe.script.name, observed, process, plugin.script_traces())
            return output.add_to(result, self.task, self.lock)
        needs_tests = not recipe.exit_code_only or bool(self.task.part and observed.sessions)
        result = judge(observed, process, needs_tests=needs_tests, known_exit=bool(recipe.junit))
        if self.compilations:
            self.compilations.close(result, process.output, is_intact=_versions(installed) == self.environment.versions)
        if self.task.part and self.task.part.arguments and not observed.sessions and result.status.is_green:
            return nothing_selected("This suite runs no pytest, so the arguments select none of its tests.")
        return result

    def _environments_in_the_project(self) -> set[Path]:
        """Finds the virtual environments in the project. Tests that a script runs in one may escape the plugin."""
        return set(self.environment.root.rglob("pyvenv.cfg")) if self.recipe.run else set()
