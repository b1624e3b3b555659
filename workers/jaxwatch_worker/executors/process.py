"""Runs commands as processes of the worker's own user. This isolates nothing."""

import os
import selectors
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_worker.executors.base import INJECTED, POLL_SECONDS, Command, Exit, Stopped
from jaxwatch_worker.host import variables


@dataclass
class ProcessExecutor:
    """Runs each command under `injected/supervise.py`, which ends whatever the command leaves running."""

    tool_cache: Path
    image: str | None = None

    def variables(self) -> dict[str, str]:
        return variables.for_host()

    def share(self, file: Path) -> Path:
        return file

    def mount(self, folder: Path, at: Path) -> None:
        at.symlink_to(folder)

    def run(self, command: Command) -> Exit:
        # On the way out, Popen closes the supervisor's input, which ends the command, and waits for it.
        with subprocess.Popen(
            [sys.executable, "-I", str(INJECTED / "supervise.py"), *command.argv],
            cwd=command.cwd,
            env=command.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if command.on_stdout else subprocess.STDOUT,
            start_new_session=True,
        ) as supervisor:
            timed_out = _relay_output(supervisor, command)
        if supervisor.returncode < 0:
            raise JaxwatchError(f"The command's supervisor was killed by signal {-supervisor.returncode}.")
        return Exit(supervisor.returncode, timed_out)


def _relay_output(supervisor: subprocess.Popen[bytes], command: Command) -> bool:
    """Passes on the command's output until it ends. Returns whether the command had to be ended at its timeout."""
    assert supervisor.stdin and supervisor.stdout
    deadline = time.monotonic() + command.timeout
    timed_out = False
    with selectors.DefaultSelector() as pipes:
        pipes.register(supervisor.stdout, selectors.EVENT_READ, command.on_stdout or command.on_output)
        if supervisor.stderr:
            pipes.register(supervisor.stderr, selectors.EVENT_READ, command.on_output)
        while pipes.get_map():
            if command.stop.is_set():
                raise Stopped
            if time.monotonic() > deadline and not timed_out:
                timed_out = True
                supervisor.stdin.close()
            has_ended = supervisor.poll() is not None
            ready = pipes.select(POLL_SECONDS)
            for pipe, _ in ready:
                on_data = pipe.data
                if chunk := os.read(pipe.fd, 1 << 16):
                    on_data(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            if has_ended and not ready:
                break  # something that could not be killed still holds the pipe
    return timed_out
