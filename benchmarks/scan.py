"""Times `jaxwatch scan` on published packages, and checks it and ty against really evaluating each name.

    .venv/bin/python benchmarks/scan.py examples/ecosystem.yaml --jax 0.12.2 --python 3.12

The check shares no code with the scan. It takes every dotted name that starts from an import of jax, whatever guards
it, and evaluates it in an environment with that release. Guards must then be read by eye, so it lists the lines: one
that the scan does not report must be a fallback or never run, and one that it reports must be neither.
"""

import argparse
import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from uv import find_uv_bin

from jaxwatch_cli.matrix_file import load_config
from jaxwatch_cli.settings import load_settings
from jaxwatch_worker.installer.interpreters import search_variables
from jaxwatch_worker.source.snapshots import Snapshots

JAXWATCH = Path(sys.executable).with_name("jaxwatch")
# Prints those of the names on its standard input that fail for being missing.
EVALUATE = """
import importlib, inspect, json, sys
def is_dead(name):
    dotted, _, keyword = name.removesuffix("=)").partition("(")
    path, *parts = dotted.split(".")
    value = importlib.import_module(path)
    for part in parts:
        path += "." + part
        try:
            value = getattr(value, part)
        except AttributeError:
            try:
                value = importlib.import_module(path)
            except ModuleNotFoundError:
                return True
    try:
        keyword and inspect.signature(value).bind_partial(**{keyword: None})
    except TypeError:
        return True
    except ValueError:
        pass
    return False
print(json.dumps([name for name in json.load(sys.stdin) if is_dead(name)]))
"""
CAPTURED = {"capture_output": True, "text": True}
TY = "ty==1.5.0"  # its rules' names change between releases
TY_RULES = r"[\w-]*missing-(?:attribute|module-member|submodule)|import-not-found|unknown-argument"
TY_LINE = re.compile(rf"(?m)^(.+?\.py):(\d+):\d+: \w+\[(?:{TY_RULES})\] (.*)")


def jax_names_in(file):
    """Yields the line and the dotted name of all that a file takes from jax, keywords included."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:
        return
    aliases = {}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            is_from = isinstance(node, ast.ImportFrom)
            name = f"{node.module}.{alias.name}" if is_from else alias.name
            if name.partition(".")[0] == "jax" and not getattr(node, "level", 0) and alias.name != "*":
                yield alias.lineno, name
                aliases |= {alias.asname or alias.name: name} if is_from or alias.asname else {"jax": "jax"}

    def dotted(node):
        if isinstance(node, ast.Attribute):
            return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
        return aliases.get(node.id) if isinstance(node, ast.Name) else None

    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node not in inner and (name := dotted(node)):
            yield node.lineno, name
        elif isinstance(node, ast.Call) and (name := dotted(node.func)):
            yield from ((keyword.lineno, f"{name}({keyword.arg}=)") for keyword in node.keywords if keyword.arg)


def timed_scan(label, *arguments):
    """Returns a scan's document, and prints its time and its memory."""
    started = time.monotonic()
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen([JAXWATCH, "scan", "--json", *arguments], stdout=out, stderr=subprocess.DEVNULL)
        _, _, used = os.wait4(process.pid, 0)
        out.seek(0)
        document = json.load(out)
    lines = sum(project["lines"] for project in document["projects"])
    wall, cpu = time.monotonic() - started, used.ru_utime + used.ru_stime
    print(f"{label}: {lines:,} lines: {wall:.1f} s, {cpu:.1f} s of CPU, {used.ru_maxrss / 1000:.0f} MB", flush=True)
    return document


def time_sizes(root, folder, options):
    """Times the scan of one, two and four copies of a project that it has not read before."""
    for label, copies in (("Fills the cache", 1), ("One copy", 1), ("Two copies", 2), ("Four copies", 4)):
        project = Path(tempfile.mkdtemp(dir=folder), "project")
        for copy in range(copies):
            shutil.copytree(root, project / f"copy{copy}")
        (project / "unread.py").write_text(f"# {uuid.uuid4()}")
        timed_scan(label, project, *options)


