"""Recognises the expressions with which code tests a release: comparisons of versions, and searches for a name."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxwatch_core.model.names import Has, VersionTest
from jaxwatch_core.scan.conditions import PYTHON, negated
from jaxwatch_core.scan.reading.values import (
    COMPUTED,
    EITHER,
    ORDINARY,
    UNTOLD,
    Constant,
    Imported,
    Meaning,
    Members,
    OwnModule,
    Truth,
    Value,
    VersionOf,
    just,
    known,
    only,
    text_of,
    truth_of,
)

_OPERATORS: dict[type[ast.cmpop], Any] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.GtE: ">=",
    ast.Gt: ">",
}
_MIRRORED: dict[str, Any] = {"<": ">", "<=": ">=", "==": "==", "!=": "!=", ">=": "<=", ">": "<"}
_NUMBER_NAMES = ("major", "minor", "micro")


def has(lookup: str) -> Truth:
    return Truth(Has(lookup=lookup), Has(lookup=lookup, is_negated=True))


def version_in(name: Imported) -> VersionOf | None:
    """Returns the version that a name such as `jax.__version__` or `sys.version_info` holds."""
    top, last = name.module.partition(".")[0], name.attributes[-1] if name.attributes else ""
    if last == "__version__":
        return VersionOf(top, as_text=True)
    if last.strip("_") == "version_info":
        return VersionOf(PYTHON if top == "sys" else top)
    return None


def attribute_of_version(version: VersionOf, attribute: str) -> VersionOf:
    """Returns one number for `.major` and its like. Any other attribute, such as `.release`, keeps the version."""
    return number_of(version, _NUMBER_NAMES.index(attribute)) if attribute in _NUMBER_NAMES else version


def number_of(version: VersionOf, position: int) -> VersionOf:
    return VersionOf(version.subject, start=version.start + position, stop=version.start + position + 1)


def subscript_of_version(version: VersionOf, index: ast.expr) -> Meaning:
    """Returns what `version[1]` or `version[:2]` stands for."""
    match index:
        case _ if version.as_text:
            return UNTOLD
        case ast.Constant(value=int(position)):
            return number_of(version, position)
        case ast.Slice(lower=None | ast.Constant(value=0), upper=ast.Constant(value=int(length)), step=None):
            return replace(version, stop=version.start + length)
        case _:
            return UNTOLD


def method_of_version(version: VersionOf, method: str, arguments: Sequence[Value]) -> Meaning:
    """Returns what a call such as `jax.__version__.split(".")` stands for."""
    text = text_of(arguments[0]) if arguments else None
    if method == "startswith" and text is not None and version.as_text:
        return _tested(VersionTest(subject=version.subject, operator="startswith", literal=text, as_text=True))
    return replace(version, as_text=False) if method == "split" and text == "." else UNTOLD


def converted(function_name: str, arguments: Sequence[Value]) -> Value:
    """Returns what a call of an unknown function stands for, such as `Version("0.5")` or `map(int, numbers)`."""
    given = [option.meaning for argument in arguments for option in argument if option.meaning != COMPUTED]
    versions = [meaning for meaning in given if isinstance(meaning, VersionOf)]
    if versions:
        if len(given) > 1:
            return just(UNTOLD)
        return just(versions[0] if function_name == "str" else replace(versions[0], as_text=False))
    if UNTOLD in given:
        return just(UNTOLD)
    parses_version = "version" in function_name.lower() or function_name == "parse"
    return arguments[0] if parses_version and len(arguments) == 1 and text_of(arguments[0]) else ORDINARY


def compared(left: Value, operator: ast.cmpop, right: Value) -> Truth:
    """Returns when one comparison is true and when it is false."""
    if isinstance(operator, ast.Is | ast.IsNot) and only(right) == Constant(None):
        is_none = truth_of(left, _is_none)
        return is_none if isinstance(operator, ast.Is) else is_none.opposite
    members, name = only(right), text_of(left)
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(members, Members) and name and name.isidentifier():
        owner = members.owner
        is_member = has(f"{owner.lookup}({name}=)" if members.are_keywords else owner.child(name).lookup)
        return is_member if isinstance(operator, ast.In) else is_member.opposite
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(members, Imported) and members.is_upstream and name:
        return UNTOLD  # a search of one of the release's registries, such as `jax.config.values`
    symbol = _OPERATORS.get(type(operator))
    if any(_is_about_a_version(option.meaning) for option in left):
        return truth_of(left, lambda meaning: _version_compared(meaning, symbol, only(right)))
    if any(_is_about_a_version(option.meaning) for option in right):
        return truth_of(right, lambda meaning: _version_compared(meaning, _MIRRORED.get(symbol or ""), only(left)))
    return EITHER


def _is_none(meaning: Meaning) -> Truth:
    if isinstance(meaning, Constant):
        return known(meaning.value is None)
    if isinstance(meaning, Truth):  # the result of `find_spec`
        return meaning.opposite
    return known(False) if isinstance(meaning, Imported | OwnModule | VersionOf) else EITHER


def _is_about_a_version(meaning: Meaning) -> bool:
    if isinstance(meaning, Imported):  # such as jax's `xla_extension_version`
        return "version" in meaning.dotted.rpartition(".")[2].lower()
    return isinstance(meaning, VersionOf) or meaning == UNTOLD


def _version_compared(version: Meaning, symbol: Any, other: Meaning) -> Truth:
    if not (isinstance(version, VersionOf) and symbol and isinstance(other, Constant)):
        return UNTOLD
    literal = (other.value,) if isinstance(other.value, int) else other.value
    if not isinstance(literal, str | tuple):
        return UNTOLD
    as_text = version.as_text and isinstance(literal, str)
    return _tested(
        VersionTest(
            subject=version.subject,
            operator=symbol,
            literal=literal,
            as_text=as_text,
            start=version.start,
            stop=version.stop,
        )
    )


def _tested(test: VersionTest) -> Truth:
    return Truth(test, negated(test))
