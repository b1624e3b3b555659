"""Works out the requirement that a project should declare for a package, from the releases that were tried.

Suppose that a project declares `jax>=0.4.30`. Its suite fails on 0.4.30, passes from 0.4.31 to 0.5.3 except on
0.5.1, and fails from 0.6.0. The requirement is then `>=0.4.31,!=0.5.1,<0.6.0`: a floor, an exclusion and a cap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.probe_results import PackageResults, TriedRelease
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.specifiers import (
    allowed,
    at_least,
    at_most,
    cap_between,
    caps_in,
    exclusions_in,
    floors_in,
    sort_exclusions,
)


def may_fail(results: PackageResults, version: str) -> bool:
    """Whether a release failed or, if it was not run, the nearest tried release on either side of it failed.

    If 0.5.0 passed and 0.5.3 failed, then 0.5.1 and 0.5.2 may fail.
    """
    number = parse_version(version)
    below = [tried for tried in results.tried if parse_version(tried.version) <= number]
    above = [tried for tried in results.tried if parse_version(tried.version) >= number]
    nearest = below[-1:] + above[:1]
    return any(not tried.passes for tried in nearest)


def _weight(tried: TriedRelease) -> tuple[bool, bool, bool]:
    """Ranks the results of one release: a failure outweighs any pass, and today's source outweighs an earlier one."""
    return not tried.passes, tried.outdated_run is None, tried.is_whole_suite


