"""Makes every Python that a `run` script starts check, as it exits, which jax it really used."""

import atexit
import os
import sys

if sys.version_info[:2] >= (3, 8) and "JAXWATCH_INSIDE_PYTEST" not in os.environ:
    import jaxwatch_guard

    atexit.register(jaxwatch_guard.check_at_exit)
