"""Combines the conditions that guard a line, and works out whether they hold for a release."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, Protocol

from packaging.version import Version

from jaxwatch_core.model.names import AllOf, AnyOf, Condition, Has, Undecided, VersionTest
from jaxwatch_core.model.releases import version_of

ALWAYS: Final = AllOf()
NEVER: Final = AnyOf()
UNDECIDED: Final = Undecided()
PYTHON: Final = "python"
_MOST_TESTS = 60  # a larger condition is undecided, which keeps the time to read a file linear
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "startswith": str.startswith,
}


def all_of(*conditions: Condition) -> Condition:
    return _combine(conditions, neutral=ALWAYS, decisive=NEVER)


def any_of(*conditions: Condition) -> Condition:
    return _combine(conditions, neutral=NEVER, decisive=ALWAYS)


def _combine(conditions: Iterable[Condition], neutral: AllOf | AnyOf, decisive: Condition) -> Condition:
    """Joins conditions into one of the same type as `neutral`, in its simplest form."""
    parts: list[Condition] = []
    for condition in conditions:
        if condition is decisive:
            return decisive
        parts += condition.parts if isinstance(condition, type(neutral)) else [condition]
    if len(parts) < 2:
        return parts[0] if parts else neutral
    distinct = tuple(dict.fromkeys(parts))
    combined = distinct[0] if len(distinct) == 1 else type(neutral)(parts=distinct)
    return combined if sum(1 for _ in tests_in(combined)) <= _MOST_TESTS else UNDECIDED


def negated(condition: Condition) -> Condition:
    match condition:
        case AllOf():
            return any_of(*map(negated, condition.parts))
        case AnyOf():
            return all_of(*map(negated, condition.parts))
        case Undecided():
            return condition
        case _:
            return condition.but(is_negated=not condition.is_negated)


def tests_in(condition: Condition) -> Iterator[Has | VersionTest | Undecided]:
    if isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from tests_in(part)
    else:
        yield condition


class Facts(Protocol):
    """What is known of the environment in which a condition is tested. None stands for what is not known."""

    def may_have(self, lookup: str) -> bool | None: ...

    def may_lack(self, lookup: str) -> bool | None: ...

    def version(self, subject: str) -> str | None: ...


def holds(condition: Condition, facts: Facts) -> bool | None:
    """Returns whether a condition can hold in an environment, or None if that cannot be told."""
    match condition:
        case Has():
            return facts.may_lack(condition.lookup) if condition.is_negated else facts.may_have(condition.lookup)
        case VersionTest():
            version = version_of(facts.version(condition.subject))
            passes = _passes(condition, version) if version else None
            return None if passes is None else passes != condition.is_negated
        case Undecided():
            return None
        case _:
            decisive = isinstance(condition, AnyOf)
            outcomes = {holds(part, facts) for part in condition.parts}
            if decisive in outcomes:
                return decisive
            return None if None in outcomes else not decisive


def _passes(test: VersionTest, version: Version) -> bool | None:
    compare, numbers = _OPERATORS[test.operator], version.release[test.start : test.stop]
    if test.as_text:
        return compare(str(version), test.literal)
    if isinstance(test.literal, tuple):
        return compare(numbers, test.literal)
    is_whole = test.start == 0 and test.stop is None
    own = version if is_whole else version_of(".".join(map(str, numbers)))
    literal = version_of(test.literal)
    return compare(own, literal) if own and literal else None
