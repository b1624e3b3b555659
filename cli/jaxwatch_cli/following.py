"""Starts runs, follows them to their end, and cancels them if this command is stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from jaxwatch_cli.client import Client
from jaxwatch_cli.output.progress import progress_display
from jaxwatch_core.base import JaxwatchError
from jaxwatch_core.views import RunView
from jaxwatch_worker.connection import Unreachable

INTERRUPTED = 130
_REFRESH_SECONDS = 0.4
_LONGEST_WAIT_SECONDS = 3
_OUTAGE_SECONDS = 120


@dataclass
class Followed:
    runs: list[RunView] = field(default_factory=list)
    interrupted: bool = False


def follow(client: Client, start: Callable[[], Iterator[RunView]]) -> Followed:
    followed = Followed()
    runs = followed.runs
    # A server may restart in the middle of a run, which goes on regardless.
    patiently = Retrying(
        retry=retry_if_exception_type(Unreachable),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(_OUTAGE_SECONDS),
        reraise=True,
    )
    try:
        for run in start():
            runs.append(run)
        with progress_display() as show:
            show(runs)
            wait = _REFRESH_SECONDS
            while going := [position for position, run in enumerate(runs) if run.state == "running"]:
                due = time.monotonic() + wait
                for position in going:
                    path, left = f"/runs/{runs[position].id}", max(0, due - time.monotonic())
                    runs[position] = patiently(client.get, RunView, path, brief=True, wait=left, for_end=True)
                show(runs)
                # Watching must not slow the tests.
                wait = min(_LONGEST_WAIT_SECONDS, max(_REFRESH_SECONDS, 10 * (time.monotonic() - due)))
    except KeyboardInterrupt:
        followed.interrupted = True
    finally:
        for position, run in enumerate(runs):
            if run.state == "running":
                with suppress(JaxwatchError):
                    runs[position] = client.post(RunView, f"/runs/{run.id}/cancel")
    return followed
