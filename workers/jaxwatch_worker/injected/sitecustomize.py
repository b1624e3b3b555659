"""Makes every Python that a `run` script starts check, as it exits, which jax it really used."""

import atexit
import os
import sys


def check_at_exit() -> None:
    # Only now, so that the script finds no module loaded that it would not find under plain Python.
    jaxwatch_process.import_the_reporters()
    sys.modules["jaxwatch_guard"].check_at_exit()


if sys.version_info[:2] >= (3, 8) and "JAXWATCH_INSIDE_PYTEST" not in os.environ:
    import jaxwatch_process

    atexit.register(check_at_exit)
