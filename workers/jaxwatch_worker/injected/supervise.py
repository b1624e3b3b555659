"""Runs a command, and ends everything that it started once it exits or standard input closes.

The worker holds the other end of standard input, so not even a killed worker leaves a test running.
"""

import contextlib
import os
import select
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants, so that even a daemon can be found and ended."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wait_for(child: int, wakeup: int) -> int:
    """Returns the command's exit status, as a shell gives it. `wakeup` is a pipe that receives each signal's number.

    If standard input closes or SIGTERM arrives first, it returns the status of a killed command at once.
    """
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid == 0:
            ready, _, _ = select.select([sys.stdin.fileno(), wakeup], [], [])
            if wakeup not in ready or signal.SIGTERM in os.read(wakeup, 4096):
                return 128 + signal.SIGKILL


def end_descendants(child: int) -> None:
    """Kills the command's process group, and then every descendant that has left that group, until none remains."""
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):  # which `waitpid` raises once there are no children
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                import psutil  # slow to import, and seldom needed

                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                os.waitpid(-1, 0)


def main(command: "list[str]") -> int:
    """Runs the command, ends all that it started, and returns its exit status."""
    adopt_orphans()
    wakeup, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # only a signal with a handler reaches the pipe
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGINT, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    try:
        return wait_for(child, wakeup)
    finally:
        end_descendants(child)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
