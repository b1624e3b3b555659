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
GOOD, BAD = "def value(): return 1", "def value(): return 2"


def pyproject(name="app", requires=(), more=""):
    return (
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
        f'[project]\nname = "{name}"\nversion = "1"\ndescription = ""\ndependencies = {json.dumps(list(requires))}\n{more}'
    )


def write_files(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(textwrap.dedent(text), encoding="utf-8")


def eventually(condition, seconds=60):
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
    return [(one["package"], one["last_good"], one["first_bad"]) for one in document["culprits"]]


class GitRepository:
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
        write_files(self.folder, files or {"notes.txt": subject})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def cells_by(self, key):
        return {cell[key] if key in cell else cell["choices"][key]: cell for cell in self.json["cells"]}


class Workspace:
    def __init__(self, folder, index, cache):
        self.folder, self.index = folder, index
        self.logs = {}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAXWATCH_", "PYTEST_"))}
        self.variables = inherited | {
            "JAXWATCH_CACHE": str(cache),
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
        """One project in the folder `name`, with these keys."""
        keys = textwrap.indent(textwrap.dedent(project), "    ")
        source = "" if "source:" in keys else f"    source: {name}\n"
        self.write({"matrix.yaml": f"{textwrap.dedent(top)}\nprojects:\n  {name}:\n{source}{keys}\n"})

    def start(self, *arguments, **variables):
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
        """A public server, so that a test can read without a token. JAXWATCH_PUBLIC="" gives the default, a private one."""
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
        self.stop_all()
        for process in self.logs:
            process.communicate()
        said = "".join(map(self.log_of, self.logs))
        print(said[-20_000:])
        for log in self.logs.values():
            log.close()
        assert "Traceback (most recent call last)" not in said
