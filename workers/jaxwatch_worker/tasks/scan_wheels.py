"""Finds, without installing anything, the release in whose wheel a clue last came or went."""

import re
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.tasks import ScanWheelsTask
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_LARGEST_WHEEL = 60_000_000
_MOST_READ_IN_TURN = 48


def _pick(files: Sequence["DistributionPackage"]) -> "DistributionPackage | None":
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
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if clue.in_requirements:
            names = [name for name in names if name.endswith(".dist-info/METADATA")]
        elif clue.module:
            path = clue.module.replace(".", "/")
            own = [name for name in names if name in (f"{path}.py", f"{path}/__init__.py")]
            takes_from_below = clue.text and any(b"import *" in archive.read(name) for name in own)
            names = own + [name for name in names if takes_from_below and re.fullmatch(rf"{path}/\w+\.py", name)]
        else:
            names = [name for name in names if name.endswith(".py") and not re.search(r"(^|/)tests?/|_test\.py", name)]
        pattern = _pattern(clue)
        return any(not clue.text or pattern.search(archive.read(name)) for name in names)


def suspect_releases(context: AttemptContext, task: ScanWheelsTask) -> tuple[tuple[Clue, str], ...]:
    context.start_phase(f"comparing {task.package} wheels")
    catalogue = package_index_for_run(context, task.indexes, task.now)
    files = catalogue.files(task.package)
    wheels = [(version, wheel) for version in task.versions if (wheel := _pick(files.get(parse_version(version), [])))]

    @cache
    def downloaded(position: int) -> Path:
        if context.stop.is_set():
            raise Stopped
        target = context.folder / f"{position}.whl"
        catalogue.download(wheels[position][1], target)
        return target

    suspects = []
    for clue in task.clues if wheels else ():
        before, after = 0, len(wheels) - 1
        at_first = _holds(downloaded(before), clue)
        if _holds(downloaded(after), clue) == at_first:
            continue
        while after - before > 1:
            # A name may have come back and gone again, so the latest wheels are all read. Earlier ones are halved.
            tried = after - 1 if len(wheels) - after <= _MOST_READ_IN_TURN else (before + after) // 2
            before, after = (tried, after) if _holds(downloaded(tried), clue) == at_first else (before, tried)
        context.log.write_line(f"{clue.text or clue.module} {'went' if at_first else 'came'} in {wheels[after][0]}")
        suspects.append((clue, wheels[after][0]))
    return tuple(suspects)