@dataclass
class Bounds:
    """The bounds that a project declares for one package, and those that it should declare.

    A release must not fail in any of the rows. Every list of releases here is in order, oldest first.
    """

    rows: Sequence[PackageResults]
    declared: str | None  # None if the project does not name the package
    suite_bounds: str = ""  # what the suite's extras, requirements and constraints ask for, which users do not get
    jaxlib_bounds: str = ""  # only for jax: jaxlib moves with it and has its version numbers, so its caps hold jax too

    @property
    def package(self) -> str:
        return self.rows[0].package

    # What the project declares.

    @cached_property
    def declared_floor(self) -> list[str]:
        return floors_in(self.declared or "")

    @cached_property
    def declared_cap(self) -> list[str]:
        return caps_in(self.declared or "")

    @cached_property
    def _declared_exclusions(self) -> list[str]:
        return exclusions_in(self.declared or "")

    @cached_property
    def releases(self) -> list[str]:
        """All the package's releases, except those that the project excludes with `!=`."""
        listed = {version for row in self.rows for version in row.releases}
        return allowed(self._declared_exclusions, sorted(listed, key=parse_version))

    @cached_property
    def allowed_now(self) -> list[str]:
        """The releases that the project's own bounds allow."""
        return allowed([self.declared or ""], self.releases)

    # What the rows show.

    @cached_property
    def tried(self) -> dict[str, TriedRelease]:
        """The result that counts for each release that was run."""
        weakest_first = sorted((tried for row in self.rows for tried in row.tried), key=_weight)
        return {tried.version: tried for tried in weakest_first if tried.version in self.releases}

    @cached_property
    def _trusted(self) -> list[str]:
        """The releases that no row gives a reason to keep out, whether or not they were run."""
        suspects = [version for version in self.releases if any(may_fail(row, version) for row in self.rows)]
        # `!=1.2` also keeps out 1.2+cpu, and no clause can tell the two apart.
        return allowed([f"!={version}" for version in suspects], self.releases)

    @cached_property
    def passed(self) -> list[str]:
        """The releases that were seen to pass. The project's floor is never lowered, so passes below it are ignored."""
        return [version for version in allowed(self.declared_floor, self._trusted) if version in self.tried]

    @cached_property
    def failing(self) -> list[str]:
        """The releases that the project allows, and that were seen to fail."""
        installable = allowed(caps_in(self.jaxlib_bounds), self.allowed_now)
        return [version for version in installable if version in self.tried and not self.tried[version].passes]

    @property
    def has_any_pass(self) -> bool:
        """Whether any release passed, even one below the project's floor."""
        return any(tried.passes for tried in self.tried.values())

    @cached_property
    def unexplained(self) -> list[str]:
        """The releases that would be trusted, but on which a cell has since failed for no known cause."""
        failed = {tried.version for row in self.rows for tried in row.unexplained}
        return [version for version in self._trusted if version in failed]

    def has_unexplained_failure_past(self, cap: Sequence[str]) -> bool:
        return allowed(cap, self.unexplained) != self.unexplained

    # What the project should declare. `floor`, `cap` and `excluded` need at least one release in `passed`.

    @cached_property
    def floor(self) -> list[str]:
        """The project's own floor if nothing speaks against its lowest release, or else the lowest pass."""
        if self.declared_floor:
            lowest_allowed = allowed(self.declared_floor, self.releases)[0]
            if lowest_allowed in self._trusted:
                return self.declared_floor
        return [at_least(self.passed[0])]

    @cached_property
    def cap(self) -> list[str]:
        """The cap to declare, which is empty if none is needed.

        If 0.5.3 is the last pass and 0.6.0 failed, the cap is `<0.6.0`. If 0.6.0 could not be run and 0.6.1 failed, it
        is `<=0.5.3`. The project's own cap stays if it ends at the last pass, or lies above it with no failure there.
        """
        last_pass = self.passed[-1]
        newer = self.releases[self.releases.index(last_pass) + 1 :]
        under_declared_cap = allowed(self.declared_cap, self.releases)
        # Newer releases can be trusted without having passed, as when this Python cannot install them.
        no_newer_fails = not newer or newer[-1] in self._trusted
        if last_pass in under_declared_cap and (no_newer_fails or under_declared_cap[-1] == last_pass):
            return self.declared_cap
        if not newer:
            return []
        if no_newer_fails or newer[0] in self.tried:
            return [cap_between(last_pass, newer[0])]
        return [at_most(last_pass)]

    @cached_property
    def excluded(self) -> list[str]:
        """The releases between the floor and the cap that need a new `!=`."""
        inside = allowed([*self.floor, *self.cap], self.releases)
        return [version for version in inside if version not in self._trusted]

    def _specifier(self, floor: Sequence[str], cap: Sequence[str]) -> str:
        new_exclusions = [f"!={version}" for version in self.excluded]
        return ",".join([*floor, *sort_exclusions([*self._declared_exclusions, *new_exclusions]), *cap])

    @cached_property
    def requirement(self) -> str | None:
        """What to declare, or None if no release passes. It keeps the project's clauses that nothing refutes."""
        return self._specifier(self.floor, self.cap) if self.passed else None

    @cached_property
    def allowed_after(self) -> list[str]:
        """The releases that `requirement` allows."""
        return allowed([self.requirement or ""], self.releases)

    @cached_property
    def tested(self) -> str | None:
        """The requirement, narrowed to start and end at releases that passed.

        If the project declares `>=0.3.18` and this Python installs nothing below 0.4.18, `requirement` stays
        `>=0.3.18`, since nothing shows it to be wrong, and `tested` is `>=0.4.18`.
        """
        if not self.passed:
            return None
        first_pass, last_pass = self.passed[0], self.passed[-1]
        floor = [at_least(first_pass)]
        if SpecifierSet(",".join(self.floor)) == SpecifierSet(at_least(first_pass)):
            floor = self.floor  # as the project spells it
        cap = self.cap if self.allowed_after[-1] == last_pass else [at_most(last_pass)]
        return self._specifier(floor, cap)

    @cached_property
    def inferred(self) -> list[str]:
        """The releases that `tested` allows, and that were not run."""
        inside = allowed([self.tested], self.releases) if self.tested else []
        return [version for version in inside if version not in self.tried]

    @property
    def is_a_change(self) -> bool:
        """Whether the project should change what it declares.

        A floor that keeps out no release is not worth adding to a requirement that has none.
        """
        if not self.requirement:
            return False
        if self.allowed_after != self.allowed_now:
            return True
        is_named_without_a_floor = self.declared is not None and not self.declared_floor
        return self.floor != self.declared_floor and not is_named_without_a_floor

    @property
    def is_in_doubt(self) -> bool:
        """Whether the requirement would loosen a cap beyond which a cell has since failed."""
        is_looser = not set(self.allowed_after) <= set(self.allowed_now)
        return is_looser and self.has_unexplained_failure_past(self.declared_cap)
