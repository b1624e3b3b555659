"""A folder with projects and a matrix.yaml, and the real `jaxwatch` command to run in it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

JAXWATCH = Path(sys.executable).with_name("jaxwatch")
USES_LIB = (
    "import lib\n\ndef test_value():\n    assert lib.value() == 1\n\ndef test_other():\n    assert lib.__version__\n"
)
# The code of a release of lib with which USES_LIB passes, and of a release with which its test_value fails.
GOOD, BAD = "def value(): return 1", "def value(): return 2"


def pyproject(name="app", requires=(), more=""):
    return (
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
        f'[project]\nname = "{name}"\nversion = "1"\ndescription = ""\ndependencies = {json.dumps(list(requires))}\n{more}'
    )


def write_files(folder, files):
    """Writes each text, dedented, to its path under the folder. A text of None deletes the file."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        else:
            path.write_text(textwrap.dedent(text), encoding="utf-8")


def eventually(condition, seconds=300):
    """Calls `condition` until it returns something true, and returns that. Fails the test after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def releases_blamed(document):
    """Returns the package, last good version and first bad version of each culprit in a JSON document."""
    return [(culprit["package"], culprit["last_good"], culprit["first_bad"]) for culprit in document["culprits"]]


class GitRepository:
    """A new git repository in a folder, to use as a project or an upstream."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
        return subprocess.run(
            ["git", *settings, *arguments], cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, subject, files=None, tag=None):
        """Commits these files, or else a harmless change, and returns the hash."""
        write_files(self.folder, files or {"notes.txt": subject})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")


@dataclass
class Done:
    """The exit code, standard output and standard error of a command that has ended."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def cells_by(self, key):
        """Returns the cells by a field, such as "suite", or by their choice of a package, such as "lib"."""
        return {cell[key] if key in cell else cell["choices"][key]: cell for cell in self.json["cells"]}


class Workspace:
    """Runs the real `jaxwatch` command in a folder, with packages from an index on loopback.

        index.add_series("lib", [GOOD, BAD])
        jaxwatch.write({"app/test_lib.py": USES_LIB})
        jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.1]}}")
        assert jaxwatch.run().code == 1

    Call the workspace for any other command, as in `jaxwatch("history", "--json")`. Keyword arguments are
    environment variables. A traceback on any command's standard error fails the test.
    """

    def __init__(self, folder, index, cache):
        self.folder, self.index = folder, index
        self.logs = {}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAXWATCH_", "PYTEST_"))}
        self.variables = inherited | {
            "JAXWATCH_CACHE": str(cache),
            "JAXWATCH_REMEDIES": "0",  # they take some more runs, so a test of them asks with --remedies
            "JAXWATCH_DEPTH": "release",  # the built-in upstreams are on GitHub, which no test may reach
            "JAXWATCH_OUTAGE_SECONDS": "1",
            "UV_DEFAULT_INDEX": index.url,
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_HTTP_RETRIES": "0",
            "DOCKER_HOST": f"unix://{folder}/no-engine",  # nor may one pull an image
            "JAXWATCH_DEVICE_ROOT": str(folder),
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def write(self, files):
        write_files(self.folder, files)

    def matrix(self, project, name="app", top=""):
        """Writes a matrix.yaml for a project in the folder `name`, with the keys `project` and top-level keys `top`."""
        keys = textwrap.indent(textwrap.dedent(project), "    ")
        source = "" if "source:" in keys else f"    source: {name}\n"
        self.write({"matrix.yaml": f"{textwrap.dedent(top)}\nprojects:\n  {name}:\n{source}{keys}\n"})

    def start(self, *arguments, **variables):
        """Starts a command, and returns its process. `finish` waits for it."""
        log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - a pipe that nobody reads would fill up
        process = subprocess.Popen(
            [JAXWATCH, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        self.logs[process] = log
        return process

    def log_of(self, process):
        self.logs[process].seek(0)
        return self.logs[process].read()

    def finish(self, process):
        out, err = process.communicate(timeout=900)[0], self.log_of(process)
        assert "Traceback (most recent call last)" not in err, err
        return Done(process.returncode, out, err)

    def __call__(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def run(self, *arguments, **variables):
        return self("run", "--json", *arguments, **variables)

    def bisect(self, *arguments, **variables):
        return self("bisect", "app", "--json", *arguments, **variables)

    def free_port(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()[1]

    def serve(self, *arguments, port=0, **variables):
        """Starts `jaxwatch serve`, and returns its process and URL.

        The server is public, so that a test can read without a token. JAXWATCH_PUBLIC="" makes it private, as it
        is by default.
        """
        variables = {"JAXWATCH_PUBLIC": "1"} | variables
        process = self.start("serve", "--port", port, *arguments, **variables)
        line = process.stdout.readline()
        assert line, self.log_of(process)
        return process, line.split()[-1]

    def stop_all(self):
        for process in self.logs:
            process.kill()
            process.wait()

    def close(self):
        """Kills what still runs, prints the logs for pytest's report, and fails if they hold a traceback."""
        self.stop_all()
        for process in self.logs:
            process.communicate()
        errors = "".join(map(self.log_of, self.logs))
        print(errors[-20_000:])
        for log in self.logs.values():
            log.close()
        assert "Traceback (most recent call last)" not in errors
