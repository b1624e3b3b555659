"""Made-up results for the tasks of a scan, for a ServiceHarness."""

import ast

from jaxwatch_core.model.names import Answer, NameState, ReleaseNames, dotted_name
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NamesResult, NotDone, UsesResult
from jaxwatch_core.protocol.tasks import NamesTask, ReleasesTask, UsesTask
from jaxwatch_core.scan.reading.project import ParsedFile, read_project


def play_scans(harness, sources, lacking):
    """Has a harness's worker do scans, and returns the list to which it adds each NamesTask.

    `sources` holds each project's code, or a NotDone. `lacking` holds the dotted names that a choice of jax lacks, or
    None if it does not import.
    """
    other_task, asked = harness.perform, []

    def perform(task):
        if isinstance(task, UsesTask):
            return _uses_in(sources[task.recipe.project])
        if isinstance(task, NamesTask):
            asked.append(task)
            return _answers(task, lacking.get(task.choice, ()))
        result = other_task(task)
        if isinstance(task, ReleasesTask):
            return result.but(releases=tuple(release.but(wheel_tags=("py3-none",)) for release in result.releases))
        return result

    harness.perform = perform
    return asked


def _uses_in(code):
    if isinstance(code, NotDone):
        return code
    source = read_project(["model.py"], lambda name: ParsedFile(ast.parse(code), code.split("\n")), ())
    return UsesResult(source=source.but(requires=("jax",)))


def _answers(task, lacking):
    if lacking is None:
        return NotDone(status=Status.UNINSTALLABLE, reason="It does not import.")
    answers = {
        lookup: Answer(state=NameState.MISSING, step=name.count(".") + 1)
        for lookup in task.lookups
        if (name := dotted_name(lookup)) in lacking
    }
    version = task.choice if task.choice[0].isdigit() else "0.7.0.dev0"
    names = ReleaseNames(
        version=version, label=task.choice[:14], python="3.11", modules={"jax": "jax"}, answers=answers
    )
    return NamesResult(names=names)


def scan_an_ecosystem(harness, problem="The source is gone."):
    """Starts scans of five projects against jax 0.6.3, which lacks two names, and does none of their jobs."""
    sources = {
        "maps": "import jax\njax.tree_map\njax.tree_map",
        "both": "import jax\njax.core.Primitive\njax.tree_map",
        "guarded": "import jax\nif hasattr(jax, 'tree_map'):\n    jax.tree_map\njax.jit",
        "plain": "import os",
        "unread": NotDone(status=Status.UNINSTALLABLE, reason=problem),
    }
    harness.configure("projects:\n" + "".join(f"  {name}: {{source: {name}}}\n" for name in sources))
    play_scans(harness, sources, {f"0.6.{patch}": ("jax.tree_map", "jax.core.Primitive") for patch in range(4)})
    return harness.post("/ecosystem/scans", against={"JAX": "v0.6.3"})
