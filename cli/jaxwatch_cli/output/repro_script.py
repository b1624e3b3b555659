"""Writes the shell commands that repeat a job without jaxwatch, for `jaxwatch repro --print`."""

import base64
import os
import shlex
from itertools import pairwise
from pathlib import Path

from packaging.requirements import Requirement

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.published import TestsFrom
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.model.script import Script
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.tasks import SuiteTask

_FOLDER = "repro-source"


def _requirement_line(package: Locked, recipe: Recipe) -> str:
    url = package.url
    if package.commit and (upstream := recipe.upstream(package.name)):
        repository = Path(upstream.repo).as_uri() if upstream.repo.startswith("/") else upstream.repo
        url = f"git+{repository}@{package.commit}"
    if package.editable:
        return f"-e {url}"
    return f"{package.name} @ {url}" if url else f"{package.name}=={package.version}"


def _fetch_source(task: SuiteTask) -> list[str]:
    """Returns the commands that get the job's source, and go into it."""
    source, revision = task.recipe.source, task.revision
    location = shlex.quote(source.location)
    if source.kind == "folder" and not revision.from_git:
        return [f"# The job tested this folder as it was at {revision.unpatched}.", f"cd {location}"]
    if revision.commit:
        fetch = [f"git fetch origin {shlex.quote(revision.fetched_as)}"] if revision.fetched_as else []
        return [f"git clone {location} {_FOLDER} && cd {_FOLDER}", *fetch, f"git checkout --detach {revision.commit}"]
    name, release = Requirement(source.location).name, revision.release
    download = ["uvx", f"--python={task.recipe.python}", "pip", "download", "--no-deps"]
    download += [f"--index-url={task.recipe.indexes.url}", f"{name}=={revision.version}"]
    commands = [f"mkdir {_FOLDER} && cd {_FOLDER}"]
    if release and (tag := release.repository):
        checkout = shlex.join(["git", "clone", "--depth=1", f"--branch={tag.tag}", "--", tag.url, "."])
        return [*commands, checkout, f"cd {shlex.quote(tag.subdirectory or '.')}"]
    if task.recipe.import_only:
        return commands
    if release and release.tests is TestsFrom.WHEEL:
        return [*commands, shlex.join(download), "python3 -m zipfile -e ./*.whl ."]
    return [*commands, shlex.join([*download, f"--no-binary={name}"]), "tar -xf ./*.tar.gz --strip-components=1"]


def _apply_patch(task: SuiteTask) -> list[str]:
    """Returns the commands that apply a remedy's patch, if the job had one. They leave the user's own folder alone."""
    if not task.revision.patch:
        return []
    is_in_place = task.recipe.source.kind == "folder" and not task.revision.from_git
    copy = ['copy=$(mktemp -d) && cp -a . "$copy" && cd "$copy"'] if is_in_place else []
    # In base64, since a diff may hold carriage returns, and any word that would end a here-document.
    encoded = base64.encodebytes(task.revision.patch.diff.encode()).decode()
    return [*copy, "# The remedy's diff:", "base64 -d <<'END_OF_DIFF' | patch -p1", *encoded.split(), "END_OF_DIFF"]


def _options_among(arguments: list[str], tests: list[str]) -> list[str]:
    """Returns a suite's arguments without its paths, from which pytest would collect more than these tests.

    Only pytest knows which options take a value. So a word after an option is kept, unless it holds one of the tests.
    """
    holders = {".", *tests, *(holder for test in tests for holder in containers(test))}

    def is_a_path(previous: str, argument: str) -> bool:
        may_be_a_value = previous.startswith("-") and "=" not in previous
        is_a_holder = Path(argument).as_posix() in holders and previous not in ("-k", "-m")
        return not argument.startswith("-") and (is_a_holder or not may_be_a_value)

    return [argument for previous, argument in pairwise(["", *arguments]) if not is_a_path(previous, argument)]


def _run_tests(task: SuiteTask) -> list[str]:
    """Returns the command that runs the job's tests, after a comment if it has to run more."""
    recipe = task.recipe
    if recipe.script:
        return _run_script(task, recipe.script)
    ids = task.only.ids or list(task.part.tests if task.part else ())
    given = shlex.join(task.part.arguments) if task.part else ""
    suite = recipe.run or f"python -m pytest {recipe.pytest} {given}".strip()
    if task.shard is not None:
        return ["# The job ran one shard of these tests.", suite]
    if not ids:
        return [suite]
    # A script takes no ids. Nor can pytest find an installed test by its id, or one with an address in its id.
    if recipe.run or "--pyargs" in recipe.pytest or any("0x" in test for test in ids):
        return [
            "# The job ran only these tests, which are among those of the next command:",
            *map(_comment, ids),
            suite,
        ]
    tests = [_from_workdir(test, recipe) for test in ids]
    options = _options_among(shlex.split(recipe.pytest), tests)
    return [f"python -m pytest {shlex.join([*options, *tests])} {given}".strip()]


def _run_script(task: SuiteTask, script: Script) -> list[str]:
    commands = []
    if task.expected_output:
        commands.append("# The job also compared what this prints with an earlier release's output.")
    if script.notebook:
        commands.append(
            "# jaxwatch has a runner of its own. With PIP_DRY_RUN, the notebook installs nothing here either."
        )
        commands.append("uv pip install nbclient ipykernel && export PIP_DRY_RUN=1")
    return [*commands, task.recipe.run or ""]


def _from_workdir(test: str, recipe: Recipe) -> str:
    path, colons, name = test.partition("::")
    return f"{os.path.relpath(path, recipe.workdir)}{colons}{name}"


def _comment(test: str) -> str:
    return "#   " + " ".join(test.splitlines())


def repro_script(task: SuiteTask, lock: Lock) -> str:
    """Returns the shell commands that fetch a job's source, make its environment with uv, and run its tests."""
    recipe = task.recipe
    packages = [_requirement_line(package, recipe) for package in lock.installed]
    indexes = lock.indexes or recipe.indexes
    where = [f"--default-index={indexes.url}", *(f"--index={url}" for url in indexes.preferred)]
    where += [f"--find-links={link.replace(PROJECT_ROOT, '.')}" for link in (*indexes.find_links, *lock.find_links)]
    for_the_build = shlex.join(
        f"{package.name}=={package.version}" for package in lock.build_requirements(None) if package.version
    )
    install = f"uv pip install --no-deps {shlex.join(where)}"
    constrained = f"{install} --build-constraints <(printf '%s\\n' {for_the_build})" if for_the_build else install
    install_project = f"if [ -e pyproject.toml ] || [ -e setup.py ]; then {constrained} .; fi"
    if task.revision.release and (recipe.import_only or not for_the_build):
        install_project = f"{install} {Requirement(recipe.source.location).name}=={task.revision.version}"
    is_beside_another_project = recipe.source.files and recipe.source.files.left_out
    return "\n".join(
        [
            *_fetch_source(task),
            *_apply_patch(task),
            f"uv venv --python {recipe.python} .repro && . .repro/bin/activate",
            f"{install} -r - <<'END'",
            *packages,
            "END",
            *([] if is_beside_another_project else [install_project]),
            *(f"export {name}={shlex.quote(value)}" for name, value in recipe.env.items() if value is not None),
            f"cd {shlex.quote(recipe.workdir)}",
            *recipe.setup,
            *_run_tests(task),
        ]
    )
