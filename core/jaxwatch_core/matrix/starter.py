"""Writes a first matrix.yaml for a project, for `jaxwatch init`."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import ListedRequirements, Metadata, ProjectRequirements
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.model.upstreams import BUILT_IN

_PYTHON_MINORS = range(8, 30)


def _scalar(text: str) -> str:
    """Returns the text as a YAML value, quoted only where it must be."""
    if re.fullmatch(r"(-r )?\w[\w./-]*", text) and text.lower() != "null":
        return text
    return json.dumps(text, ensure_ascii=False)


def calls_absltest_main(source: bytes) -> bool:
    """Whether a test file is written to be run through absltest's main, which parses absl's flags."""
    return bool(re.search(rb"(?m)^[^#\n]*\babsltest\.main\(", source))


def python_for(metadata: Metadata | None, own: str) -> str:
    """Returns the Python version nearest to `own`, such as 3.11, that the project allows."""
    if metadata is None or not metadata.requires_python:
        return own
    nearest_first = sorted(_PYTHON_MINORS, key=lambda minor: abs(minor - parse_version(own).minor))
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(metadata.requires_python)
        return next((f"3.{minor}" for minor in nearest_first if f"3.{minor}.99" in allowed), own)
    return own


def project_name_from(text: str) -> str:
    """Turns the name of a folder or a package into one that matrix.yaml accepts for a project."""
    return re.sub(r"[^\w.+ -]", "-", text).lstrip(".+ -")[:100] or "project"


def _package_axes(requirements: ProjectRequirements) -> dict[str, str]:
    """Returns the packages that the matrix should watch, each with its choices as they are to be written."""
    direct = {requirement.name for requirement in requirements.named}
    watched = [name for name in ("jax", "flax") if name in direct]
    if not watched and not direct.isdisjoint(BUILT_IN):
        watched = ["jax"]
    if not watched:
        return {}
    # Only the first varies: two floors at once, or a floor beside another package's latest, seldom install together.
    varied, *held = watched
    has_floor = any(bound.operator in (">=", ">", "~=", "==") for bound in requirements.bounds(varied))
    return {varied: "floor, latest" if has_floor else "last 2"} | dict.fromkeys(held, "declared")


def starter_matrix(
    folder_name: str,
    metadata: Metadata | None,
    needs: SuiteNeeds,
    read: Callable[[Sequence[str]], ListedRequirements],
    test_folder: str | None,
    python: str,
    uses_absltest: bool,
) -> str:
    """Returns the text of a matrix.yaml for the project in the file's own folder.

    `read` returns the requirements that some lines list, such as "-r requirements.txt".
    """
    requirements = ProjectRequirements({"python_version": python, "python_full_version": f"{python}.99"}, metadata)
    requirements.add_project(needs.extras)
    requirements.add_listed(read(needs.requirements))

    name = project_name_from(metadata.name if metadata else folder_name)
    lines = ["projects:", f"  {_scalar(name)}:", "    source: ."]
    lines += [f"    {key}: [{', '.join(map(_scalar, values))}]" for key, values in needs.by_key.items()]
    if uses_absltest:
        lines.append("    parse_absl_flags: true  # as absltest.main() does; remove it if you run plain pytest")
    lines += ["    matrix:", f'      python: ["{python}"]']
    if axes := _package_axes(requirements):
        lines.append("      packages:")
        lines += [f"        {package}: [{choices}]" for package, choices in axes.items()]
    lines += ["    suites:", f"      tests: {{pytest: {_scalar(test_folder or '')}}}"]
    return "\n".join(lines) + "\n"
