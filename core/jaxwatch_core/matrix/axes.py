"""A suite's matrix as axes, and the combinations of their values."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from packaging.specifiers import SpecifierSet
from pydantic import BeforeValidator, PlainSerializer, ValidationError

from jaxwatch_core.matrix.errors import ConfigError, from_validation
from jaxwatch_core.matrix.model import Inclusion, Matrix, Rule
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.choices import is_exact, is_range
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.text import nearest, suggest

MAX_CELLS = 10_000
MAX_COMBINATIONS = 50_000
MAX_RULE_CHECKS = 2_000_000
PLAIN_AXES = ("python", "accelerator", "xla_flags", "libtpu_flags", "as_of")

AxisName = tuple[str, ...]  # ("python",), ("packages", "jax") or ("env", "JAX_ENABLE_X64")
Axes = dict[AxisName, tuple[Any, ...]]  # the values of each axis
Combination = dict[AxisName, Any]  # one value of each axis
PYTHON: AxisName = ("python",)
ACCELERATOR: AxisName = ("accelerator",)
# Returns the releases that a range stands for, given the package, the range and the Python.
RangeExpander = Callable[[str, str, str], tuple[str, ...]]


def _from_pairs(value: Any) -> Any:
    return {tuple(axis): values for axis, values in value} if isinstance(value, list) else value


# A key in JSON cannot be a tuple, so axes are stored as a list of pairs.
_StoredAxes = Annotated[Axes, BeforeValidator(_from_pairs), PlainSerializer(lambda axes: list(axes.items()))]


class IncludeRule(Model):
    """One entry of `include`: the axes of some more cells, and what sets those cells apart."""

    axes: _StoredAxes
    triggers: tuple[str, ...] | None  # None: the suite's
    allow_failure: bool


class SuiteMatrix(Model):
    """A suite's axes and rules, with the project's filled in."""

    location: Location  # in the file, for errors
    axes: _StoredAxes
    exclude: tuple[_StoredAxes, ...]
    include: tuple[IncludeRule, ...]

    def values_of(self, axis: AxisName) -> list[Any]:
        """Returns each value that the matrix or one of its `include` rules gives an axis."""
        every_axes = (self.axes, *(rule.axes for rule in self.include))
        return list(dict.fromkeys(value for axes in every_axes for value in axes.get(axis, ())))


@dataclass
class Effort:
    """Counts what one plan tries, since a short file can ask for endless cells that it then excludes or repeats."""

    combinations: int = 0
    rule_checks: int = 0

    def spend(self, size: int, checks_each: int, location: Location) -> None:
        """Counts `size` more combinations before they are made, and raises ConfigError past a limit."""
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
    """Returns a rule's axes. A key that is not one of a rule's own is read as a variable or a package."""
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


def suite_matrix(project: Matrix, suite: Matrix, project_location: Location, suite_location: Location) -> SuiteMatrix:
    """Lays a suite's matrix over its project's. Each axis, `exclude` and `include` is replaced by itself."""
    axes = _axes_of(project) | _axes_of(suite)

    def rules(key: str) -> Iterator[tuple[Axes, Any]]:
        owner, location = (suite, suite_location) if key in suite.model_fields_set else (project, project_location)
        for position, rule in enumerate(getattr(owner, key)):
            yield _rule_axes(rule, axes, (*location, key, position)), rule

    return SuiteMatrix(
        location=suite_location if suite.model_fields_set else project_location,
        axes=axes,
        exclude=tuple(rule_axes for rule_axes, _ in rules("exclude")),
        include=tuple(
            IncludeRule(axes=rule_axes, triggers=rule.triggers, allow_failure=rule.allow_failure)
            for rule_axes, rule in rules("include")
        ),
    )


def is_kind_of(accelerator: str, broader: str) -> bool:
    """Returns whether an accelerator is the broader one or a case of it, as gpu:h100*8 is of gpu."""
    return accelerator == broader or accelerator.startswith((f"{broader}:", f"{broader}*"))


def _matches(axis: AxisName, in_rule: Any, value: Any) -> bool:
    """Returns whether a value in an `exclude` rule covers a cell's value on the same axis."""
    if value is None or in_rule is None:
        return in_rule is value
    if axis[0] == "packages" and is_exact(value):
        if is_exact(in_rule):
            return parse_version(in_rule) == parse_version(value)
        is_specifier = is_range(in_rule) and not in_rule.startswith("last")
        return is_specifier and SpecifierSet(in_rule).contains(value, prereleases=True)
    if axis == ACCELERATOR:
        return is_kind_of(value, in_rule)
    if isinstance(in_rule, dict) and in_rule:
        return bool(in_rule.items() <= value.items())
    if axis[0] == "env" and in_rule.lower() in ("true", "false"):
        return bool(in_rule.lower() == value.lower())  # to YAML, True is true
    return bool(in_rule == value)


def _excludes(rule: Axes, expanded: Combination, written: Combination) -> bool:
    """Returns whether a rule matches on all its axes. It may name a release, or the range that the release is from."""
    return all(
        any(_matches(axis, value, form.get(axis)) for value in values for form in (expanded, written))
        for axis, values in rule.items()
    )


def _expand_axis(axis: AxisName, values: tuple[Any, ...], python: str, expand: RangeExpander) -> list[tuple[Any, Any]]:
    """Returns each value of an axis beside the value as written. They differ for the releases of a range."""
    pairs: list[tuple[Any, Any]] = []
    for value in values:
        if axis[0] == "packages" and is_range(value):
            pairs += [(release, value) for release in expand(axis[1], value, python)]
        else:
            pairs.append((value, value))
    return pairs


def _product(
    axes: Axes, expand: RangeExpander, spend: Callable[[int], None]
) -> Iterator[tuple[Combination, Combination]]:
    """Yields each combination twice over: with its ranges expanded, and as it was written."""
    for python in dict.fromkeys(axes[PYTHON]):  # a range has other releases on each Python
        on_this_python = axes | {PYTHON: (python,)}
        pairs = {axis: _expand_axis(axis, values, python, expand) for axis, values in on_this_python.items()}
        spend(math.prod(map(len, pairs.values())))
        for picked in itertools.product(*pairs.values()):
            expanded, written = zip(*picked, strict=True)
            yield dict(zip(pairs, expanded, strict=True)), dict(zip(pairs, written, strict=True))


def combinations(
    matrix: SuiteMatrix, defaults: Axes, overrides: Axes, expand: RangeExpander, effort: Effort
) -> Iterator[tuple[Combination, IncludeRule | None]]:
    """Yields each combination that no rule excludes, and then those that `include` adds, each with its rule."""
    axes = defaults | matrix.axes | overrides
    checks = sum(len(values) for rule in matrix.exclude for values in rule.values())
    for combination, written in _product(axes, expand, lambda size: effort.spend(size, checks, matrix.location)):
        if not any(_excludes(rule, combination, written) for rule in matrix.exclude):
            yield combination, None
    first_values: Axes = {axis: values[:1] for axis, values in axes.items()}
    for inclusion in matrix.include:
        named = inclusion.axes | overrides
        first_by_python: dict[str, Combination] = {}
        for combination, _ in _product(first_values | named, expand, lambda n: effort.spend(n, 0, matrix.location)):
            # A range that comes first on an axis that the rule leaves out stands for its first release only.
            left_out = {axis: value for axis, value in combination.items() if axis not in named}
            if first_by_python.setdefault(combination[PYTHON], left_out) == left_out:
                yield combination, inclusion
