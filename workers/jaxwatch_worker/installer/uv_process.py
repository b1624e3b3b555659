"""Runs uv once, and turns a failure into the error that says whose fault it was.

The difference matters. A requirement that cannot be met is a fact about a cell, and a search may blame a package for
it. An index that cannot be reached, or a full disk, says nothing about the cell.
"""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.text import clip
from jaxwatch_core.suite_status.judge import ProcessExit, command_failure
from jaxwatch_worker.executors.base import Purpose
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import touch
from jaxwatch_worker.source.git import is_git_outage
from jaxwatch_worker.workspace.context import Argv, AttemptContext

# uv's exit code does not tell these apart, so they are known by its messages.
_CACHE_FAILED = re.compile(
    r"Failed to (write to|read from|initialize) (the )?(distribution |client )?cache|Hash mismatch", re.IGNORECASE
)
_OUTAGE = re.compile(
    r"error sending request|Request failed after|HTTP status server error|HTTP status client error \((408|429)"
    r"|operation timed out|network timeout|error decoding response",
    re.IGNORECASE,
)
_NOT_THE_PROJECTS_FAULT = re.compile(
    r"HTTP status client error|could not be queried|network was disabled"
    r"|No space left on device|Disk quota exceeded|Too many open files|Cannot allocate memory",
    re.IGNORECASE,
)
_BUILD_FAILED = re.compile(r"Failed to build `(?P<name>[^` =]+)|The build backend returned an error")


class UnexplainedFailure(Uninstallable):
    """uv failed, and not over a conflict between requirements. Damage to its cache could be the cause."""


class CacheFailure(JaxwatchError):
    """uv could not read or write its cache, or a file did not have its hash."""


def uv_cache_of(context: AttemptContext) -> Path:
    return context.executor.tool_cache / "uv"


def run_uv(
    context: AttemptContext,
    arguments: Argv,
    *,
    config: str,
    root: Path,
    subject: str,
    extra_variables: Mapping[str, str],
    quiet: bool,
) -> None:
    """Runs uv in `root`, with `config` as its whole configuration, and raises if it fails.

    `subject` is what the error calls a source that does not build, if uv knows that source only by its path.
    """
    cache = uv_cache_of(context)
    uv_variables = variables.for_uv(context.executor.variables())
    if context.trusted and not context.executor.image:
        uv_variables |= variables.for_ssh()  # for a git+ssh requirement
    uv_variables |= {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", **extra_variables}
    # Credentials go in a private file, where neither `ps` nor a build backend's environment shows them.
    with tempfile.NamedTemporaryFile("w", suffix=".toml", dir=context.folder, encoding="utf-8") as config_file:
        config_file.write(config)
        config_file.flush()
        options = ["--config-file", config_file.name, "--cache-dir", str(cache), "--color", "never"]
        uv = context.share(Path(find_uv_bin()))
        exited = context.run([uv, *options, *arguments], uv_variables, root, Purpose.INSTALLING, quiet)
    touch(cache)
    if exited.code:
        raise _error_for(context, exited, root, subject)


def _error_for(context: AttemptContext, exited: ProcessExit, root: Path, subject: str) -> JaxwatchError:
    """Reads a failed run's output. The faults of the machine and the network come first, since builds meet them too."""
    if exited.timed_out or exited.killed_by or exited.memory_limit:
        return JaxwatchError(command_failure("uv", exited).message)
    start = max(exited.output.find("error:"), 0)
    message = exited.output[start:].replace(root.as_uri(), ".").strip()
    if _CACHE_FAILED.search(message):
        return CacheFailure(_on_one_line(message))
    if _OUTAGE.search(message) or is_git_outage(message):
        return context.connection_error(_on_one_line(message))
    if _NOT_THE_PROJECTS_FAULT.search(message):
        return JaxwatchError(_on_one_line(message))
    if build := _BUILD_FAILED.search(message):
        name = build["name"]
        if not name or name.startswith((".", "/", "file:")):
            name = subject
        unindented = re.sub(r"(?m)^\s+", "", exited.output)  # uv indents the backend's traceback
        cause = command_failure("the build", replace(exited, output=unindented)).headline
        return UnexplainedFailure(f"{name} does not build: {cause}")
    if "No solution found" in message:
        conflict = re.sub(r"error: No solution found[^\n]*\s*cause:", "", message)
        return Uninstallable(_on_one_line(conflict, 1500))
    return UnexplainedFailure(_on_one_line(message, 1500))


def _on_one_line(message: str, limit: int = 1000) -> str:
    return clip(" ".join(message.split()), limit)
