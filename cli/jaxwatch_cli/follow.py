"""Starts runs, follows them to their end, and cancels them if this command is stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from jaxwatch_cli.client import Client
from jaxwatch_cli.output.console import write
from jaxwatch_cli.output.progress import progress_display
from jaxwatch_clients.service import Unreachable
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.views.fleet import WaitingJob
from jaxwatch_core.views.runs import RunView

INTERRUPTED = 130
_REFRESH_SECONDS = 0.4
_LONGEST_WAIT_SECONDS = 3
_OUTAGE_SECONDS = 120
_RETRY_SECONDS = 0.5
_LOOK_FOR_PAUSES_SECONDS = 1
_REMIND_OF_PAUSES_SECONDS = 30


@dataclass
class Followed:
    """The last known state of the runs that a command started, and whether the user stopped the command."""

    runs: list[RunView] = field(default_factory=list)
    interrupted: bool = False


class _PauseNotices:
    """Tells the user when a run's jobs are waiting out an outage, and again now and then."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._looked: dict[int, float] = {}  # by run
        self._told: dict[int, float] = {}  # by run, for as long as it has a paused job

    def tell_of(self, run: RunView) -> None:
        now = time.monotonic()
        if now - self._looked.setdefault(run.id, now) < _LOOK_FOR_PAUSES_SECONDS:
            return
        self._looked[run.id] = now
        try:
            paused = self._client.get(list[WaitingJob], "/queue", run=run.id, paused=True, limit=1)
        except Unreachable:
            return
        if not paused:
            self._told.pop(run.id, None)
        elif run.id not in self._told or now - self._told[run.id] >= _REMIND_OF_PAUSES_SECONDS:
            self._told[run.id] = now
            write(f"Job {paused[0].id} of {run.project} is waiting out an outage. {paused[0].reason}", stderr=True)


def _tell_of_silent_server(tries: RetryCallState) -> None:
    if tries.attempt_number * _RETRY_SECONDS % _REMIND_OF_PAUSES_SECONDS == 0:
        write("The server does not answer. Trying again.", stderr=True)


def follow(client: Client, start: Callable[[], Iterator[RunView]]) -> Followed:
    """Starts runs, and shows their progress until they end. `start` yields each run as it starts it.

    If the command is interrupted, the runs that are still going are cancelled.
    """
    followed = Followed()
    runs, pauses = followed.runs, _PauseNotices(client)
    # A server may restart in the middle of a run, which goes on regardless.
    retrying = Retrying(
        retry=retry_if_exception_type(Unreachable),
        wait=wait_fixed(_RETRY_SECONDS),
        before_sleep=_tell_of_silent_server,
        stop=stop_after_delay(_OUTAGE_SECONDS),
        reraise=True,
    )
    try:
        for run in start():
            runs.append(run)
        with progress_display() as show:
            show(runs)
            wait = _REFRESH_SECONDS
            while unfinished := [position for position, run in enumerate(runs) if run.state == "running"]:
                due = time.monotonic() + wait
                for position in unfinished:
                    path, left = f"/runs/{runs[position].id}", max(0, due - time.monotonic())
                    runs[position] = retrying(client.get, RunView, path, brief=True, wait=left, for_end=True)
                    pauses.tell_of(runs[position])
                show(runs)
                # Watching must not slow the tests.
                wait = min(_LONGEST_WAIT_SECONDS, max(_REFRESH_SECONDS, 10 * (time.monotonic() - due)))
    except KeyboardInterrupt:
        followed.interrupted = True
    finally:
        for position, run in enumerate(runs):
            if run.state == "running":
                with suppress(JaxwatchError):
                    runs[position] = client.cancel(run.id)
    return followed
