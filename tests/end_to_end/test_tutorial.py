"""Runs docs/tutorial.md as a reader would, and compares what each step prints with what the page shows.

Each `sh` block of the page is a step. A `text` block right after it shows the step's standard output, or the end of
that output if the block's first line is `...`. When the output has changed, the failure names a refreshed copy of the
page.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import requests

from support.workspace import eventually

pytestmark = [pytest.mark.real, pytest.mark.slow]

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
STEP = re.compile(r"```sh\n(?P<commands>.*?)```\n(?:\n```text\n(?P<output>.*?)```\n)?", re.DOTALL)
JOB_TO_REPRODUCE = re.compile(r"(?<=jaxwatch repro )\d+")
WHAT_VARIES = {
    r"\b(jobs?|log|repro) \d+(, \d+)*": r"\1 N",
    r"snapshot [0-9a-f]{8}": "snapshot HASH",
    r"(flax|jax) [\d.]+ (still has|drops) the option": "WHETHER THE NEWEST RELEASE HAS THE OPTION",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r'python: \["3\.\d+"\]': "A PYTHON FOR THE NEWEST JAX",
    r'\{python: "3\.\d+"': "A PYTHON FOR THE FLOOR",
}


class Shell:
    """One bash for all the steps, so that `cd` and `source` last."""

    def __init__(self, folder, scratch):
        self.stdout, self.stderr = scratch / "stdout", scratch / "stderr"
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("JAXWATCH_", "PYTEST_"))}
        variables |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "JAXWATCH_DEPTH": "release",  # whatever the page says, since no test may reach GitHub
            "UV_PYTHON_DOWNLOADS": "never",
        }
        self.bash = subprocess.Popen(
            ["bash"], cwd=folder, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )

    def run(self, commands):
        """Returns the commands' standard output. Their errors go to pytest's report."""
        stdout, stderr = shlex.quote(str(self.stdout)), shlex.quote(str(self.stderr))
        self.bash.stdin.write(f"{{\n{commands}\n}} </dev/null >{stdout} 2>{stderr}; echo done\n")
        assert self.bash.stdout.readline() == "done\n"
        print(f"$ {commands}{self.stderr.read_text()}")
        return self.stdout.read_text()

    def close(self):
        self.bash.communicate("for server in $(jobs -p); do kill $server; done; wait\n")


def copy_of_the_clone(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def serve_and_sign_in(shell, command):
    """Starts the server, checks the overview that its link leads to, and returns its output without the secret."""
    shell.run(f"{command.strip()} &")
    eventually(lambda: "token create" in shell.stdout.read_text())
    printed = shell.stdout.read_text()
    link = re.search(r"http://127\.0\.0\.1:\d+/\S+token=\S+", printed)[0]
    overview = requests.get(link, timeout=60).text
    assert "frozen-encoder" in overview
    assert "passing" in overview
    return re.sub(r"token=\S+", "token=…", printed)


def part_to_show(printed, shown):
    if not shown.startswith("...\n"):
        return printed
    lines_shown = shown.count("\n") - 1
    return "...\n" + "".join(printed.splitlines(keepends=True)[-lines_shown:])


def without_what_varies(text):
    for pattern, replacement in WHAT_VARIES.items():
        text = re.sub(pattern, replacement, text)
    return text


def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    real_jobs = {}  # by the number that the page shows

    def with_real_output(step):
        commands = JOB_TO_REPRODUCE.sub(lambda job: real_jobs[job[0]], step["commands"])
        printed = serve_and_sign_in(shell, commands) if commands.startswith("jaxwatch serve") else shell.run(commands)
        shown = step["output"] or ""
        real_jobs.update(zip(JOB_TO_REPRODUCE.findall(shown), JOB_TO_REPRODUCE.findall(printed), strict=False))
        output = part_to_show(printed, shown).strip("\n")
        return f"```sh\n{commands}```\n" + (f"\n```text\n{output}\n```\n" if output else "")

    page = TUTORIAL.read_text()
    with closing(Shell(copy_of_the_clone(tmp_path / "jaxwatch"), tmp_path)) as shell:
        real_page = STEP.sub(with_real_output, page)

    refreshed = tmp_path / "tutorial.md"
    refreshed.write_text(real_page)
    assert "Culprit: flax 0.7.0 → 0.7.1" in real_page
    assert "+    return jax.tree_util.tree_map(" in real_page
    assert without_what_varies(real_page) == without_what_varies(page), f"If this is right: cp {refreshed} {TUTORIAL}"
