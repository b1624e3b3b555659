"""Checks, from inside a test process, that it runs on the environment that jaxwatch built."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

SETTINGS: dict[str, Any] = json.loads(Path(__file__).with_name("settings.json").read_text(encoding="utf-8"))
# Set by a reporting pytest for all that it starts: their business is the test's own.
INSIDE_PYTEST = "JAXWATCH_INSIDE_PYTEST"


class Stream:
    """One process's events. Each is on disk before the next step runs, so a crash loses none."""

    def __init__(self) -> None:
        self.path = Path(SETTINGS["reports"], f"{os.getpid()}-{os.urandom(6).hex()}.jsonl")
        self._file = self.path.open("ab", buffering=0)
        # Tests patch modules freely, json among them.
        self._encode = json.JSONEncoder().encode

    def write(self, event: str, **fields: Any) -> None:
        self._file.write(self._encode({"event": event, **fields}).encode() + b"\n")

    def close(self) -> None:
        self._file.close()


class ExitWatch:
    """A file that outlives the process only if that dies on its way out, which a script's `|| true` would hide."""

    def __init__(self, marker: Path) -> None:
        self._marker, self._is_watching = marker, False
        # Exit handlers run in reverse, so this one comes after those of every library that is loaded later.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            libc = ctypes.CDLL(None)
            libc.strdup.restype = ctypes.c_void_p
            name = ctypes.c_void_p(libc.strdup(os.fsencode(marker)))
            self._is_watching = libc["__cxa_atexit"](libc.unlink, name, None) == 0

    def start(self) -> None:
        if not self._is_watching:
            return
        os.close(os.open(self._marker, os.O_CREAT))
        leave = os._exit

        def leave_on_purpose(status: int) -> NoReturn:
            self._marker.unlink(missing_ok=True)
            leave(status)

        os._exit = leave_on_purpose


def _is_ours(path: str) -> bool:
    return (os.path.realpath(path) + os.sep).startswith(SETTINGS["prefix"] + os.sep)


def imported() -> dict[str, str]:
    """The watched distributions that this process has loaded, each with the file that it came from."""
    files = {name: getattr(sys.modules.get(module), "__file__", None) for module, name in SETTINGS["modules"].items()}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _installed_version(name: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _backend_problems() -> list[str]:
    # Asking starts a backend, which a suite that never used one must not pay for, or die of.
    if not getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        return []
    jax = sys.modules["jax"]
    # A default device moves the computations without changing the default backend.
    device = getattr(jax.config, "jax_default_device", None)
    backend = getattr(device, "platform", device) or jax.default_backend()
    return [] if backend == SETTINGS["backend"] else [f"jax ran on {backend}, not on {SETTINGS['backend']}"]


def problems() -> list[str]:
    if not _is_ours(sys.prefix):
        return [f"the tests ran in another Python environment, {sys.prefix}"]
    found = [f"{name} was imported from {file}" for name, file in imported().items() if not _is_ours(file)]
    for name, locked in SETTINGS["versions"].items():
        version = _installed_version(name)
        if version != locked:
            found.append(f"{name} was {version or 'removed'}, not {locked}")
    return found + _backend_problems()


def check_at_exit() -> None:
    """For runners other than pytest."""
    found = problems() if imported() or "jax" in sys.modules else []
    started_as = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    if (
        started_as in ("venv.__main__", "virtualenv.__main__")
        or Path(sys.argv[0] if sys.argv else "").name == "virtualenv"
    ):
        found.append("the script made another Python environment")
    if found:
        stream = Stream()
        for problem in found:
            stream.write("mismatch", problem=problem)
        stream.close()
