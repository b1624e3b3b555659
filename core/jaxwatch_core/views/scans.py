"""The request that starts a scan, and the specification that it becomes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from jaxwatch_core.matrix import values as v
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import DECLARED, GIT
from jaxwatch_core.model.recipe import Cell, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.scan.findings import ScanSpec
from jaxwatch_core.search.spec import End
from jaxwatch_core.views.requests import RunRequest


class ScanRequest(RunRequest):
    """Asks which upstream names a project uses that a release lacks. No test runs."""

    kind: Literal["scan"] = "scan"
    against: dict[v.Package, v.Choice] = {}  # the only packages to scan; if empty, all the project's, at `latest`
    base: v.Choice | None = None  # an earlier commit of that package, to report only what changed since then
    dependencies: bool = False  # also read the packages in the project's lock


def check_scan(request: ScanRequest, cells: Sequence[Cell]) -> None:
    """Refuses a scan that could not start."""
    if len(request.python) > 1 or request.pins or request.advise:
        raise UsageError("A scan takes one Python, and its releases from `against`. Leave out `pins` and `advise`.")
    is_against_one_commit = [choice.startswith(GIT) for choice in request.against.values()] == [True]
    if request.base and not (is_against_one_commit and request.base.startswith(GIT)):
        raise UsageError(
            "`base` compares two commits of one package. Give it, and one choice in `against`, as git:REF."
        )
    for package, choice in request.against.items():
        if choice.startswith(GIT) and not cells[0].recipe.upstream(package):
            raise UsageError(f"Add {package}'s `repo` under `upstreams` in matrix.yaml.")


def scan_spec_for(request: ScanRequest, cells: Sequence[Cell], revision: Revision, now: datetime) -> ScanSpec:
    """Returns the scan that a request asks for, on the newest Python of the project's `cells`.

    Its recipe has no image, command or secret: releases are imported in environments that all projects share.
    """
    bare = cells[0].recipe.for_names()
    recipe = bare.but(
        python=max((cell.recipe.python for cell in cells), key=parse_version),
        requirements=tuple(dict.fromkeys(line for cell in cells for line in cell.recipe.requirements)),
    )
    named = ResolveRequest(now=now, choices={package: DECLARED for cell in cells for package in cell.choices})
    return ScanSpec(
        recipe=recipe,
        now=now,
        bad=End(revision=revision, wanted=named),
        against=request.against,
        base=request.base,
        dependencies=request.dependencies,
        is_python_fixed=bool(request.python),
    )
