"""Commands as processes of the worker's own user. This isolates nothing."""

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
    tool_cache: Path
    image: str | None = None

    def variables(self) -> dict[str, str]:
        return variables.for_host()

    def share(self, file: Path) -> Path:
        return file

    def mount(self, folder: Path, at: Path) -> None:
        at.symlink_to(folder)

    def run(self, command: Command) -> Exit:
        deadline, timed_out = time.monotonic() + command.timeout, False
        supervised = [sys.executable, "-I", str(INJECTED / "supervise.py"), *command.words]
        # On the way out, Popen closes the supervisor's input, which ends the command, and waits for it.
        with (
            subprocess.Popen(
                supervised,
                cwd=command.cwd,
                env=command.variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if command.on_stdout else subprocess.STDOUT,
                start_new_session=True,
            ) as process,
            selectors.DefaultSelector() as pipes,
        ):
            assert process.stdin and process.stdout
            pipes.register(process.stdout, selectors.EVENT_READ, command.on_stdout or command.on_output)
            if process.stderr:
                pipes.register(process.stderr, selectors.EVENT_READ, command.on_output)
            while pipes.get_map():
                if command.stop.is_set():
                    raise Stopped
                if time.monotonic() > deadline and not timed_out:
                    timed_out = True
                    process.stdin.close()
                has_ended = process.poll() is not None
                ready = pipes.select(POLL_SECONDS)
                for pipe, _ in ready:
                    if data := os.read(pipe.fd, 1 << 16):
                        pipe.data(data)
                    else:
                        pipes.unregister(pipe.fileobj)
                if has_ended and not ready:
                    break  # something that could not be killed still holds the pipe
        if process.returncode < 0:
            raise JaxwatchError(f"The command's supervisor was killed by signal {-process.returncode}.")
        return Exit(process.returncode, timed_out)
