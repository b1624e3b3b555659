"""Writes a first matrix.yaml for a project, for `jaxwatch init`."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import ListedRequirements, Metadata, ProjectRequirements
from jaxwatch_core.model.upstreams import BUILT_IN

_PYTHON_MINORS = range(8, 30)


def _for_tests(names: Sequence[str]) -> list[str]:
    """Returns the name that is likeliest to hold the test requirements, as a list of one or none.

    A name such as "tests" is preferred to one such as "dev".
    """
    for word in ("test", "dev"):
        if found := [name for name in names if re.search(rf"(^|[\W_]){word}(s|ing)?($|[\W_])", name.lower())]:
            return [min(found, key=len)]
    return []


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


def _requirement_keys(
    metadata: Metadata | None, groups: Sequence[str], requirement_files: Sequence[str]
) -> dict[str, list[str]]:
    """Returns the values of `extras`, `groups` and `requirements` that install what the tests need."""
    candidates = {"extras": metadata.extras if metadata else (), "groups": groups, "requirements": requirement_files}
    picked = {key: _for_tests(names) for key, names in candidates.items()}
    # One source of test requirements is enough, and one named for tests beats any other.
    best = min(picked, key=lambda key: (not picked[key], "test" not in "".join(picked[key]).lower()))
    keys = {best: picked[best]}
    files = keys.pop("requirements", [])
    if not (metadata and metadata.requires) and "requirements.txt" in requirement_files:
        files = ["requirements.txt", *files]
    keys["requirements"] = [f"-r {file}" for file in files]
    return keys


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
    groups: Sequence[str],
    requirement_files: Sequence[str],
    read: Callable[[Sequence[str]], ListedRequirements],
    test_folder: str | None,
    python: str,
    uses_absltest: bool,
) -> str:
    """Returns the text of a matrix.yaml for the project in the file's own folder.

    `read` returns the requirements that some lines list, such as "-r requirements.txt".
    """
    keys = _requirement_keys(metadata, groups, requirement_files)
    requirements = ProjectRequirements({"python_version": python, "python_full_version": f"{python}.99"}, metadata)
    requirements.add_project(keys.get("extras", ()))
    requirements.add_listed(read(keys["requirements"]))

    name = project_name_from(metadata.name if metadata else folder_name)
    lines = ["projects:", f"  {_scalar(name)}:", "    source: ."]
    lines += [f"    {key}: [{', '.join(map(_scalar, values))}]" for key, values in keys.items() if values]
    if uses_absltest:
        lines.append("    parse_absl_flags: true  # as absltest.main() does; remove it if you run plain pytest")
    lines += ["    matrix:", f'      python: ["{python}"]']
    if axes := _package_axes(requirements):
        lines.append("      packages:")
        lines += [f"        {package}: [{choices}]" for package, choices in axes.items()]
    lines += ["    suites:", f"      tests: {{pytest: {_scalar(test_folder or '')}}}"]
    return "\n".join(lines) + "\n"
