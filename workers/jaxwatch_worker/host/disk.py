"""Reports a full disk as the worker's fault, whichever test or build happened to meet it."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.results import CRASH, SUITE, Failure, Status
from jaxwatch_core.protocol.results import NotDone, SuiteResult, as_suite_result

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
_LEAST_FREE_BYTES = 2_000_000


def error_if_disk_full(result: SuiteResult | NotDone, folder: Path) -> SuiteResult | NotDone:
    """Returns an error in place of a failing result if the disk of `folder` ran full, and otherwise the result."""
    failures = as_suite_result(result).failing
    if failures and (any(map(_reports_a_full_disk, failures)) or _is_full(folder)):
        return NotDone(status=Status.ERROR, reason=f"The worker ran out of disk space. {result.reason}")
    return result


def _reports_a_full_disk(failure: Failure) -> bool:
    text = failure.message
    # The detail of a test's own failure is a traceback, which quotes source that may only mention such an error.
    if failure.test == SUITE or failure.kind == CRASH:
        text += failure.detail
    return bool(_NO_ROOM.search(text))


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        reports_its_size = usage.total > _LEAST_FREE_BYTES  # some file systems give zeros
        return reports_its_size and usage.free < _LEAST_FREE_BYTES
    return False
