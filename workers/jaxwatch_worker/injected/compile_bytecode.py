"""Gives an environment its bytecode, compiling each distribution only once per machine.

Its argument is a JSON file. In that, `shared` maps the path of a cached archive to the sources that the archive is
for, and `unshared` lists the sources to compile without caching. Python checks each compiled file by the hash of its
source, so the files stay right whatever is later edited.
"""

import contextlib
import fcntl
import importlib.util
import json
import os
import py_compile
import sys
import warnings
import zipfile
from pathlib import Path


def compile_in(site: Path, sources: "list[str]") -> "list[str]":
    """Compiles those of the sources that are valid Python, and returns the new files, relative to `site`."""
    compiled = []
    for source in sources:
        with contextlib.suppress(py_compile.PyCompileError, FileNotFoundError):
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(str(site / source), doraise=True, invalidation_mode=mode)
            compiled.append(importlib.util.cache_from_source(source))
    return compiled


def unpack(archive_path: Path, site: Path) -> bool:
    """Extracts a cached archive into `site`, and returns whether that worked."""
    try:
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(site)
        os.utime(archive_path)
    except Exception:  # missing, or damaged in any of many ways
        return False
    return True


def unpack_or_compile(archive_path: Path, site: Path, sources: "list[str]", wait: bool) -> bool:
    """Gives the sources their bytecode, from the archive or else by compiling them and writing the archive.

    Returns False if another process is writing that archive, unless it is told to wait.
    """
    if unpack(archive_path, site):
        return True
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    with archive_path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if not unpack(archive_path, site):
            partial = Path(f"{archive_path}.partial")
            with zipfile.ZipFile(partial, "w") as archive:
                for compiled in compile_in(site, sources):
                    archive.write(site / compiled, compiled)
            partial.rename(archive_path)
    return True


def main() -> None:
    warnings.simplefilter("ignore")
    request = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    site = Path(request["site"])
    compile_in(site, request["unshared"])
    postponed = {}  # what another attempt is compiling right now
    for archive_path, sources in request["shared"].items():
        if not unpack_or_compile(Path(archive_path), site, sources, wait=False):
            postponed[archive_path] = sources
    for archive_path, sources in postponed.items():
        unpack_or_compile(Path(archive_path), site, sources, wait=True)


if __name__ == "__main__":
    main()
