"""From package choices to a lock. The resolver and the index are passed in."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT, LATEST, NIGHTLY, is_exact
from jaxwatch_core.model.devices import JaxExtra
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import Listing, Release, installable, obstacle, offered, parse_version
from jaxwatch_core.model.requirements import ProjectRequirements, Uninstallable
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.resolve.by_date import DatedResolver, Query, Solution, Solver, date_for, earliest_date_for


@dataclass
class Resolver:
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
    _extra: JaxExtra = field(default_factory=lambda: JaxExtra(name="cpu"))
    _pins: dict[str, str] = field(default_factory=dict)
    _built: dict[str, tuple[Locked, str]] = field(default_factory=dict)
    _undated: set[str] = field(default_factory=set)  # pins that stand for today, whatever their age
    _notes: list[str] = field(default_factory=list)

    def lock(self) -> Lock:
        self._pin_choices()
        now, date = self.wanted.now, self._date()
        dated = DatedResolver(
            self._solve, self.listing, self.prefetch, self.python, date, self.likely, self.needs.bounds
        )
        solution = self._solve_at(dated)
        if self.extra_for and "jax" in solution and "jax" not in self.provided:
            solution = self._for_accelerator(dated, solution, self.extra_for)
        self._notes += dated.deviations(solution) if date < now else []
        solution |= {name: one.but(provided=True, hashes=()) for name, one in solution.items() if name in self.provided}
        for name, (built, _) in self._built.items():
            solution[name] = built.but(required_by=solution[name].required_by)
        notes = (*self._beaten(solution), *self._notes)
        return Lock(
            packages=tuple(solution.values()),
            date=date,
            find_links=self._extra.find_links,
            pinned=tuple(self.wanted.choices),
            notes=notes,
        )

    def _date(self) -> datetime:
        """The date whose packages the cell gets, which is never one from before its Python."""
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
        built = self._built.get("jax")
        version = built[0].version if built else on_cpu["jax"].version
        self._extra = extra_for(version)
        self._pins |= {} if built else {"jax": version}
        solution = self._solve_at(dated)
        if not any(
            release_group(name) == "jax" and (name not in ("jax", "jaxlib") or "+cuda" in one.version)
            for name, one in solution.items()
        ):
            raise Uninstallable(
                f"jax[{self._extra.name}]=={version} brings no accelerator runtime, and would use the CPU."
            )
        return solution

    def _pin_choices(self) -> None:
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

    def _query(self) -> Query:
        choices, hold = self.wanted.choices, {**self.wanted.hold, **self.provided}
        beating = {name for name, choice in choices.items() if choice != DECLARED} | hold.keys()
        requirements, constraints = self.needs.lines_without_bounds_on(beating)
        pinned = [f"{name}=={version}" for name, version in self._pins.items()]
        pinned += [f"{name} @ {url}" for name, (_, url) in self._built.items()]
        held = [f"{name}=={version}" for name, version in hold.items() if name not in self._pins]
        return Query([*pinned, *choices, *requirements], [*held, *constraints, *self.constraints])

    def _solve(self, query: Query) -> Solution:
        """Solves a query, with the extra of jax that brings its own jaxlib wherever the user would have that jaxlib."""
        choices = self.wanted.choices
        if self._extra.name == "cpu":
            chooses_jax, chooses_jaxlib = (choices.get(name, DECLARED) != DECLARED for name in ("jax", "jaxlib"))
            if chooses_jaxlib:
                return self.solve(query)
            if not chooses_jax and not self._lacks_its_jaxlib(query, solution := self.solve(query)):
                return solution
        requirements = [*query.requirements, f"jax[{self._extra.name}]"]
        return self.solve(replace(query, requirements=requirements, find_links=self._extra.find_links))

    def _lacks_its_jaxlib(self, query: Query, solution: Solution) -> bool:
        """Before 0.4.30, jax does not require jaxlib. A mismatch that the user's own install would have must stay."""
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
        of_its_time = query.preferences.get("jax")
        return of_its_time is not None and parse_version(jax.version) >= parse_version(of_its_time)

    def _allowed(self, name: str) -> list[Release]:
        as_of = self.wanted.as_of
        releases = installable(name, self.python, self.listing)
        if not (allowed := [one for one in releases if not (as_of and one.uploaded and one.uploaded > as_of)]):
            when = f" as of {as_of:%Y-%m-%d}" if as_of else ""
            raise Uninstallable(f"The index has no release of {name} for Python {self.python}{when}.")
        return allowed

    def _first_that_resolves(self, name: str, ordered: list[Release], operator: str) -> Release:
        """The first of `ordered` that the other pins allow. If a prefix holds one, so does every longer prefix."""

        def attempt(index: int) -> None:
            # Only == and != may name a local version such as 1.2+cpu.
            first, last = ordered[0].number.public, ordered[index].number.public
            span = f"{name}{'>=' if operator == '<=' else '<='}{first},{operator}{last}"
            skipped = [other for other in self.listing(name) if other not in ordered]
            holes = "".join(f",!={other.version}" for other in skipped if other.is_final and not other.yanked)
            self._solve(self._query().constrained(span + holes))

        with suppress(Uninstallable):
            attempt(0)
            return ordered[0]
        refused, allowed = 0, len(ordered) - 1
        attempt(allowed)
        while allowed - refused > 1:
            middle = (refused + allowed) // 2
            try:
                attempt(middle)
                allowed = middle
            except Uninstallable:
                refused = middle
        return ordered[allowed]

    def _latest(self, name: str) -> str:
        allowed = self._allowed(name)
        chosen = self._first_that_resolves(name, allowed[::-1], ">=")
        newest = offered(self.listing(name))[-1]
        if chosen == allowed[-1]:
            self._undated.add(name)
        if chosen != newest and not self.wanted.as_of:
            reason = obstacle(name, newest, self.python, self.listing) or "conflicts with the other pins"
            self._notes.append(f"{name} is held back at {chosen.version}: {newest.version} {reason}")
        return chosen.version

    def _floor(self, name: str) -> str:
        releases = self._allowed(name)
        allowed = [release for release in releases if self.needs.bounds(name).contains(release.number, True)]
        if not allowed:
            raise Uninstallable(f"No release of {name} for Python {self.python} meets {self.needs.bounds(name)}.")
        chosen = self._first_that_resolves(name, allowed, "<=")
        declared = self.needs.bounds(name, declared_only=True)
        lowest = next(release for release in offered(self.listing(name)) if declared.contains(release.number, True))
        if chosen != lowest:
            reason = obstacle(name, lowest, self.python, self.listing) or (
                "conflicts with other packages" if lowest in allowed else "is below what the test requirements ask for"
            )
            self._notes.append(f"The floor of {name} is {chosen.version} here: {lowest.version} {reason}")
        return chosen.version

    def _pin_nightly(self, name: str) -> None:
        def builds(package: str) -> list[Release]:
            as_of = self.wanted.as_of
            return [
                release
                for release in self.listing(package)
                if release.number.is_devrelease
                and not (release.yanked or release.obstacle(self.python))
                and not (as_of and release.uploaded and release.uploaded > as_of)
            ]

        if not (own := builds(name)):
            raise Uninstallable(f"No index has a development build of {name} for this Python. Set `nightly_index`.")
        self._pins[name] = own[-1].version
        self._undated.add(name)
        if name == "jax" and "jaxlib" not in self.wanted.choices:
            matching = [release for release in builds("jaxlib") if release.number <= own[-1].number]
            if matching and matching[-1].number.release == own[-1].number.release:
                self._pins["jaxlib"] = matching[-1].version

    def _beaten(self, solution: Solution) -> list[str]:
        return [
            f"{name} {package.version} is outside the project's own bound {bounds}"
            for name, package in solution.items()
            if package.version
            and not (bounds := self.needs.bounds(name)).contains(parse_version(package.version), True)
        ]
