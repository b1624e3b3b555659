"""Resolves a cell's package choices into a lock. The dependency solver and the index are passed in."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT, LATEST, NIGHTLY, is_exact
from jaxwatch_core.model.devices import JaxExtra
from jaxwatch_core.model.held_back import HeldBack, HoldCause
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import (
    Listing,
    Release,
    find_release,
    installable_releases,
    obstacle,
    offered_releases,
    parse_version,
)
from jaxwatch_core.model.requirements import ProjectRequirements, Uninstallable
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.resolve.by_date import DatedResolver, Solution, Solver, SolverQuery, date_for, earliest_date_for
from jaxwatch_core.resolve.conflicts import demands_of, first_conflict


@dataclass(frozen=True)
class ChosenVersions:
    """The versions that a cell's choices stand for."""

    versions: dict[str, str]
    held_back: tuple[HeldBack, ...]

    @classmethod
    def in_lock(cls, lock: Lock) -> "ChosenVersions":
        return cls({name: lock.labels[name] for name in lock.pinned if name in lock.labels}, lock.held_back)


@dataclass
class Resolver:
    """Makes one lock. Call one of `lock`, `pins` and `broken_bounds`, once.

    Each choice first becomes a pin: `latest` and `floor` are the newest and the oldest release that the other pins
    allow. The pins decide a date, and the other packages are resolved as of that date. A cell with an accelerator is
    then resolved again, with the extra that its release of jax needs for those devices.
    """

    solve: Solver
    listing: Listing
    prefetch: Callable[[Sequence[str]], None]
    build_commit: Callable[[str, str], tuple[Locked, str]]  # a package and a ref, to its entry and its wheel's URL
    python: str
    extra_for: Callable[[str], JaxExtra] | None  # by jax version; None on the CPU
    needs: ProjectRequirements
    constraints: Sequence[str]
    wanted: ResolveRequest
    provided: Mapping[str, str] = field(default_factory=dict)  # the image's packages, which stay as they are
    likely: Sequence[str] = ()  # to be in the lock
    _extra: JaxExtra = field(init=False, default_factory=lambda: JaxExtra(name="cpu"))
    _pins: dict[str, str] = field(init=False, default_factory=dict)
    _built: dict[str, tuple[Locked, str]] = field(init=False, default_factory=dict)
    _undated: set[str] = field(init=False, default_factory=set)  # pins that stand for today, whatever their age
    _notes: list[str] = field(init=False, default_factory=list)
    _held_back: list[HeldBack] = field(init=False, default_factory=list)

    def pins(self) -> ChosenVersions:
        """Returns what `lock` would pin each choice to, without resolving the other packages. `declared` has no pin."""
        self._pin_choices()
        chosen = {name: version for name, version in self._pins.items() if name in self.wanted.choices}
        return ChosenVersions(chosen, tuple(self._held_back))

    def broken_bounds(self) -> tuple[BrokenBound, ...]:
        """Returns the project's own bounds that the choices break, as far as that can be told without a lock."""
        with suppress(Uninstallable):
            self._pin_choices()
        exact = {name: choice for name, choice in self.wanted.choices.items() if is_exact(choice)}
        built = {name: package.version for name, (package, _) in self._built.items()}
        return self.needs.broken_by(exact | self._pins | built)

    def lock(self) -> Lock:
        """Returns the lock, or raises Uninstallable."""
        self._pin_choices()
        now, date = self.wanted.now, self._date()
        dated = DatedResolver(
            self._solve, self.listing, self.prefetch, self.python, date, self.likely, self.needs.bounds
        )
        solution = self._solve_at(dated)
        if self.extra_for and "jax" in solution and "jax" not in self.provided:
            solution = self._for_accelerator(dated, solution, self.extra_for)
        deviations = dated.deviations(solution) if date < now else []
        has_undated_releases = date < now and dated.has_undated_releases(solution)
        for name in solution.keys() & self.provided.keys():
            solution[name] = solution[name].but(provided=True, hashes=())
        for name, (built, _) in self._built.items():
            solution[name] = built.but(required_by=solution[name].required_by)
        broken = self.needs.broken_by({name: package.version for name, package in solution.items()})
        notes = (*self._notes_on_bounds(solution, broken), *map(str, self._held_back), *self._notes, *deviations)
        return Lock(
            packages=tuple(solution.values()),
            date=date,
            find_links=self._extra.find_links,
            pinned=tuple(self.wanted.choices),
            notes=notes,
            has_undated_releases=has_undated_releases,
            held_back=tuple(self._held_back),
            deviations=tuple(deviations),
            adjustments=self.wanted.adjustments,
            own_bounds=self.needs.own_bounds_on(solution),
        )

    def _date(self) -> datetime:
        """Returns the date whose packages the cell gets, which is never one from before its Python."""
        now = self.wanted.now
        dating = {name: version for name, version in self._pins.items() if name not in self._undated}
        date = self.wanted.as_of or (now if "jax" in self._undated else date_for(dating, self.listing, now))
        earliest = earliest_date_for(self.python, self.listing) if date < now else None
        if earliest is None or earliest <= date:
            return date
        suitable = min(earliest, now)
        self._notes.append(
            f"Packages are as of {suitable:%Y-%m-%d}: those of {date:%Y-%m-%d} are too old for Python {self.python}"
        )
        return suitable

    def _solve_at(self, dated: DatedResolver) -> Solution:
        if dated.date < self.wanted.now or self.wanted.prefer:
            return dated.resolve(self._query(), {**self.provided, **self.wanted.hold, **self._pins}, self.wanted.prefer)
        return self._solve(self._query())

    def _for_accelerator(
        self, dated: DatedResolver, on_cpu: Solution, extra_for: Callable[[str], JaxExtra]
    ) -> Solution:
        """Solves again with the accelerator's extra of jax, keeping the jax that the CPU's solution has."""
        built = self._built.get("jax")
        version = built[0].version if built else on_cpu["jax"].version
        self._extra = extra_for(version)
        if not built:
            self._pins["jax"] = version
        solution = self._solve_at(dated)
        if not any(
            release_group(name) == "jax" and (name not in ("jax", "jaxlib") or "+cuda" in package.version)
            for name, package in solution.items()
        ):
            raise Uninstallable(
                f"jax[{self._extra.name}]=={version} brings no accelerator runtime, and would use the CPU."
            )
        return solution

    def _pin_choices(self) -> None:
        """Turns each choice into a pin or a built commit. `declared` needs neither."""
        choices = self.wanted.choices
        for name, choice in choices.items():
            if is_exact(choice):
                self._pins[name] = choice
            elif choice == NIGHTLY:
                self._pin_nightly(name)
            elif choice.startswith(GIT):
                self._built[name] = self.build_commit(name, choice.removeprefix(GIT))
                self._undated.add(name)
        # jax goes first, so that it holds the others back and they never hold it.
        for name in sorted(choices, key=lambda name: name != "jax"):
            if choices[name] == FLOOR:
                self._pins[name] = self._floor(name)
            elif choices[name] == LATEST:
                self._pins[name] = self._latest(name)

    def _query(self) -> SolverQuery:
        """Returns the query for the pins so far. A pin replaces the project's own bounds on its package."""
        choices, hold = self.wanted.choices, {**self.wanted.hold, **self.provided}
        adjustments, overrides = self.wanted.adjustments, self._overrides()
        unbounded = {name for name, choice in choices.items() if choice != DECLARED} | hold.keys() | overrides.keys()
        requirements, constraints = self.needs.lines_without_bounds_on(unbounded)
        pinned = [f"{name}=={version}" for name, version in self._pins.items()]
        pinned += [f"{name} @ {url}" for name, (_, url) in self._built.items()]
        held = [f"{name}=={version}" for name, version in hold.items() if name not in self._pins]
        return SolverQuery(
            [*pinned, *choices, *requirements, *adjustments.included],
            [*held, *constraints, *self.constraints],
            overrides=[f"{self.needs.with_extras(name)}=={version}" for name, version in overrides.items()],
            excluded=adjustments.excluded,
        )

    def _overrides(self) -> dict[str, str]:
        """Returns the version of each overridden package. One that the request gives no version is free to move."""
        versions = {**self.wanted.prefer, **self.wanted.hold, **self._pins}
        return {name: versions[name] for name in self.wanted.adjustments.overridden if name in versions}

    def _solve(self, query: SolverQuery) -> Solution:
        """Solves a query, with the extra of jax that brings its own jaxlib wherever the user would have that jaxlib."""
        choices = self.wanted.choices
        if self._extra.name == "cpu":
            chooses_jax, chooses_jaxlib = (choices.get(name, DECLARED) != DECLARED for name in ("jax", "jaxlib"))
            if chooses_jaxlib:
                return self.solve(query)
            if not chooses_jax:
                solution = self.solve(query)
                if not self._lacks_its_jaxlib(query, solution):
                    return solution
        with_extra = f"jax[{self._extra.name}]"
        overrides = [*query.overrides]
        if version := self._overrides().get("jax"):
            overrides.append(f"{with_extra}=={version}")
        requirements, find_links = [*query.requirements, with_extra], self._extra.find_links
        try:
            return self.solve(replace(query, requirements=requirements, overrides=overrides, find_links=find_links))
        except Uninstallable:
            older = self._stand_in_for_a_missing_jaxlib()
            if older is None:
                raise
        if any(line.startswith("jaxlib==") for line in self.constraints):
            return self.solve(query)
        raise Uninstallable(
            f"jax {self._pins['jax']} needs a jaxlib that the index does not have. "
            f"To try the one before, give a search `--with jaxlib=={older}`, or a cell `jaxlib: {older}`."
        )

    def _stand_in_for_a_missing_jaxlib(self) -> str | None:
        """Returns the nearest older jaxlib, if the pinned jax's own has been deleted from the index."""
        version = self._pins.get("jax")
        jax = find_release(self.listing("jax"), version) if version and self._extra.name == "cpu" else None
        if jax is None or obstacle("jax", jax, self.python, self.listing):
            return None
        older = [jaxlib for jaxlib in self.listing("jaxlib") if jaxlib.number <= jax.number]
        if not older or older[-1].number == jax.number:
            return None
        with suppress(Uninstallable):
            self.solve(SolverQuery([f"jax[cpu]=={jax.version}"], []))
            return None  # it was released to run on an older jaxlib
        return older[-1].version

    def _lacks_its_jaxlib(self, query: SolverQuery, solution: Solution) -> bool:
        """Whether jaxwatch must add the jaxlib that belongs to the solution's jax.

        Before 0.4.30, jax does not require jaxlib. A mismatch that the user's own install would have must stay.
        """
        if "jax" not in solution or "jaxlib" not in solution:
            return "jax" in solution
        hold, prefer, jax = self.wanted.hold, self.wanted.prefer, solution["jax"]
        if "jax" in solution["jaxlib"].required_by or "jaxlib" in hold or not jax.is_release:
            return False
        if "jax" in hold:
            return True  # a search moves the two together
        if self.needs.bounds("jaxlib") or all(prefer.get(name) == solution[name].version for name in ("jax", "jaxlib")):
            return False
        # Unless a requirement holds jax below its date, it was the date that picked the two, and not the user.
        at_the_date = query.preferences.get("jax")
        return at_the_date is not None and parse_version(jax.version) >= parse_version(at_the_date)

    def _allowed(self, name: str) -> list[Release]:
        """Returns the releases that this Python can install and that existed at `as_of`, oldest first."""
        as_of = self.wanted.as_of
        releases = installable_releases(name, self.python, self.listing)
        if not (
            allowed := [
                release for release in releases if not (as_of and release.uploaded and release.uploaded > as_of)
            ]
        ):
            when = f" as of {as_of:%Y-%m-%d}" if as_of else ""
            raise Uninstallable(f"The index has no release of {name} for Python {self.python}{when}.")
        return allowed

    def _first_that_resolves(self, name: str, ordered: list[Release], operator: Literal["<=", ">="]) -> Release:
        """Returns the first of the `ordered` releases that the other pins allow, or raises Uninstallable.

        Whether one release resolves says nothing about the next, so the solver is asked about prefixes of the list:
        if a prefix holds such a release, so does every longer one. `operator` bounds a prefix at its end.
        """
        skipped = [release for release in self.listing(name) if release not in ordered]
        holes = "".join(f",!={release.version}" for release in skipped if release.is_final and not release.yanked)

        def solve_prefix(index: int) -> None:
            # Only == and != may name a local version such as 1.2+cpu.
            first, last = ordered[0].number.public, ordered[index].number.public
            span = f"{name}{'>=' if operator == '<=' else '<='}{first},{operator}{last}"
            self._solve(self._query().constrained(span + holes))

        def prefix_resolves(index: int) -> bool:
            try:
                solve_prefix(index)
            except Uninstallable:
                return False
            return True

        if prefix_resolves(0):
            return ordered[0]
        last_index = len(ordered) - 1
        solve_prefix(last_index)  # if no release will do, the solver's own error says why
        return ordered[bisect_left(range(last_index), True, lo=min(1, last_index), key=prefix_resolves)]

    def _latest(self, name: str) -> str:
        """Returns the newest version that the other pins allow, and records why if a newer one exists."""
        allowed = self._allowed(name)
        chosen = self._first_that_resolves(name, allowed[::-1], ">=")
        if chosen == allowed[-1]:
            self._undated.add(name)
        is_about_today = not self.wanted.as_of or self.wanted.as_of >= self.wanted.now
        if is_about_today and chosen != offered_releases(self.listing(name))[-1]:
            self._held_back.append(self._why_held_back(name, chosen, allowed[-1]))
        return chosen.version

    def _why_held_back(self, name: str, chosen: Release, installable: Release) -> HeldBack:
        """Explains a `latest` that is not the newest release. `installable` is the newest for this Python."""
        newest = offered_releases(self.listing(name))[-1]
        held = HeldBack(
            package=name,
            version=chosen.version,
            newest=newest.version,
            cause=HoldCause.PYTHON,
            by=self.python,
            reason=obstacle(name, newest, self.python, self.listing) or "",
        )
        if chosen == installable:
            return held
        pins = {**self.wanted.hold, **self.provided, **self._pins}
        demands = demands_of(self._query(), pinned={*pins, *self._built})
        demand = first_conflict(f"{name}=={installable.version}", demands, self._solve)
        reason = f"conflicts with {demand.in_words}" if demand else "has requirements that cannot be met"
        if held.reason:
            reason = f"{held.reason}, and {installable.version} {reason}"
        if demand is None:
            return held.but(cause=HoldCause.PACKAGE, by=name, reason=reason)
        return held.but(cause=demand.cause, by=demand.label, reason=reason)

    def _floor(self, name: str) -> str:
        """Returns the oldest version that the project's bounds and the other pins allow, and notes any lower one."""
        releases = self._allowed(name)
        allowed = [release for release in releases if self.needs.bounds(name).contains(release.number, True)]
        if not allowed:
            raise Uninstallable(f"No release of {name} for Python {self.python} meets {self.needs.bounds(name)}.")
        chosen = self._first_that_resolves(name, allowed, "<=")
        declared = self.needs.bounds(name, declared_only=True)
        lowest = next(
            release for release in offered_releases(self.listing(name)) if declared.contains(release.number, True)
        )
        if chosen != lowest:
            reason = obstacle(name, lowest, self.python, self.listing) or (
                "conflicts with other packages" if lowest in allowed else "is below what the test requirements ask for"
            )
            self._notes.append(f"The floor of {name} is {chosen.version} here: {lowest.version} {reason}")
        return chosen.version

    def _pin_nightly(self, name: str) -> None:
        """Pins the newest development build, and for jax the build of jaxlib that goes with it."""

        def builds(package: str) -> list[Release]:
            as_of = self.wanted.as_of
            return [
                release
                for release in self.listing(package)
                if release.number.is_devrelease
                and not (release.yanked or release.obstacle(self.python))
                and not (as_of and release.uploaded and release.uploaded > as_of)
            ]

        if not (nightlies := builds(name)):
            raise Uninstallable(f"No index has a development build of {name} for this Python. Set `nightly_index`.")
        self._pins[name] = nightlies[-1].version
        self._undated.add(name)
        if name == "jax" and "jaxlib" not in self.wanted.choices:
            matching = [release for release in builds("jaxlib") if release.number <= nightlies[-1].number]
            if matching and matching[-1].number.release == nightlies[-1].number.release:
                self._pins["jaxlib"] = matching[-1].version

    def _notes_on_bounds(self, solution: Solution, broken: Sequence[BrokenBound]) -> list[str]:
        """Returns a note for each package that a pin has put outside the bounds of the project, or of its tests."""
        owners = {bound.package: "the project's own" for bound in broken}
        of_the_tests = "the test requirements'"
        return [
            f"{name} {package.version} is outside {owners.get(name, of_the_tests)} bound {bounds}"
            for name, package in solution.items()
            if package.version
            and not (bounds := self.needs.bounds(name)).contains(parse_version(package.version), True)
        ]
