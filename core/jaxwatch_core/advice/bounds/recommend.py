"""From the releases that were tried to the requirement that a project should declare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, Kind, Severity, cited
from jaxwatch_core.advice.probe_results import Survey, Tried
from jaxwatch_core.advice.specifiers import (
    allowed,
    at_least,
    at_most,
    cap_between,
    caps_in,
    exclusions_in,
    floor_and_cap,
)
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.text import count


def refuses(survey: Survey, version: str) -> bool:
    """A release that was not run is trusted only as far as those on both sides of it."""
    number = parse_version(version)
    below = [one for one in survey.tried if parse_version(one.version) <= number]
    above = [one for one in survey.tried if parse_version(one.version) >= number]
    return not all(one.passes for one in (*below[-1:], *above[:1]))


def _named(versions: Sequence[str], among: Sequence[str]) -> str:
    """Three or more in a row are a stretch."""
    stretches = [list(run) for is_named, run in groupby(among, versions.__contains__) if is_named]
    return ", ".join(f"{one[0]} to {one[-1]}" if len(one) > 2 else ", ".join(one) for one in stretches)


def _strength(tried: Tried) -> tuple[bool, bool, bool]:
    """Orders the results of one release: a failure outweighs any pass, and today's source an earlier one."""
    return not tried.passes, tried.outdated_run is None, tried.is_whole_suite


