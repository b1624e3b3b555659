"""Writes the text of a first matrix.yaml, for `jaxwatch init`. `discovery/` works out what goes into it."""

import re
from collections.abc import Iterator, Mapping

from jaxwatch_core.matrix.discovery.suite import StarterSuite
from jaxwatch_core.matrix.discovery.versions import StarterCell, StarterVersions
from jaxwatch_core.model.choices import DECLARED
from jaxwatch_core.model.suite_needs import SuiteNeeds


def _scalar(text: str) -> str:
    """Returns the text as a YAML value, quoted only where it must be."""
    if re.fullmatch(r"(-r )?\w[\w./-]*", text) and text.lower() != "null":
        return text
    escaped = (
        f"\\{character}" if character in '"\\' else character if character.isprintable() else f"\\U{ord(character):08x}"
        for character in text
    )
    return f'"{"".join(escaped)}"'


def calls_absltest_main(source: bytes) -> bool:
    """Whether a test file is written to be run through absltest's main, which parses absl's flags."""
    return bool(re.search(rb"(?m)^[^#\n]*\babsltest\.main\(", source))


def project_name_from(text: str) -> str:
    """Turns the name of a folder or a package into one that matrix.yaml accepts for a project."""
    return re.sub(r"[^\w.+ -]", "-", text).lstrip(".+ -")[:100].rstrip() or "project"


def _include_rule(cell: StarterCell) -> str:
    # Beside another package's floor, jax is the one of that release's date.
    jax = "" if cell.package == "jax" else f", jax: {DECLARED}"
    return f'- {{python: "{cell.python.version}", {cell.package}: {cell.choice}{jax}}}'


def _matrix_lines(versions: StarterVersions, env: Mapping[str, str]) -> Iterator[str]:
    """Yields the axes. A cell that needs another Python, or varies another package, becomes a rule of `include`."""
    on_the_axis = [cell for cell in versions.cells if cell.package == "jax" and cell.python == versions.python]
    included = [cell for cell in versions.cells if cell not in on_the_axis]
    yield f'python: ["{versions.python.version}"]  # a Python that jax has dropped holds `latest` back'
    if not on_the_axis:
        yield "# packages: {jax: [floor, latest]}"
    else:
        yield "packages:"
        if versions.is_capped:
            yield "  # `latest` goes past the project's cap on jax, and so shows whether the cap can go."
        choices = ", ".join(cell.choice for cell in on_the_axis)
        yield f'  jax: [{choices}]  # others: 0.6.2, ">=0.5,<0.7", last 3, nightly, git:main'
        yield from (f"  {name}: [{DECLARED}]  # the newest that the project allows" for name in versions.shown)
    if included:
        yield "include:  # older releases, each on a Python that can install it"
        yield from (f"  {_include_rule(cell)}" for cell in included)
    yield "# accelerator: [cpu, gpu]"
    if env:
        yield "env:  # as the project's own scripts set them"
        yield from (f"  {_scalar(name)}: [{_scalar(value)}]" for name, value in env.items())
    else:
        yield "# env: {JAX_ENABLE_X64: [false, true]}"


def starter_matrix(
    name: str, needs: SuiteNeeds, versions: StarterVersions, suite: StarterSuite, uses_absltest: bool
) -> str:
    """Returns the text of a matrix.yaml for the project in the file's own folder."""
    keys = ["source: ."]
    keys += [f"{key}: [{', '.join(map(_scalar, values))}]" for key, values in needs.by_key.items()]
    if uses_absltest:
        keys.append("parse_absl_flags: true  # as absltest.main() does; remove it if you run plain pytest")
    keys += ["# timeout: 2h", "matrix:", *(f"  {line}" for line in _matrix_lines(versions, suite.env))]
    origin = f"  # as in {suite.origin}" if suite.origin else ""
    keys += ["suites:", f"  tests: {{pytest: {_scalar(suite.arguments)}}}{origin}"]
    keys.append("  # demo: {run: python examples/demo.py, report: exit-code}")
    heading = "# `jaxwatch plan` checks this file, and shows the versions that it stands for."
    lines = [heading, "projects:", f"  {_scalar(project_name_from(name))}:", *(f"    {key}" for key in keys)]
    return "\n".join(lines) + "\n"
