"""Merges a new requirement into the bounds that are written, and keeps as much of them as it can."""

import re

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import exact_version
from jaxwatch_core.model.specifiers import POETRY_CLAUSE, allowed, caps_in, floors_in, from_poetry, is_version

_OPERATOR = re.compile(r"[<>=!~^]*[ \t]*")


def admits(bounds: str, version: str) -> bool:
    """Whether some written bounds, which may be Poetry's, allow a version."""
    return bool(allowed([from_poetry(bounds)], [version]))


def contradicts(bounds: str, wanted: SpecifierSet) -> bool:
    """Whether no version can meet both some written bounds and a specifier."""
    return (SpecifierSet(from_poetry(bounds)) & wanted).is_unsatisfiable()


def merged_bounds(bounds: str, wanted: SpecifierSet, admitting: str) -> str:
    """Returns bounds that meet `wanted` and allow the version `admitting`, in the style of the written ones."""
    written = [clause for clause in POETRY_CLAUSE.findall(bounds) if clause != "*"]
    for clause in written:
        if exact_version(SpecifierSet(from_poetry(clause))):
            return bounds if admits(bounds, admitting) else _operator_of(clause) + admitting
    clauses = [part for clause in written for part in _parts_that_admit(clause, admitting)]
    spacing = " " if written and _operator_of(written[0]).endswith(" ") else ""
    for new in sorted(wanted, key=str):
        clauses = _with_clause(clauses, f"{new.operator}{spacing}{new.version}")
    if clauses == written:
        return bounds
    separator = re.search(r"[ \t]*,[ \t]*", bounds)
    return (separator[0] if separator else f",{spacing}").join(clauses)


def _operator_of(clause: str) -> str:
    match = _OPERATOR.match(clause)
    return match[0] if match else ""


def _version_in(clause: str) -> str:
    return clause.removeprefix(_operator_of(clause))


def _ends_of(clause: str) -> list[str]:
    """Returns a clause's floor and its cap, as far as it has them: `~=0.4.30` has `>=0.4.30` and `<0.5`."""
    return [*floors_in(from_poetry(clause)), *caps_in(from_poetry(clause))]


def _parts_that_admit(clause: str, version: str) -> list[str]:
    return [clause] if admits(clause, version) else [end for end in _ends_of(clause) if admits(end, version)]


def implies(stricter: str, other: str) -> bool:
    """Whether each version that one clause allows is allowed by another too."""
    if other.startswith("!="):
        return contradicts(stricter, SpecifierSet(f"=={_version_in(other)}"))
    opposites = {">=": "<", ">": "<=", "<=": ">", "<": ">="}
    outside = (SpecifierSet(opposites[_operator_of(end)] + _version_in(end)) for end in _ends_of(other))
    return all(contradicts(stricter, side) for side in outside)


def _with_clause(clauses: list[str], new: str) -> list[str]:
    """Returns the clauses with a new one, unless it is needless, and without those that it makes needless."""
    if any(implies(clause, new) for clause in clauses):
        return clauses
    kept = []
    for clause in clauses:
        ends = _ends_of(clause)
        needed = [end for end in ends if not implies(new, end)]
        if len(ends) == 2 and len(needed) == 1:
            # `^1.2` with `>=1.4` is `^1.4`, if that has the same cap.
            moved = _operator_of(clause) + _version_in(new)
            if new.startswith(">=") and is_version(_version_in(clause)) and _has_the_cap(moved, needed[0]):
                return [moved if other is clause else other for other in clauses]
            kept += needed
        elif not implies(new, clause):
            kept.append(clause)
    first_cap = next((index for index, clause in enumerate(kept) if clause.startswith("<")), len(kept))
    position = 0 if new.startswith(">") else first_cap
    return [*kept[:position], new, *kept[position:]]


def _has_the_cap(series: str, cap: str) -> bool:
    if series.startswith("~=") and len(parse_version(_version_in(series)).release) < 2:
        return False  # PEP 440 has no `~=2`
    return SpecifierSet(_ends_of(series)[-1]) == SpecifierSet(cap)
