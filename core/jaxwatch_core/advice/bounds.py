"""From the releases that were tried to the requirement that a project should declare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.specifiers import Specifier, SpecifierSet

from jaxwatch_core.advice.findings import Evidence, Finding, Kind, Severity, cited
from jaxwatch_core.advice.learned import Survey, Tried
from jaxwatch_core.releases import parse_version
from jaxwatch_core.wording import count


def _refuses(survey: Survey, version: str) -> bool:
    """A release that was not run is trusted only as far as those on both sides of it."""
    number = parse_version(version)
    below = [one for one in survey.tried if parse_version(one.version) <= number]
    above = [one for one in survey.tried if parse_version(one.version) >= number]
    return not all(one.passes for one in (*below[-1:], *above[:1]))


def _halves(clause: Specifier) -> tuple[str | None, str | None]:
    """As a floor and a cap."""
    operator, version = clause.operator, clause.version
    if operator == "~=" or (operator == "==" and version.endswith(".*")):
        start = version.removesuffix(".*")
        *stem, last = parse_version(start).release[: -1 if operator == "~=" else None]
        return f">={start}", "<" + ".".join(map(str, (*stem, last + 1)))
    if operator in ("==", "==="):
        return f">={version}", f"<={version}"
    return str(clause) if operator[0] == ">" else None, str(clause) if operator[0] == "<" else None


def _allowed(clauses: Sequence[str], versions: Sequence[str]) -> list[str]:
    return list(SpecifierSet(",".join(clauses)).filter(versions, prereleases=True))


def _named(versions: Sequence[str], among: Sequence[str]) -> str:
    """Three or more in a row are a stretch."""
    stretches = [list(run) for is_named, run in groupby(among, versions.__contains__) if is_named]
    return ", ".join(f"{one[0]} to {one[-1]}" if len(one) > 2 else ", ".join(one) for one in stretches)


@dataclass
class Bounds:
    """Of one package, from every row that was surveyed. A release must not fail in any."""

    surveys: Sequence[Survey]
    declared: str | None  # None: the project does not name the package

    def __post_init__(self) -> None:
        self.package = self.surveys[0].package
        clauses = sorted(SpecifierSet(self.declared or ""), key=str)
        self._own_holes = [str(one) for one in clauses if one.operator == "!="]
        halves = [_halves(one) for one in clauses]
        self._own_floor, self._own_cap = ([half[side] or "" for half in halves if half[side]] for side in (0, 1))
        self._releases = _allowed(self._own_holes, max((one.releases for one in self.surveys), key=len))
        self._before = _allowed([*self._own_floor, *self._own_cap], self._releases)
        self._tried = {one.version: one for survey in self.surveys for one in survey.tried}
        self._tried |= {one.version: one for survey in self.surveys for one in survey.tried if not one.passes}
        self._trusted = [one for one in self._releases if not any(_refuses(survey, one) for survey in self.surveys)]
        self._passed = [one for one in self._trusted if one in self._tried]

    @cached_property
    def _floor(self) -> list[str]:
        own = _allowed(self._own_floor, self._releases)
        passed = [one for one in self._passed if one in own]
        return (
            self._own_floor
            if self._own_floor and passed and own[0] in self._trusted
            else [f">={(passed or self._passed)[0]}"]
        )

    @cached_property
    def _cap(self) -> list[str]:
        last = self._passed[-1]
        beyond = self._releases[self._releases.index(last) + 1 :]
        own = _allowed(self._own_cap, self._releases)
        none_fails = not beyond or beyond[-1] in self._trusted  # though this Python may not install the newest
        if own[-1:] == [last] or (none_fails and last in own):
            return self._own_cap
        if not beyond:
            return []
        return [f"<{beyond[0]}" if none_fails or beyond[0] in self._tried else f"<={last}"]

    @cached_property
    def _holes(self) -> list[str]:
        return [one for one in _allowed([*self._floor, *self._cap], self._releases) if one not in self._trusted]

    @cached_property
    def requirement(self) -> str | None:
        """None if no release passes. It keeps each of the project's own clauses that is right."""
        if not self._passed:
            return None
        holes = sorted(
            [*self._own_holes, *(f"!={one}" for one in self._holes)],
            key=lambda one: parse_version(one[2:].removesuffix(".*")),
        )
        return ",".join([*self._floor, *holes, *self._cap])

    @cached_property
    def _after(self) -> list[str]:
        return _allowed([self.requirement or ""], self._releases)

    @property
    def is_a_change(self) -> bool:
        """A floor that keeps out no release is not worth adding to a requirement that has none."""
        has_new_floor = self._floor != self._own_floor and (bool(self._own_floor) or self.declared is None)
        return bool(self.requirement) and (self._after != self._before or has_new_floor)

    def _finding(self, kind: Kind, severity: Severity, title: str, *versions: str) -> Finding:
        tried = [self._tried[one] for one in sorted(set(versions), key=parse_version) if one in self._tried]
        # The failure next to a pass is the one that was confirmed.
        failed = min((one for one in tried if not one.passes), key=self._steps_from_a_pass, default=None)
        evidence = list(map(self._evidence, tried))
        found = Finding(kind=kind, severity=severity, subject=self.package, title=title, package=self.package)
        if failed is None:
            return found.but(evidence=cited(evidence))
        details = [f"On {failed.version}: {failed.error}"]
        if way_out := failed.workaround:
            details.append(f"Confirmed workaround: {way_out.shows}")
            evidence.append(way_out.but(shows=f"passes with {way_out.shows}"))
        owner = "project" if failed.line else None
        return found.but(
            details=tuple(details), line=failed.line, owner=owner, tests=failed.tests, evidence=cited(evidence)
        )

    def _steps_from_a_pass(self, tried: Tried) -> int:
        position = self._releases.index(tried.version)
        return min((abs(position - self._releases.index(one)) for one in self._passed), default=0)

    def _evidence(self, tried: Tried) -> Evidence:
        return Evidence(job=tried.job, shows=f"{self.package} {tried.version} {'passes' if tried.passes else 'fails'}")

    def findings(self) -> Iterator[Finding]:
        name, after = self.package, self._after
        failing = [one for one in self._before if one in self._tried and not self._tried[one].passes]
        if not self.requirement:
            yield self._finding("bounds", "problem", f"No release of {name} that was tried passes", *self._tried)
            return
        first, last = after[0], self._passed[-1]
        if too_old := [one for one in failing if parse_version(one) < parse_version(first)]:
            floor = ",".join(self._own_floor)
            own = f"The declared floor {name}{floor} fails" if floor else f"{name} needs a floor"
            yield self._finding(
                "failing_floor", "problem", f"{own}: the true floor is {first}", too_old[0], too_old[-1], first
            )
        if too_new := [one for one in failing if parse_version(one) > parse_version(last)]:
            title = f"{name} {too_new[0]} fails, and {'the cap lets it in' if self._own_cap else 'no cap keeps it out'}"
            yield self._finding(
                "missing_cap", "problem", f"{title}: cap it at {','.join(self._cap)}", last, too_new[0], too_new[-1]
            )
        if holes := [one for one in self._holes if one in self._before]:
            around = [self._releases[self._releases.index(one) + step] for one in holes for step in (-1, 0, 1)]
            title = f"Exclude {name} {_named(holes, self._releases)}: the releases on both sides pass"
            yield self._finding("missing_exclusion", "problem", title, *around)
        if last not in _allowed(self._own_cap, [last]):
            way = f"be raised to {','.join(self._cap)}" if self._cap else "go"
            yield self._finding(
                "needless_cap", "warning", f"The cap {name}{','.join(self._own_cap)} can {way}: {last} passes", last
            )
        yield self._summary()

    def held_back_by(self, name: str, declared: str) -> Iterator[Finding]:
        """For a package that moves with this one, and has its version numbers."""
        cap = [half for one in SpecifierSet(declared) if (half := _halves(one)[1])]
        if self._passed and not _allowed(cap, [last := self._passed[-1]]):
            title = f"The cap {name}{','.join(sorted(cap))} can go: it keeps out {self.package} {last}, which passes"
            yield self._finding("needless_cap", "warning", title, last).but(subject=name)

    def _summary(self) -> Finding:
        passed = [one for one in self._passed if one in self._after]
        not_run = [one for one in self._after if one not in self._tried]
        broken = [one for one in not_run if any(one in survey.unimportable for survey in self.surveys)]
        unfit = [
            one for one in not_run if one not in broken and all(one in survey.untestable for survey in self.surveys)
        ]
        untested = [one for one in self._holes if one not in self._tried]
        ignored = sorted({test for survey in self.surveys for test in survey.always_failing})
        details = [
            f"Passed: {_named(passed, self._releases)}.",
            f"Not run: {_named(not_run, self._releases)}." if not_run else "Every release inside was run.",
            *[f"Of those, this Python or the suite's requirements rule out: {_named(unfit, self._releases)}."]
            * bool(unfit),
            *[f"Of those, these fail in their own import, which sets no bound: {_named(broken, self._releases)}."]
            * bool(broken),
            *[f"Excluded without a result, for lying next to a failure: {_named(untested, self._releases)}."]
            * bool(untested),
            *[f"Not counted, since they pass on no release: {count(len(ignored), 'test')}."] * bool(ignored),
            f"Run as: {'; '.join(survey.row for survey in self.surveys)}.",
        ]
        title = f"Tested bounds: {self.package}{self.requirement}"
        if not self.is_a_change:
            title += ", as declared" if self._own_floor else ", so it needs no floor"
        # No pass vouches for the releases beyond the outermost ones that ran.
        ends = (("below", self._after[0], passed[0]), ("above", self._after[-1], passed[-1]))
        if blind := [f"{side} {ran}" for side, allowed, ran in ends if allowed != ran]:
            title += f", though nothing {' or '.join(blind)} was tested"
        found = self._finding("bounds", "note", title, *passed)
        return found.but(details=tuple(details), not_run=tuple(not_run), tests=tuple(ignored))
