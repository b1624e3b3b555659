"""A suite's matrix as axes, and the combinations of their values."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import SpecifierSet
from pydantic import ValidationError

from jaxwatch_core.matrix.errors import ConfigError, from_validation
from jaxwatch_core.matrix.model import Inclusion, Matrix, Rule
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.choices import is_exact, is_range
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.text import nearest, suggest

MAX_CELLS = 10_000
MAX_COMBINATIONS = 50_000
MAX_RULE_CHECKS = 2_000_000
PLAIN_AXES = ("python", "accelerator", "xla_flags", "libtpu_flags", "as_of")

AxisName = tuple[str, ...]  # ("python",), ("packages", "jax") or ("env", "JAX_ENABLE_X64")
Axes = dict[AxisName, tuple[Any, ...]]
Combination = dict[AxisName, Any]
PYTHON: AxisName = ("python",)
# The releases that a range stands for, given the package, the range and the Python.
RangeExpander = Callable[[str, str, str], list[str]]


@dataclass(frozen=True)
class SuiteMatrix:
    location: Location
    axes: Axes
    exclude: list[Axes]
    include: list[tuple[Axes, Inclusion]]


@dataclass
class Effort:
    """Counts what one plan tries, since a short file can ask for endless cells that it then excludes or repeats."""

    combinations: int = 0
    rule_checks: int = 0

    def spend(self, size: int, checks_each: int, location: Location) -> None:
        if size > MAX_CELLS:
            raise ConfigError(location, f"This matrix is past the limit of {MAX_CELLS:,} cells. Narrow an axis.")
        self.combinations += max(size, 1)
        self.rule_checks += size * checks_each
        if self.combinations > MAX_COMBINATIONS:
            limit = f"{MAX_COMBINATIONS:,} cells, counting those that are excluded or repeated"
            raise ConfigError(location, f"The plan has more than {limit}. Narrow an axis, or choose fewer projects.")
        if self.rule_checks > MAX_RULE_CHECKS:
            limit = f"{MAX_RULE_CHECKS:,} checks of a cell against a value in `exclude`"
            raise ConfigError(location, f"The plan needs more than {limit}. Narrow an axis instead.")


def _axes_of(section: Matrix | Rule) -> Axes:
    plain: Axes = {(name,): getattr(section, name) for name in PLAIN_AXES if getattr(section, name)}
    packages: Axes = {("packages", name): values for name, values in section.packages.items()}
    return plain | packages | {("env", name): values for name, values in section.env.items()}


def _rule_axes(rule: Rule, known: Axes, location: Location) -> Axes:
    """A rule's axes, once each key that is not one of its own has been read as a variable or a package."""
    axes = _axes_of(rule)
    names = [*type(rule).model_fields, *(axis[-1] for axis in known)]
    for key, value in (rule.model_extra or {}).items():
        group = "env" if ("env", key) in known or key.isupper() else "packages"
        if key not in names and (meant := nearest(key, type(rule).model_fields, closeness=0.8)):
            raise ConfigError((*location, key), f"Unknown key. Did you mean '{meant}'?")
        try:
            axes |= _axes_of(Rule.model_validate({group: {key: value}}))
        except ValidationError as error:
            raise ConfigError((*location, key), str(from_validation(error.errors())[0])) from None
    if not isinstance(rule, Inclusion):
        for axis in axes:
            if axis not in known and axis[0] not in PLAIN_AXES:
                raise ConfigError((*location, axis[-1]), f"The matrix has no such axis. {suggest(axis[-1], names)}")
        if not axes:
            raise ConfigError(location, "An empty rule would exclude every cell. Name an axis.")
    return axes


def suite_matrix(project: Matrix, suite: Matrix, project_at: Location, suite_at: Location) -> SuiteMatrix:
    """The suite's axes replace the project's one by one, and so do its `exclude` and `include`."""
    axes = _axes_of(project) | _axes_of(suite)

    def rules(key: str) -> Iterator[tuple[Axes, Any]]:
        owner, location = (suite, suite_at) if key in suite.model_fields_set else (project, project_at)
        for index, rule in enumerate(getattr(owner, key)):
            yield _rule_axes(rule, axes, (*location, key, index)), rule

    location = suite_at if suite.model_fields_set else project_at
    return SuiteMatrix(location, axes, [rule for rule, _ in rules("exclude")], list(rules("include")))


def is_kind_of(accelerator: str, broader: str) -> bool:
    return accelerator == broader or accelerator.startswith((f"{broader}:", f"{broader}*"))


def _matches(axis: AxisName, wanted: Any, value: Any) -> bool:
    if value is None or wanted is None:
        return wanted is value
    if axis[0] == "packages" and is_exact(value):
        if is_exact(wanted):
            return parse_version(wanted) == parse_version(value)
        return is_range(wanted) and not wanted.startswith("last") and SpecifierSet(wanted).contains(value, True)
    if axis == ("accelerator",):
        return is_kind_of(value, wanted)
    if isinstance(wanted, dict) and wanted:
        return bool(wanted.items() <= value.items())
    if axis[0] == "env" and wanted.lower() in ("true", "false"):
        return bool(wanted.lower() == value.lower())  # to YAML, True is true
    return bool(wanted == value)


def _product(
    axes: Axes, expand: RangeExpander, spend: Callable[[int], None]
) -> Iterator[tuple[Combination, Combination]]:
    """Each combination, with its ranges expanded and as it was written."""
    for python in dict.fromkeys(axes[PYTHON]):
        pairs = {
            axis: [
                (release, value)
                for value in values
                for release in (
                    expand(axis[1], value, python) if axis[0] == "packages" and is_range(value) else [value]
                )
            ]
            for axis, values in (axes | {PYTHON: (python,)}).items()
        }
        spend(math.prod(map(len, pairs.values())))
        for picked in itertools.product(*pairs.values()):
            expanded, written = zip(*picked, strict=True)
            yield dict(zip(pairs, expanded, strict=True)), dict(zip(pairs, written, strict=True))


def combinations(
    matrix: SuiteMatrix, defaults: Axes, overrides: Axes, expand: RangeExpander, effort: Effort
) -> Iterator[tuple[Combination, Inclusion | None]]:
    axes = defaults | matrix.axes | overrides
    checks = sum(len(values) for rule in matrix.exclude for values in rule.values())
    for combination, written in _product(axes, expand, lambda size: effort.spend(size, checks, matrix.location)):
        excluded = any(
            all(
                any(_matches(axis, wanted, form.get(axis)) for wanted in values for form in (combination, written))
                for axis, values in rule.items()
            )
            for rule in matrix.exclude
        )
        if not excluded:
            yield combination, None
    for rule, inclusion in matrix.include:
        taken: Axes = {axis: values[:1] for axis, values in axes.items()} | rule | overrides
        firsts: Combination = {}
        for combination, _ in _product(taken, expand, lambda size: effort.spend(size, 0, matrix.location)):
            # A range that comes first on an axis stands for its first release only.
            others = {axis: value for axis, value in combination.items() if axis not in rule and axis not in overrides}
            if firsts.setdefault((combination[PYTHON],), others) == others:
                yield combination, inclusion
