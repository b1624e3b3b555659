"""Gives an environment its bytecode, compiling each distribution only once per machine.

The files are checked by the hash of their source, so they stay right whatever is later edited.
"""

import contextlib
import fcntl
import importlib.util
import json
import py_compile
import shutil
import sys
import warnings
from pathlib import Path


def compile_into(target: Path, site: Path, sources: "list[str]") -> None:
    target.mkdir(parents=True, exist_ok=True)
    for source in sources:
        with contextlib.suppress(py_compile.PyCompileError, FileNotFoundError):
            py_compile.compile(
                str(site / source),
                str(target / importlib.util.cache_from_source(source)),
                doraise=True,
                invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH,
            )


def provide(store: Path, site: Path, sources: "list[str]", wait: bool) -> bool:
    store.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{store}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        if not store.exists():
            partial = Path(f"{store}.partial")
            compile_into(partial, site, sources)
            partial.rename(store)
    shutil.copytree(store, site, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return True


def main() -> None:
    warnings.simplefilter("ignore")
    request = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    site = Path(request["site"])
    compile_into(site, site, request["unshared"])
    # What another job is compiling right now comes last.
    busy = [item for item in request["shared"].items() if not provide(Path(item[0]), site, item[1], wait=False)]
    for store, sources in busy:
        provide(Path(store), site, sources, wait=True)


if __name__ == "__main__":
    main()
