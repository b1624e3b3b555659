"""Measures, prunes and empties a cache of uv's with uv's own commands, since its layout is private to uv.

Whoever prunes or empties the cache must hold its "use" lock alone. Every install shares that lock.
"""

import subprocess
from pathlib import Path

from uv import find_uv_bin

_TIMEOUT_SECONDS = 600


def _run_cache_command(folder: Path, *arguments: str) -> str:
    """Runs `uv cache` on the folder and returns what it prints. Raises OSError if uv fails."""
    command = [find_uv_bin(), "cache", *arguments, "--cache-dir", str(folder), "--no-config"]
    try:
        # No variables, since one such as UV_NO_CACHE would send uv to another folder.
        done = subprocess.run(command, env={}, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise OSError(str(error)) from None
    if done.returncode != 0:
        raise OSError(f"`uv cache {arguments[0]}` failed on {folder}: {done.stderr.strip()}")
    return done.stdout


def measure(folder: Path) -> int:
    """Returns the bytes of disk that the cache takes."""
    return int(_run_cache_command(folder, "size", "--output-format", "machine", "--preview-features", "cache-size"))


def prune(folder: Path) -> None:
    """Removes only what uv can no longer use, such as the entries of an older uv."""
    _run_cache_command(folder, "prune", "--force")


def clean(folder: Path) -> None:
    """Removes every download. Without `--force`, uv would refuse a cache whose marker file is damaged."""
    _run_cache_command(folder, "clean", "--force")
