"""Gives an environment its bytecode, compiling each distribution only once per machine.

The files are checked by the hash of their source, so they stay right whatever is later edited.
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
    compiled = []
    for source in sources:
        with contextlib.suppress(py_compile.PyCompileError, FileNotFoundError):
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(str(site / source), doraise=True, invalidation_mode=mode)
            compiled.append(importlib.util.cache_from_source(source))
    return compiled


def unpack(store: Path, site: Path) -> bool:
    try:
        with zipfile.ZipFile(store) as archive:
            archive.extractall(site)
        os.utime(store)
    except Exception:  # missing, or damaged in any of many ways
        return False
    return True


def provide(store: Path, site: Path, sources: "list[str]", wait: bool) -> bool:
    if unpack(store, site):
        return True
    store.parent.mkdir(parents=True, exist_ok=True)
    with store.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        if not unpack(store, site):
            with zipfile.ZipFile(Path(f"{store}.partial"), "w") as archive:
                for compiled in compile_in(site, sources):
                    archive.write(site / compiled, compiled)
            Path(f"{store}.partial").rename(store)
    return True


def main() -> None:
    warnings.simplefilter("ignore")
    request = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    site = Path(request["site"])
    compile_in(site, request["unshared"])
    # What another job is compiling right now comes last.
    busy = [item for item in request["shared"].items() if not provide(Path(item[0]), site, item[1], wait=False)]
    for store, sources in busy:
        provide(Path(store), site, sources, wait=True)


if __name__ == "__main__":
    main()
