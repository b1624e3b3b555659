"""Reads and writes the clauses of a version specifier, by the rules of PEP 440.

A clause is one part of a specifier: `>=0.4.30,!=0.5.1,<0.6` has a floor, an exclusion and a cap.
"""

import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import Specifier, SpecifierSet

from jaxwatch_core.model.releases import parse_version, version_of

# Poetry's clauses are those of PEP 440, and also `^1.2`, `~1.2`, `1.2` and `*`. Spaces may stand for commas.
POETRY_CLAUSE = re.compile(r"(?:[<>=!~^]+[ \t]*)?[^\s,<>=~^]+")


def is_version(label: str) -> bool:
    """Whether a lock's label is a version, and not a URL or a commit."""
    return version_of(label) is not None


def allowed(clauses: Sequence[str], versions: Sequence[str]) -> list[str]:
    """Returns the versions that meet all the clauses, in the order given."""
    specifier = SpecifierSet(",".join(clauses))
    return [version for version in versions if specifier.contains(parse_version(version), prereleases=True)]


def at_least(version: str) -> str:
    """Returns a floor at a version. Only `==` and `!=` may name a local version, so 1.2+cpu gives `>=1.2`."""
    return f">={parse_version(version).public}"


def at_most(version: str) -> str:
    """Returns a cap that still allows a version."""
    return f"<={parse_version(version).public}"


def cap_between(last_kept: str, first_left_out: str) -> str:
    """Returns a cap that allows `last_kept`, such as `<0.6.0` between 0.5.3 and 0.6.0.

    `<1.2` would also keep out 1.2rc1 and 1.2+cpu, so those get a `<=`.
    """
    below_the_next = f"<{parse_version(first_left_out).public}"
    return below_the_next if allowed([below_the_next], [last_kept]) else at_most(last_kept)


def floors_in(specifier: str) -> list[str]:
    """Returns the lower bounds that a specifier sets: `~=0.4.30` sets `>=0.4.30`."""
    floors = (_floor_of(clause) for clause in _clauses(specifier))
    return [floor for floor in floors if floor]


def caps_in(specifier: str) -> list[str]:
    """Returns the upper bounds that a specifier sets: `~=0.4.30` sets `<0.5`."""
    caps = (_cap_of(clause) for clause in _clauses(specifier))
    return [cap for cap in caps if cap]


def exclusions_in(specifier: str) -> list[str]:
    """Returns the `!=` clauses of a specifier."""
    return [str(clause) for clause in _clauses(specifier) if clause.operator == "!="]


def sort_exclusions(exclusions: Iterable[str]) -> list[str]:
    """Sorts `!=` clauses by their versions, so that `!=0.4.9` comes before `!=0.4.10`."""
    return sorted(exclusions, key=lambda clause: parse_version(_without_wildcard(Specifier(clause))))


def from_poetry(constraint: str) -> str:
    """Writes one of Poetry's constraints as a specifier: `^0.4.30` gives `>=0.4.30,<0.5`. A specifier stays as it is.

    What has no equivalent, such as `||`, gives text that is no valid specifier.
    """
    return ",".join(_from_poetry_clause(clause) for clause in POETRY_CLAUSE.findall(constraint) if clause != "*")


def _from_poetry_clause(clause: str) -> str:
    if clause[0] in "^~" and (version := version_of(clause[1:].strip())):
        release = version.release
        first_nonzero = next((place for place, number in enumerate(release) if number), len(release) - 1)
        raised = first_nonzero if clause[0] == "^" else min(1, len(release) - 1)
        return f">={version},<{'.'.join(map(str, [*release[:raised], release[raised] + 1]))}"
    return re.sub(r"^=?(?=\s*\d)", "==", clause)


def _clauses(specifier: str) -> list[Specifier]:
    return sorted(SpecifierSet(specifier), key=str)


def _without_wildcard(clause: Specifier) -> str:
    return clause.version.removesuffix(".*")


def _is_a_series(clause: Specifier) -> bool:
    """Whether a clause is like `~=0.4.30` or `==0.4.*`."""
    return clause.operator == "~=" or (clause.operator == "==" and clause.version.endswith(".*"))


def _is_one_version(clause: Specifier) -> bool:
    return clause.operator in ("==", "===") and is_version(clause.version)  # `===` takes any text


def _floor_of(clause: Specifier) -> str | None:
    if _is_a_series(clause):
        return f">={_without_wildcard(clause)}"
    if _is_one_version(clause):
        return at_least(clause.version)
    return str(clause) if clause.operator in (">", ">=") else None


def _cap_of(clause: Specifier) -> str | None:
    if _is_a_series(clause):
        return f"<{_next_series(clause)}"
    if _is_one_version(clause):
        return at_most(clause.version)
    return str(clause) if clause.operator in ("<", "<=") else None


def _next_series(clause: Specifier) -> str:
    """Returns the first version after a series: 0.5 for both `~=0.4.30` and `==0.4.*`."""
    start = parse_version(_without_wildcard(clause))
    series = start.release[:-1] if clause.operator == "~=" else start.release
    following = (*series[:-1], series[-1] + 1)
    epoch = f"{start.epoch}!" if start.epoch else ""
    return epoch + ".".join(map(str, following))
