"""Starts runs, follows them to their end, and cancels them if this command is stopped."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from jaxwatch_cli.client import Client
from jaxwatch_cli.output.console import write
from jaxwatch_cli.output.progress import progress_display
from jaxwatch_cli.output.progress_lines import ProgressLines
from jaxwatch_clients.service import Unreachable
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.views.fleet import WaitingJob
from jaxwatch_core.views.runs import ProjectView, RunView

ShowRuns = Callable[[Sequence[RunView]], None]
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
    sources: dict[str, str] = field(default_factory=dict)  # of the projects for which there is a patch
    interrupted: bool = False
    has_shown_culprits: bool = False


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


def follow(client: Client, start: Callable[[], Iterator[RunView]], on_culprits: ShowRuns | None = None) -> Followed:
    """Starts runs, and shows their progress until they end. `start` yields each run as it starts it.

    `on_culprits` is called as soon as every run's culprits are known, so that they need not wait for their remedies.
    If the command is interrupted, the runs that are still going are cancelled.
    """
    followed = Followed()
    runs, pauses, lines = followed.runs, _PauseNotices(client), ProgressLines()
    # A server may restart in the middle of a run, which goes on regardless.
    retrying = Retrying(
        retry=retry_if_exception_type(Unreachable),
        wait=wait_fixed(_RETRY_SECONDS),
        before_sleep=_tell_of_silent_server,
        stop=stop_after_delay(_OUTAGE_SECONDS),
        reraise=True,
    )

    def follow_until(is_ready: Callable[[RunView], bool]) -> None:
        with progress_display(lines) as show:
            show(runs)
            wait = _REFRESH_SECONDS
            while not all(map(is_ready, runs)):
                due = time.monotonic() + wait
                for position in [position for position, run in enumerate(runs) if run.state == "running"]:
                    path, left = f"/runs/{runs[position].id}", max(0, due - time.monotonic())
                    runs[position] = retrying(client.get, RunView, path, brief=True, wait=left, for_end=True)
                    pauses.tell_of(runs[position])
                show(runs)
                # Watching must not slow the tests.
                wait = min(_LONGEST_WAIT_SECONDS, max(_REFRESH_SECONDS, 10 * (time.monotonic() - due)))

    try:
        for run in start():
            runs.append(run)
        if on_culprits:
            follow_until(lambda run: run.has_its_culprits)
            if any(run.state == "running" for run in runs):
                runs[:] = [retrying(client.get, RunView, f"/runs/{run.id}") for run in runs]  # with their failures
            on_culprits(runs)
            followed.has_shown_culprits = True
        follow_until(lambda run: run.state != "running")
        if any(run.fix and run.fix.patch for run in runs):
            followed.sources = {project.name: project.source for project in client.get(list[ProjectView], "/projects")}
    except KeyboardInterrupt:
        followed.interrupted = True
    finally:
        for position, run in enumerate(runs):
            if run.state == "running":
                with suppress(JaxwatchError):
                    runs[position] = client.cancel(run.id)
    return followed
