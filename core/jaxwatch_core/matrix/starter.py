"""A first matrix.yaml for a project."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import Listed, Metadata, ProjectRequirements
from jaxwatch_core.model.upstreams import BUILT_IN

_PYTHON_MINORS = range(8, 30)


def _for_tests(names: Sequence[str]) -> list[str]:
    """The extra, group or file that holds the test requirements: one named for tests, else for development."""
    for word in ("test", "dev"):
        if found := [name for name in names if re.search(rf"(^|[\W_]){word}(s|ing)?($|[\W_])", name.lower())]:
            return [min(found, key=len)]
    return []


def _scalar(text: str) -> str:
    return (
        text
        if re.fullmatch(r"(-r )?\w[\w./-]*", text) and text.lower() != "null"
        else json.dumps(text, ensure_ascii=False)
    )


def calls_absltest_main(source: bytes) -> bool:
    """Whether a test file is written to be run through absltest's main, which parses absl's flags."""
    return bool(re.search(rb"(?m)^[^#\n]*\babsltest\.main\(", source))


def python_for(metadata: Metadata | None, own: str) -> str:
    """The nearest to `own`, a version such as 3.11, that the project allows."""
    nearest_first = sorted(_PYTHON_MINORS, key=lambda minor: abs(minor - parse_version(own).minor))
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet((metadata and metadata.requires_python) or "")
        return next((f"3.{minor}" for minor in nearest_first if f"3.{minor}.99" in allowed), own)
    return own


def starter_matrix(
    folder_name: str,
    metadata: Metadata | None,
    groups: Sequence[str],
    requirement_files: Sequence[str],
    read: Callable[[Sequence[str]], Listed],
    test_folder: str | None,
    python: str,
    uses_absltest: bool,
) -> str:
    candidates = {"extras": metadata.extras if metadata else (), "groups": groups, "requirements": requirement_files}
    picked = {key: _for_tests(names) for key, names in candidates.items()}
    # One source of test requirements is enough, and one named for tests beats any other.
    best = min(picked, key=lambda key: (not picked[key], "test" not in "".join(picked[key]).lower()))
    keys = {best: picked[best]}
    files = keys.pop("requirements", [])
    if not (metadata and metadata.requires) and "requirements.txt" in requirement_files:
        files = ["requirements.txt", *files]
    keys["requirements"] = [f"-r {file}" for file in files]

    needs = ProjectRequirements({"python_version": python, "python_full_version": f"{python}.99"}, metadata)
    needs.add_project(keys.get("extras", ()))
    needs.add_listed(read(keys["requirements"]))
    direct = {requirement.name for requirement in needs.named}
    watched = [name for name in ("jax", "flax") if name in direct] or ["jax"] * (not direct.isdisjoint(BUILT_IN))

    name = re.sub(r"[^\w.+ -]", "-", metadata.name if metadata else folder_name).lstrip(".+ -")[:100] or "project"
    lines = ["projects:", f"  {_scalar(name)}:", "    source: ."]
    lines += [f"    {key}: [{', '.join(map(_scalar, values))}]" for key, values in keys.items() if values]
    if uses_absltest:
        lines.append("    parse_absl_flags: true  # as absltest.main() does; remove it if you run plain pytest")
    lines += ["    matrix:", f'      python: ["{python}"]', *["      packages:"] * bool(watched)]
    for package in watched:
        has_floor = any(bound.operator in (">=", ">", "~=", "==") for bound in needs.bounds(package))
        # Two floors at once, or a floor beside another package's latest, seldom install together.
        choices = "floor, latest" if has_floor else "last 2"
        lines.append(f"        {package}: [{choices if package == watched[0] else 'declared'}]")
    lines += ["    suites:", f"      tests: {{pytest: {_scalar(test_folder or '')}}}"]
    return "\n".join(lines) + "\n"
