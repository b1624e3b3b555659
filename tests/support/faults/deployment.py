"""A real service, worker, index and git server, and the faults that can be done to them."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from jaxwatch_service.store.database import Database
from support.served import Served
from support.servers.links import CONDITIONS, Link
from support.workspace import BAD, GOOD, GitRepository, eventually

LEASE_SECONDS = 3
RELEASES, COMMITS = 6, 3
# It writes, as real tests do, so that a full disk can reach it.
TEST = "import lib\n\ndef test_value(tmp_path):\n    (tmp_path / 'a').write_text('a' * 9999)\n    assert lib.value() == 1\n"
SKEWED_CLOCK = "import time\nreal = time.time\ntime.time = lambda: real() + {}\n"


def _accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Deployment:
    """Starts a service and a worker, for a project that passes with lib 1.0 and that a later commit of lib breaks.

    Enter it with `with`, and pass it to `seeded_run.run_with_faults`. The seed picks the guilty release and
    commit. The worker reaches each server through a Link. `small_disks` needs root, and adds the faults that fill
    a disk.
    """

    def __init__(self, workspace, database_url, seed, small_disks=False):
        self.workspace, self.random, self._stack = workspace, random.Random(seed), ExitStack()
        self.folder, self.first_bad = workspace.folder, self.random.randrange(1, RELEASES)
        self.database = self._stack.enter_context(closing(Database(database_url)))
        self._seed, self._small_disks = seed, small_disks
        workspace.variables["JAXWATCH_DATABASE_URL"] = database_url

    def __enter__(self):
        with ExitStack() as failing:
            failing.callback(self._stack.close)
            self.disks = {name: self._disk(name) for name in ("service", "cache", "tmp")}
            self._stack.callback(self.workspace.stop_all)
            self.links = {
                "index": self._link(urlsplit(self.workspace.index.url).port),
                "git": self._link(self._start_git_server()),
            }
            self._publish()
            self.served = Served(
                self.workspace, JAXWATCH_LEASE_SECONDS=str(LEASE_SECONDS), JAXWATCH_OUTAGE_SECONDS="600"
            )
            self.links["service"] = self._link(self.served.port)
            self._start_worker()
            failing.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _disk(self, name):
        (folder := self.folder / name).mkdir(exist_ok=True)
        if self._small_disks:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", folder], check=True)
            self._stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        return folder

    def _link(self, port):
        return self._stack.enter_context(closing(Link(port, self._seed)))

    def _start_git_server(self):
        port, programs = self.workspace.free_port(), GitRepository(self.folder / "app").git("--exec-path")
        options = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={self.folder}", "--export-all"]
        daemon = subprocess.Popen([Path(programs, "git-daemon"), *options], stderr=subprocess.DEVNULL)
        self._stack.enter_context(daemon)
        self._stack.callback(daemon.kill)
        eventually(lambda: _accepts(port))
        return port

    def _publish(self):
        """Creates the project, the releases and commits of lib, and matrix.yaml."""
        GitRepository(self.folder / "app").commit("Start", {"test_lib.py": TEST})
        self.workspace.index.add_series("lib", [GOOD if at < self.first_bad else BAD for at in range(RELEASES)])
        upstream, guilty = GitRepository(self.folder / "lib"), self.random.randrange(COMMITS)
        upstream.commit("Start", {"lib/__init__.py": GOOD}, tag=f"v1.{self.first_bad - 1}")
        commits = [
            upstream.commit(f"Change {at}", {"lib/__init__.py": BAD} if at == guilty else None) for at in range(COMMITS)
        ]
        upstream.git("tag", f"v1.{self.first_bad}")
        self.guilty_commit, git = commits[guilty], f"git://{self.links['git'].address}"
        self._broken = {*commits[guilty:], *(f"1.{at}" for at in range(self.first_bad, RELEASES))}
        self.workspace.matrix(
            f"source: {git}/app\nmatrix: {{packages: {{lib: [1.0, 1.{RELEASES - 1}]}}}}",
            top=f"index: http://{self.links['index'].address}/simple\nupstreams: {{lib: {{repo: '{git}/lib'}}}}",
        )

    def is_broken(self, version_or_commit):
        return version_or_commit in self._broken

    def _start_worker(self, **variables):
        variables |= {"JAXWATCH_CACHE": str(self.disks["cache"]), "TMPDIR": str(self.disks["tmp"])}
        self.worker = self.served.start_worker("-j2", url=f"http://{self.links['service'].address}", **variables)

    def _wait_a_while(self):
        time.sleep(self.random.uniform(0.3, 1.5 * LEASE_SECONDS))

    def _kill_the_service(self):
        self.served.process.kill()
        self.served.process.wait()
        self.served.start()

    def _end_the_worker(self, number, **variables):
        self.worker.send_signal(number)
        self.worker.wait(60)
        self._start_worker(**variables)

    def _freeze_the_worker(self):
        self.worker.send_signal(signal.SIGSTOP)
        self._wait_a_while()
        self.worker.send_signal(signal.SIGCONT)

    def _skew_the_clock(self):
        self.workspace.write({"skew/sitecustomize.py": SKEWED_CLOCK.format(self.random.choice((-1e7, -99, 99, 1e7)))})
        self._end_the_worker(signal.SIGKILL, PYTHONPATH=str(self.folder / "skew"), PYTHONDONTWRITEBYTECODE="1")

    def _degrade_link(self, link, condition):
        self.links[link].condition = condition
        self._wait_a_while()
        self.links[link].condition = None

    def _fill(self, disk):
        filler, deadline = self.disks[disk] / "filler", time.monotonic() + self.random.uniform(0.3, 3)
        with filler.open("wb", buffering=0) as file:
            while time.monotonic() < deadline:  # whatever is freed meanwhile is taken too
                with suppress(OSError):
                    while True:
                        file.write(bytes(1 << 20))
                time.sleep(0.02)
        filler.unlink()

    def _lock_the_database(self):
        with self.database.writing() as session:
            session.connection()
            self._wait_a_while()

    def _crash_the_database(self):
        """PostgreSQL takes a killed backend for a crash: it ends every session, and recovers from its log."""

        def backend():
            with suppress(OperationalError), self.database.reading() as session:
                return session.scalar(text("SELECT pg_backend_pid()"))

        os.kill(eventually(backend), signal.SIGKILL)
        time.sleep(0.3)
        eventually(backend)

    def faults(self):
        """Returns, by name, a function for each fault. Each function causes its fault and then ends it."""
        found = {
            "service killed": self._kill_the_service,
            "worker killed": partial(self._end_the_worker, signal.SIGKILL),
            "worker interrupted": partial(self._end_the_worker, signal.SIGINT),
            "worker frozen": self._freeze_the_worker,
            "worker's clock skewed": self._skew_the_clock,
        }
        found |= {
            f"{link} {condition}": partial(self._degrade_link, link, condition)
            for link in self.links
            for condition in CONDITIONS
        }
        if self._small_disks:
            disks = ("cache", "tmp", "service") if self.database.is_sqlite else ("cache", "tmp")
            found |= {f"{disk} disk full": partial(self._fill, disk) for disk in disks}
        if self.database.is_sqlite:
            return found | {"database locked": self._lock_the_database}
        return found | {"database crashed": self._crash_the_database}
