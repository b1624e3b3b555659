"""Finds, without installing anything, the release in whose wheel a clue last came or went.

For "module 'jax' has no attribute 'tree_map'", that is the first wheel whose jax/__init__.py no longer binds the name.
That is only a guess from text, so the releases' tables of names go first if they are cached. None is made for this:
importing a release costs about as much as the probe that a clue could save.
"""

import re
import zipfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jaxwatch_core.model.names import NameState
from jaxwatch_core.model.releases import Release, find_release, parse_version
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import ScanWheelsResult
from jaxwatch_core.protocol.tasks import ScanWheelsTask
from jaxwatch_core.search.bisection.last_change import last_good_position
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.scanning.name_tables import cached_answer
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_LARGEST_WHEEL = 60_000_000
_MOST_READ_IN_TURN = 48


def smallest_wheel(files: Sequence["DistributionPackage"]) -> "DistributionPackage | None":
    """Returns the wheel of a release that is quickest to download, unless even that is too large."""
    wheels = [file for file in files if file.package_type == "wheel" and (file.size or 0) <= _LARGEST_WHEEL]
    return min(wheels, key=lambda file: file.size or 0, default=None)


def _pattern(clue: Clue) -> re.Pattern[bytes]:
    text = re.escape(clue.text)
    if clue.in_requirements:
        text = rf"(?i)^Requires-Dist: *[\w.-]*{text.replace('_', '[-_.]')}(?!.*extra ==)"
    elif clue.module:
        # Where the module binds the name. A removed name often lives on in comments and messages.
        text = (
            rf"^\s*(?:(?:def|class) +{text}\b|{text} *(?:[:=,]|$)|[^#\"'\n]*\b(?:import|as) [^#\n]*\b{text}\b(?! as))"
        )
    elif clue.whole_word:
        text = rf"\b{text}\b"
    return re.compile(text.encode(), re.MULTILINE)


def _holds(wheel: Path, clue: Clue) -> bool:
    """Whether a wheel has the clue: in its requirements, in the module that the clue names, or in any module."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if clue.in_requirements:
            names = [name for name in names if name.endswith(".dist-info/METADATA")]
        elif clue.module:
            path = clue.module.replace(".", "/")
            own = [name for name in names if name in (f"{path}.py", f"{path}/__init__.py")]
            imports_everything = clue.text and any(b"import *" in archive.read(name) for name in own)
            submodules = (
                [name for name in names if re.fullmatch(rf"{path}/\w+\.py", name)] if imports_everything else []
            )
            names = own + submodules
        else:
            names = [name for name in names if name.endswith(".py") and not re.search(r"(^|/)tests?/|_test\.py", name)]
        pattern = _pattern(clue)
        return any(not clue.text or pattern.search(archive.read(name)) for name in names)


def _last_change(clue: Clue, wheel_at: Callable[[int], Path], count: int) -> int | None:
    """Returns the position of the wheel in which a clue last came or went, or None if the first and last agree."""
    at_first = _holds(wheel_at(0), clue)
    if _holds(wheel_at(count - 1), clue) == at_first:
        return None
    return (
        last_good_position(count, lambda position: _holds(wheel_at(position), clue) == at_first, _MOST_READ_IN_TURN) + 1
    )


def _removal_in_tables(
    context: AttemptContext, task: ScanWheelsTask, listed: Sequence[Release], clue: Clue
) -> str | None:
    """Returns the version from which a clue's name is missing, if cached tables cover each one from there on."""
    first_without = None
    for version in reversed(task.versions) if clue.module else ():
        release = find_release(listed, version)
        answer = release and cached_answer(context, task.package, release.content, f"{clue.module}:{clue.text}")
        if not answer or answer.state is NameState.UNKNOWN:
            return None
        if answer.state is NameState.PRESENT:
            return first_without
        first_without = version
    return None


def scan_wheels(context: AttemptContext, task: ScanWheelsTask) -> ScanWheelsResult:
    """Downloads as few of a package's wheels as it can, and finds the release in which each clue changed."""
    context.start_phase(f"comparing {task.package} wheels")
    index = package_index_for_run(context, task.indexes, task.now)
    files = index.files(task.package)
    wheels = []
    for version in task.versions:
        if wheel := smallest_wheel(files.get(parse_version(version), [])):
            wheels.append((version, wheel))
    if not wheels:
        return ScanWheelsResult(suspects=())

    @cache
    def downloaded(position: int) -> Path:
        if context.stop.is_set():
            raise Stopped
        target = context.folder / f"{position}.whl"
        index.download(wheels[position][1], target)
        return target

    suspects = []
    for clue in task.clues:
        if removal := _removal_in_tables(context, task, index.releases(task.package), clue):
            context.log.write_line(f"{clue.text or clue.module} went in {removal}, by the tables of names")
            suspects.append((clue, removal))
        elif (position := _last_change(clue, downloaded, len(wheels))) is not None:
            version = wheels[position][0]
            change = "came" if _holds(downloaded(position), clue) else "went"
            context.log.write_line(f"{clue.text or clue.module} {change} in {version}")
            suspects.append((clue, version))
    return ScanWheelsResult(suspects=suspects)