@dataclass
class Bounds:
    """Of one package, from every row that was surveyed. A release must not fail in any."""

    surveys: Sequence[Survey]
    declared: str | None  # None: the project does not name the package
    suite_bounds: str = ""  # what the suite's extras, requirements and constraints ask for, which users do not get
    companion_bounds: str = ""  # on a package that moves with this one, and has its version numbers

    def __post_init__(self) -> None:
        self.package = self.surveys[0].package
        clauses = sorted(SpecifierSet(self.declared or ""), key=str)
        self._own_holes = exclusions_in(self.declared or "")
        halves = [floor_and_cap(one) for one in clauses]
        self._own_floor, self._own_cap = ([half[side] or "" for half in halves if half[side]] for side in (0, 1))
        listed = sorted({version for survey in self.surveys for version in survey.releases}, key=parse_version)
        self._releases = allowed(self._own_holes, listed)
        self._before = allowed([self.declared or ""], self._releases)
        results = sorted((tried for survey in self.surveys for tried in survey.tried), key=_strength)
        self._tried = {tried.version: tried for tried in results if tried.version in self._releases}
        refused = [version for version in self._releases if any(refuses(survey, version) for survey in self.surveys)]
        # No clause can keep out 1.2 and let in 1.2+cpu.
        self._trusted = allowed([f"!={version}" for version in refused], self._releases)
        # The project's floor is never lowered, so a pass below it sets no bound.
        self._passed = [version for version in allowed(self._own_floor, self._trusted) if version in self._tried]

    @cached_property
    def _floor(self) -> list[str]:
        if self._own_floor and allowed(self._own_floor, self._releases)[0] in self._trusted:
            return self._own_floor
        return [at_least(self._passed[0])]

    @cached_property
    def _cap(self) -> list[str]:
        last = self._passed[-1]
        beyond = self._releases[self._releases.index(last) + 1 :]
        own = allowed(self._own_cap, self._releases)
        none_fails = not beyond or beyond[-1] in self._trusted  # though this Python may not install the newest
        if own[-1:] == [last] or (none_fails and last in own):
            return self._own_cap
        if not beyond:
            return []
        return [cap_between(last, beyond[0]) if none_fails or beyond[0] in self._tried else at_most(last)]

    @cached_property
    def _holes(self) -> list[str]:
        return [one for one in allowed([*self._floor, *self._cap], self._releases) if one not in self._trusted]

    def _specifier(self, floor: Sequence[str], cap: Sequence[str]) -> str:
        holes = sorted(
            [*self._own_holes, *(f"!={one}" for one in self._holes)],
            key=lambda one: parse_version(one[2:].removesuffix(".*")),
        )
        return ",".join([*floor, *holes, *cap])

    @cached_property
    def requirement(self) -> str | None:
        """What to declare, or None if no release passes. It keeps the project's clauses that nothing refutes."""
        return self._specifier(self._floor, self._cap) if self._passed else None

    @cached_property
    def tested(self) -> str | None:
        """The requirement, cut down to start and end at releases that passed."""
        if not self._passed:
            return None
        first, last = self._passed[0], self._passed[-1]
        floor = [at_least(first)]
        if SpecifierSet(",".join(self._floor)) == SpecifierSet(floor[0]):
            floor = self._floor  # as the project spells it
        return self._specifier(floor, self._cap if self._after[-1] == last else [at_most(last)])

    @cached_property
    def inferred(self) -> list[str]:
        """The releases that `tested` lets in, and that were not run."""
        inside = allowed([self.tested], self._releases) if self.tested else []
        return [version for version in inside if version not in self._tried]

    @cached_property
    def _after(self) -> list[str]:
        return allowed([self.requirement or ""], self._releases)

    @property
    def is_a_change(self) -> bool:
        """A floor that keeps out no release is not worth adding to a requirement that has none."""
        if not self.requirement:
            return False
        has_new_floor = self._floor != self._own_floor and (bool(self._own_floor) or self.declared is None)
        return self._after != self._before or has_new_floor

    def _finding(self, kind: Kind, severity: Severity, title: str, *versions: str) -> Finding:
        tried = [self._tried[one] for one in sorted(set(versions), key=parse_version) if one in self._tried]
        # The failure next to a pass is the one that was confirmed.
        failed = min((one for one in tried if not one.passes), key=self._steps_from_a_pass, default=None)
        if outdated_runs := [result.outdated_run for result in ([failed] if failed else tried) if result.outdated_run]:
            title += f" (as of run {min(outdated_runs)}; the source has changed since)"
        evidence = [Evidence(job=result.job, shows=self._shows(result)) for result in tried if result.job is not None]
        found = Finding(kind=kind, severity=severity, subject=self.package, title=title, package=self.package)
        if failed is None:
            return found.but(evidence=cited(evidence))
        details = [f"On {failed.version}: {failed.error}"]
        if way_out := failed.workaround:
            details.append(f"Confirmed workaround: {way_out.shows}")
            evidence.append(way_out.but(shows=f"passes with {way_out.shows}"))
        owner = "project" if failed.line else None
        return found.but(
            details=tuple(details),
            line=failed.line,
            owner=owner,
            tests=failed.tests,
            test_count=failed.test_count,
            evidence=cited(evidence),
        )

    def _steps_from_a_pass(self, tried: Tried) -> int:
        position = self._releases.index(tried.version)
        return min((abs(position - self._releases.index(one)) for one in self._passed), default=0)

    def _shows(self, tried: Tried) -> str:
        if not tried.passes:
            return f"{self.package} {tried.version} fails"
        return f"{self.package} {tried.version} passes" + ("" if tried.is_whole_suite else " the tests that broke")

    def findings(self) -> Iterator[Finding]:
        """What is wrong with the project's bounds, and then one finding of the kind `bounds`."""
        yield from self.faults()
        if not self._passed:
            yield self._nothing_passes()
            return
        last = self._passed[-1]
        if not allowed(self._own_cap, [last]) and not self._has_unexplained_failure_past(self._own_cap):
            way = f"be raised to {','.join(self._cap)}" if self._cap else "go"
            title = f"The cap {self.package}{','.join(self._own_cap)} can {way}: {last} passes"
            yield self._finding("needless_cap", "warning", title, last)
        yield self._summary()

    @cached_property
    def _failing(self) -> list[str]:
        """The releases that the project lets in, and that were seen to fail."""
        let_in = allowed(caps_in(self.companion_bounds), self._before)
        return [version for version in let_in if version in self._tried and not self._tried[version].passes]

    def faults(self) -> Iterator[Finding]:
        """The ways in which the project's bounds let in a release that fails."""
        if not self._passed:
            if self._failing and any(tried.passes for tried in self._tried.values()):
                yield self._floor_above_every_pass()
            return
        first, last = parse_version(self._passed[0]), parse_version(self._passed[-1])
        if too_old := [version for version in self._failing if parse_version(version) < first]:
            yield self._failing_floor(too_old)
        if too_new := [version for version in self._failing if parse_version(version) > last]:
            yield self._missing_cap(too_new)
        holes = [version for version in self._holes if version in self._before]
        if holes := [version for version in holes if first < parse_version(version) < last]:
            yield self._missing_exclusion(holes)

    def _failing_floor(self, too_old: Sequence[str]) -> Finding:
        name, first, floor = self.package, self._passed[0], ",".join(self._own_floor)
        if not floor:
            fault = f"{name} needs a floor"
        elif too_old[0] == self._before[0]:
            fault = f"The declared floor {name}{floor} fails"
        else:
            fault = f"The declared floor {name}{floor} lets in {too_old[0]}, which fails"
        is_exact = self._releases[self._releases.index(first) - 1] == too_old[-1]
        remedy = f"the true floor is {first}" if is_exact else f"the lowest release that was seen to pass is {first}"
        return self._finding("failing_floor", "problem", f"{fault}: {remedy}", too_old[0], too_old[-1], first)

    def _missing_cap(self, too_new: Sequence[str]) -> Finding:
        last = self._passed[-1]
        # A cap at 1.2 lets in every local version of 1.2.
        exclusions = [f"!={version}" for version in self._holes if parse_version(version) > parse_version(last)]
        severity: Severity = "problem"
        if not allowed([self.suite_bounds], too_new):
            severity, gap = "warning", "only the suite's own requirements keep it out, so users still get it"
        elif self._own_cap:
            gap = "the cap lets it in"
        elif allowed([self.suite_bounds], too_new[:1]):
            gap = "no cap keeps it out"
        else:
            gap = "users still get it"
        title = f"{self.package} {too_new[0]} fails, and {gap}: cap it at {','.join([*exclusions, *self._cap])}"
        return self._finding("missing_cap", severity, title, last, too_new[0], too_new[-1])

    def _missing_exclusion(self, holes: Sequence[str]) -> Finding:
        around = [self._releases[self._releases.index(hole) + step] for hole in holes for step in (-1, 0, 1)]
        title = f"Exclude {self.package} {_named(holes, self._releases)}: the releases on both sides pass"
        if not_run := [hole for hole in holes if hole not in self._tried]:
            title += f" (inferred for {_named(not_run, self._releases)})"
        is_kept_from_the_suite = not allowed([self.suite_bounds], holes)
        is_a_problem = len(not_run) < len(holes) and not is_kept_from_the_suite
        return self._finding("missing_exclusion", "problem" if is_a_problem else "warning", title, *around)

    def _nothing_passes(self) -> Finding:
        name = self.package
        if self._failing and not any(tried.passes for tried in self._tried.values()):
            return self._finding("bounds", "problem", f"No release of {name} that was tried passes", *self._tried)
        return self._finding("bounds", "note", f"No tested bounds for {name}: {self._no_pass_within_the_bounds}")

    @property
    def _no_pass_within_the_bounds(self) -> str:
        return f"no release that {self.package}{self.declared or ''} lets in was seen to pass"

    def _floor_above_every_pass(self) -> Finding:
        title = f"{self.package} {self._failing[0]} fails, and {self._no_pass_within_the_bounds}"
        return self._finding("missing_cap", "problem", title, self._failing[0], self._failing[-1])

    @cached_property
    def _unexplained(self) -> list[str]:
        failed = {tried.version for survey in self.surveys for tried in survey.unexplained}
        return [version for version in self._trusted if version in failed]

    def _has_unexplained_failure_past(self, cap: Sequence[str]) -> bool:
        return allowed(cap, self._unexplained) != self._unexplained

    @property
    def is_in_doubt(self) -> bool:
        """Whether the requirement would loosen a cap beyond which a cell has since failed."""
        is_looser = not set(self._after) <= set(self._before)
        return is_looser and self._has_unexplained_failure_past(self._own_cap)

    def held_back_by(self, name: str, declared: str) -> Iterator[Finding]:
        """For a package that moves with this one, and has its version numbers."""
        cap = caps_in(declared)
        if (
            self._passed
            and not allowed(cap, [last := self._passed[-1]])
            and not self._has_unexplained_failure_past(cap)
        ):
            title = f"The cap {name}{','.join(cap)} can go: it keeps out {self.package} {last}, which passes"
            yield self._finding("needless_cap", "warning", title, last).but(subject=name)

    @cached_property
    def _unimportable(self) -> list[str]:
        broken = {version for survey in self.surveys for version in survey.unimportable}
        return [version for version in self._after if version in broken and version not in self._tried]

    def _summary(self) -> Finding:
        passed = self._passed
        ignored = sorted({test for survey in self.surveys for test in survey.always_failing})
        title = f"Tested bounds: {self.package}{self.tested}"
        ends = (("below", self._after[0], passed[0]), ("above", self._after[-1], passed[-1]))
        untested_ends = [f"{side} {ran}" for side, let_in, ran in ends if let_in != ran]
        if untested_ends:
            title += f". Releases {' and '.join(untested_ends)} are untested, and still let in"
        elif not self.is_a_change and not self._own_floor:
            title += ", so it needs no floor" if self._releases[0] == passed[0] else ""
        elif not self.is_a_change and self.tested == self.requirement:
            title += ", as declared"
        if self._unimportable:
            title += f". Failed in its own import: {_named(self._unimportable, self._releases)}"
        if self._unexplained:
            title += f". A cell has since failed on {_named(self._unexplained, self._releases)}, for no known cause"
        if ignored:
            number = count(len(ignored), "test") if len(ignored) < MOST_TESTS else f"{MOST_TESTS} or more tests"
            title += f". Left out, for failing on every release that was run: {number}"
        not_run = [version for version in self._after if version not in (*self._tried, *self._unexplained)]
        found = self._finding("bounds", "note", title, *passed)
        return found.but(details=tuple(self._coverage(not_run)), not_run=tuple(not_run), tests=tuple(ignored))

    def _coverage(self, not_run: Sequence[str]) -> Iterator[str]:
        """Says what is known of each release, and from where."""
        surveys, unimportable = self.surveys, self._unimportable
        ruled_out = [version for version in not_run if all(version in survey.untestable for survey in surveys)]
        groups = {
            "Passed": [version for version in self._passed if self._tried[version].is_whole_suite],
            "Passed the tests that a later release broke": [
                version for version in self._passed if not self._tried[version].is_whole_suite
            ],
            "Not run": not_run,
            "Of those, this Python or the suite's requirements rule out": [
                version for version in ruled_out if version not in unimportable
            ],
            "Of those, these fail in their own import, which sets no bound": unimportable,
            "Excluded without a result, for lying next to a failure": [
                version for version in self._holes if version not in self._tried
            ],
        }
        for heading, versions in groups.items():
            if versions:
                yield f"{heading}: {_named(versions, self._releases)}."
        if not not_run:
            yield "Every release inside was run."
        yield f"Run as: {'; '.join(dict.fromkeys(survey.row for survey in surveys))}."
