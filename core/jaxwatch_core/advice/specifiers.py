"""Reads and writes the clauses of a version specifier, by the rules of PEP 440."""

from collections.abc import Sequence

from packaging.specifiers import Specifier, SpecifierSet

from jaxwatch_core.model.releases import parse_version, version_of


def is_version(label: str) -> bool:
    """A lock's label may also be a URL or a commit."""
    return version_of(label) is not None


def allowed(clauses: Sequence[str], versions: Sequence[str]) -> list[str]:
    """The versions that meet all the clauses, in the order given."""
    specifier = SpecifierSet(",".join(clauses))
    return [version for version in versions if specifier.contains(parse_version(version), prereleases=True)]


def exclusions_in(specifier: str) -> list[str]:
    return sorted(str(clause) for clause in SpecifierSet(specifier) if clause.operator == "!=")


def at_least(version: str) -> str:
    """A floor. Only `==` and `!=` may name a local version such as 1.2+cpu, so it names the public part."""
    return f">={parse_version(version).public}"


def at_most(version: str) -> str:
    return f"<={parse_version(version).public}"


def cap_between(last_kept: str, first_left_out: str) -> str:
    """A cap that lets in `last_kept`. `<1.2` would keep out 1.2rc1 and 1.2+cpu, so those get a `<=`."""
    below_the_next = f"<{parse_version(first_left_out).public}"
    return below_the_next if allowed([below_the_next], [last_kept]) else at_most(last_kept)


def floor_and_cap(clause: Specifier) -> tuple[str | None, str | None]:
    """The lower and the upper bound that a clause sets."""
    operator, version = clause.operator, clause.version
    if operator == "~=" or (operator == "==" and version.endswith(".*")):
        start = version.removesuffix(".*")
        number = parse_version(start)
        *stem, last = number.release[:-1] if operator == "~=" else number.release
        epoch = f"{number.epoch}!" if number.epoch else ""
        return f">={start}", f"<{epoch}" + ".".join(map(str, (*stem, last + 1)))
    if operator in ("==", "==="):
        return (at_least(version), at_most(version)) if is_version(version) else (None, None)  # `===` takes any text
    if operator.startswith(">"):
        return str(clause), None
    return None, str(clause) if operator.startswith("<") else None


def caps_in(specifier: str) -> list[str]:
    return sorted(cap for clause in SpecifierSet(specifier) if (cap := floor_and_cap(clause)[1]))