def dead_among(names, python):
    done = subprocess.run([python, "-W", "ignore", "-c", EVALUATE], input=json.dumps(sorted(names)), **CAPTURED)
    return set(json.loads(done.stdout.splitlines()[-1]))


def compare(project, findings, root, python):
    """Prints one project's row, and then each difference."""
    files = [file for file in root.rglob("*.py") if not any(part[0] == "." for part in file.relative_to(root).parts)]
    uses = {(file.relative_to(root).as_posix(), *use) for file in files for use in jax_names_in(file)}
    dead = dead_among({name for _, _, name in uses} | {finding["name"] for finding in findings}, python)
    dead_uses = {use for use in uses if use[2] in dead}
    before = os.times()
    by_ty = subprocess.run(
        [python.with_name("ty"), "check", "--python", python, "--output-format", "concise", "."], cwd=root, **CAPTURED
    )
    ty_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    ty_lines = {(file, int(line)) for file, line, _ in TY_LINE.findall(by_ty.stdout)}
    scan_lines = {(finding["file"], finding["line"]) for finding in findings}
    in_python_files = {line for line in scan_lines if line[0].endswith(".py")}
    wrong = [finding for finding in findings if finding["name"] not in dead]
    # A name that was imported is reported at its import, and not again at each use.
    reported = {(finding["file"], finding["name"]) for finding in findings}
    unreported = sorted(
        (file, line, name)
        for file, line, name in dead_uses
        if (file, line) not in scan_lines
        and not any(file == own and re.match(rf"{re.escape(start)}($|[.(])", name) for own, start in reported)
    )
    counts = (len(findings), len(wrong), len(in_python_files), len(in_python_files & ty_lines), len(unreported))
    print(project, *counts, sum(use[:2] in ty_lines for use in unreported), f"{ty_seconds:.1f}", sep="\t")
    for finding in findings:
        verdict = "wrong" if finding in wrong else "removed"
        print(f"    {verdict}: {root / finding['file']}:{finding['line']} {finding['name']}")
    for file, line, name in unreported:
        print(f"    not reported: {root / file}:{line} {name}{' (ty reports it)' * ((file, line) in ty_lines)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("matrix", type=Path)
    parser.add_argument("--jax", required=True)
    parser.add_argument("--python", default="3.12")
    parser.add_argument("--copies", metavar="PROJECT", help="also time the scan of copies of this project")
    arguments = parser.parse_args()
    sources = {name: project.source for name, project in load_config(arguments.matrix).server.projects.items()}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXWATCH_HOME"] = folder
        options = (f"--against=jax=={arguments.jax}", f"--python={arguments.python}")
        timed_scan("Fills the cache", arguments.matrix, *options)
        for parsed in (load_settings().cache / "uses").iterdir():
            parsed.unlink()  # so that the sources are parsed again
        document = timed_scan("All projects", arguments.matrix, *options)
        python = Path(folder, "env/bin/python")
        create = [find_uv_bin(), "venv", "-q", "--python", arguments.python, python.parents[1]]
        subprocess.run(create, env=search_variables(), check=True)
        packages = [f"jax=={arguments.jax}", "scipy", "absl-py", TY]  # some of jax's modules need the middle two
        subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", python, *packages], check=True)
        print("project\tremoved\twrong\tlines\tof which ty\tnot reported\tof which ty\tty's CPU")
        for project in document["projects"]:
            name = project["project"]
            root = Snapshots(load_settings().cache, sources[name].location).find(project["revision"]["content"])
            removed = [each for each in document["findings"] if (each["project"], each["kind"]) == (name, "removed")]
            compare(name, removed, root, python)
            if name == arguments.copies:
                time_sizes(root, folder, options)


if __name__ == "__main__":
    main()
