"""Checks, from inside a test process, that it runs on the environment that jaxwatch built.

It also holds what the plugin's other modules share: their settings, and the stream of events. It does not import
pytest, since any Python that a script starts loads it as it exits.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import Any, Iterable, NoReturn

SETTINGS: dict[str, Any] = json.loads(Path(__file__).with_name("settings.json").read_text(encoding="utf-8"))
# A pytest that reports sets this variable. What a test then starts is that test's own business, and is not checked.
INSIDE_PYTEST = "JAXWATCH_INSIDE_PYTEST"
MESSAGE_LIMIT, DETAIL_LIMIT, FRAME_LIMIT = 2000, 6000, 60


class EventStream:
    """One process's file of events. Each event is written before the next step runs, so a crash loses none."""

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
    """Shows whether the process dies on its way out, after pytest has finished. A script's `|| true` would hide that.

    `start` makes a marker file, and a normal exit removes it. So the file outlives only a process that crashed.
    """

    def __init__(self, marker: Path) -> None:
        self._marker = marker
        self._is_watching = False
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
        real_exit = os._exit  # which skips the exit handlers, and is no crash

        def exit_on_purpose(status: int) -> NoReturn:
            self._marker.unlink(missing_ok=True)
            real_exit(status)

        os._exit = exit_on_purpose


def describe_frames(frames: Iterable[tuple[FrameType, int | None]]) -> list[tuple[str, int, str]]:
    """Returns the file, the line and the function of each frame, as events hold them."""
    return [
        (os.path.abspath(frame.f_code.co_filename), line or 0, frame.f_code.co_name)  # noqa: PTH100
        for frame, line in frames
    ]


def describe_failure(error: BaseException | None, text: str) -> dict[str, Any]:
    """Returns the fields of a `failure` event, from an exception, if there is one, and the text for it."""
    detail = text if len(text) <= DETAIL_LIMIT else "…\n" + text[-DETAIL_LIMIT:]
    if error is None:
        return {"kind": "Failed", "message": text[-MESSAGE_LIMIT:], "frames": [], "detail": detail}
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__cause__:
        error = error.__cause__
    frames = describe_frames(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0, "<module>"))
    if len(frames) > 2 * FRAME_LIMIT:
        del frames[FRAME_LIMIT:-FRAME_LIMIT]
    message = "(the exception cannot be printed)"
    with contextlib.suppress(Exception):
        message = str(error)[:MESSAGE_LIMIT]
    return {"kind": type(error).__name__, "message": message, "frames": frames, "detail": detail}


def _is_in_the_environment(path: str) -> bool:
    return (os.path.realpath(path) + os.sep).startswith(SETTINGS["prefix"] + os.sep)


def _imported_packages() -> dict[str, str]:
    """Returns the watched packages that this process has loaded, each with the file that it came from."""
    files = {name: getattr(sys.modules.get(module), "__file__", None) for module, name in SETTINGS["modules"].items()}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _installed_version(name: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _backend_mismatches() -> list[str]:
    # Asking starts a backend, which a suite that never used one must not pay for, or die of.
    if not getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        return []
    jax = sys.modules["jax"]
    # A default device moves the computations without changing the default backend.
    device = getattr(jax.config, "jax_default_device", None)
    backend = getattr(device, "platform", device) or jax.default_backend()
    return [] if backend == SETTINGS["backend"] else [f"jax ran on {backend}, not on {SETTINGS['backend']}"]


def find_mismatches() -> list[str]:
    """Returns a sentence for each way in which this process differs from the lock, or runs on the wrong device."""
    if not _is_in_the_environment(sys.prefix):
        return [f"the tests ran in another Python environment, {sys.prefix}"]
    mismatches = []
    for name, file in _imported_packages().items():
        if not _is_in_the_environment(file):
            mismatches.append(f"{name} was imported from {file}")
    for name, locked in SETTINGS["versions"].items():
        version = _installed_version(name)
        if version != locked:
            mismatches.append(f"{name} was {version or 'removed'}, not {locked}")
    return mismatches + _backend_mismatches()


def _is_making_an_environment() -> bool:
    """Tells whether this process was started as `python -m venv`, or as virtualenv."""
    main_spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if getattr(main_spec, "name", "") in ("venv.__main__", "virtualenv.__main__"):
        return True
    return bool(sys.argv) and Path(sys.argv[0]).name == "virtualenv"


def check_at_exit() -> None:
    """Reports the mismatches of a process that is not pytest, if it used a watched package or made an environment."""
    mismatches = []
    if _imported_packages() or "jax" in sys.modules:
        mismatches += find_mismatches()
    if _is_making_an_environment():
        mismatches.append("the script made another Python environment")
    if mismatches:
        stream = EventStream()
        for problem in mismatches:
            stream.write("mismatch", problem=problem)
        stream.close()
