"""A full disk is the worker's fault, whichever test or build happened to meet it."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.results import SUITE, Status
from jaxwatch_core.protocol.results import NotDone, SuiteResult, as_suite_result

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
_LEAST_FREE_BYTES = 2_000_000


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < _LEAST_FREE_BYTES < usage.total  # some file systems give no sizes
    return False


def error_if_disk_full(result: SuiteResult | NotDone, folder: Path) -> SuiteResult | NotDone:
    failures = as_suite_result(result).failing
    # A test's own traceback quotes its source, which may only mention such an error.
    said = (one.message + one.detail * (one.test == SUITE or one.kind == "Crash") for one in failures)
    if failures and (any(map(_NO_ROOM.search, said)) or _is_full(folder)):
        return NotDone(status=Status.ERROR, reason=f"The worker ran out of disk space. {result.reason}")
    return result
