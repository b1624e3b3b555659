"""Narrows a good and a bad environment to two that differ in one release: date, then package, then release."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import between, window_end
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.text import count
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import ScanWheelsTask
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.candidate_locks import moved
from jaxwatch_core.search.bisection.narrowing import Candidates, walk
from jaxwatch_core.search.bisection.priors import (
    STRONG,
    clues_in,
    evident_releases,
    package_odds,
    release_odds,
    with_odds,
)
from jaxwatch_core.search.state import Candidate, NoCulprit, ResultsNeeded

_MOST_FAILURES_READ = 3
_FEW_CHANGES = 3
_MOST_RELEASES_RUN_IN_FULL = 48  # by a search that was asked to stop at the release, and so to be quick


@dataclass(frozen=True)
class Blame:
    package: str
    pair: Bracket
    given: dict[str, str]


@dataclass
class EnvironmentSearch:
    bisector: Bisector
    failure: Failure  # at the bad end
    good_wanted: ResolveRequest
    may_relapse: bool = True  # whether a release after a boundary may be on its good side again

    def __post_init__(self) -> None:
        self.state = self.bisector.state
        self.question = self.state.question
        good, bad = self.good_wanted.choices, self.question.bad.wanted.choices
        self._differing_pins = [name for name in good | bad if good.get(name) != bad.get(name)]

    def blame(self, ends: Bracket) -> Blame:
        pair, anchor = self.through_time(ends)
        # A pin's release among the companions of a far earlier one mostly fails for reasons of its own.
        is_far = self._differing_pins == [anchor] and len(moved(ends.good.lock, pair.good.lock)) > _FEW_CHANGES
        blame = self.isolate(pair, anchor, origin=pair.good if is_far else ends.good)
        return blame if anchor in (None, blame.package) else self._as_at_the_bad_end(blame, ends.bad)

    def _as_at_the_bad_end(self, blame: Blame, bad: Candidate) -> Blame:
        """A companion that broke along the way may have been fixed since, while another kept the test failing."""
        name, version = blame.package, bad.lock.releases.get(blame.package)
        if self.state.against or not version or name not in moved(blame.pair.bad.lock, bad.lock):
            return blame
        latest = candidate_locks.with_release(self.state, blame.pair.bad, name, version)
        if latest is None or not self._passes(latest, f"{name} {version}", control=blame.pair.good):
            return blame
        return self.isolate(Bracket(latest, bad), None, origin=latest)

    def isolate(self, pair: Bracket, suspect: str | None, origin: Candidate) -> Blame:
        package, pair = self._narrow(pair, suspect)
        return Blame(package, pair, self._given(package, pair, origin))

    def through_time(self, ends: Bracket) -> tuple[Bracket, str | None]:
        """Walks the releases of the one pin that differs, or of jax, each among the companions of its time."""
        changed = moved(ends.good.lock, ends.bad.lock)
        by_pin = len(self._differing_pins) == 1 and self._differing_pins[0] in changed
        anchor = self._differing_pins[0] if by_pin else "jax"
        if anchor not in changed or not (by_pin or self.releases_between(ends, anchor)):
            return ends, None
        wanted = self.question.bad.wanted
        others = {name: choice for name, choice in wanted.choices.items() if name in self._differing_pins}

        def dated(version: str) -> Candidate | None:
            if by_pin:
                as_of = wanted.as_of if wanted.as_of == self.good_wanted.as_of else None
                return self.state.resolve(
                    ends.bad.revision, wanted.but(choices=wanted.choices | {anchor: version}, as_of=as_of)
                )
            date = window_end(self.state.releases(anchor), version, self.question.now)
            date = min(max(date, ends.good.lock.date), ends.bad.lock.date)
            pins = candidate_locks.pins_at(self.state, others, date, floor=ends.good.lock)
            choices = wanted.choices | pins | {anchor: version}
            return self.state.resolve(ends.bad.revision, wanted.but(choices=choices, as_of=date))

        return self.through_releases(ends, anchor, dated), anchor

    def releases_between(self, ends: Bracket, name: str) -> list[str]:
        good, bad = (point.lock.by_name[name] for point in (ends.good, ends.bad))
        if good.url or bad.url or (good.commit and bad.commit):
            return []
        return [release.version for release in between(self.state.releases(name), good.version, bad.version)]

    def through_releases(
        self, ends: Bracket, name: str, dated: Callable[[str], Candidate | None] | None = None, hinted: bool = True
    ) -> Bracket:
        versions = [ends.good.lock.labels[name], *self.releases_between(ends, name), ends.bad.lock.labels[name]]
        chosen = {0: ends.good}

        def locate(position: int, batch: Collection[int]) -> Candidate | None:
            if dated is None:
                return candidate_locks.with_release(self.state, ends.good, name, versions[position])
            point = self._dated_or_swapped(
                name, versions[position], dated, chosen.get(position - 1), position - 1 in batch
            )
            if point:
                chosen[position] = point
            return point

        labels = [f"{name} {version}" for version in versions]
        weights, evident = self._hints(name, versions) if hinted else ([1.0] * (len(versions) - 1), set())
        is_affordable = self.question.depth == "commit" or len(versions) <= _MOST_RELEASES_RUN_IN_FULL
        candidates = Candidates(
            f"{name} releases", labels, weights, locate, evident, self.may_relapse and is_affordable
        )
        pair = walk(self.bisector, ends, candidates)
        notes = (*ends.notes, *pair.notes)
        if pair.unchecked and self.may_relapse and not self.state.against:
            unrun = f"{count(pair.unchecked, 'later release')} of {name} did not run"
            notes += (f"{unrun}. If one of them passes, the bad end has a newer breakage than this one.",)
        return replace(pair, untestable=tuple(versions[pair.positions[0] + 1 : pair.positions[1]]), notes=notes)

    def _dated_or_swapped(
        self,
        name: str,
        version: str,
        dated: Callable[[str], Candidate | None],
        previous: Candidate | None,
        with_previous: bool,
    ) -> Candidate | None:
        """Just after a good release, swapping this one into its lock tests the release and isolates it at once."""
        with suppress(ResultsNeeded):
            if (own := dated(version)) is None or self.bisector.trials(own):
                return own
        if previous:
            tally = self.bisector.tally(previous)
            worth_it = (with_previous or tally.passes) and not self.bisector.failure(previous)
            try:
                swapped = candidate_locks.with_release(self.state, previous, name, version)
            except ResultsNeeded:
                if worth_it:
                    raise
                swapped = None
            if swapped and (worth_it or self.bisector.trials(swapped)) and not self.bisector.is_untestable(swapped):
                failure = self.bisector.failure(swapped)
                # Any other failure may come from the mixture alone.
                if failure is None or failure.symptom in [one.symptom for one in self._failures_seen(swapped)]:
                    return swapped
        return dated(version)

    def _failures_seen(self, apart_from: Candidate | None = None) -> list[Failure]:
        """Each way in which the test has gone bad: an error is often reworded after the release that brought it."""
        probes = (one for one in self.state.probes if not apart_from or one.point.key != apart_from.key)
        found = (
            one.result.failure_of(self.bisector.test) for one in probes if self.bisector.judge(one.result) is Side.BAD
        )
        return list({one.symptom: one for one in (self.failure, *found) if one}.values())[:_MOST_FAILURES_READ]

    def _hints(self, name: str, versions: list[str]) -> tuple[list[float], set[int]]:
        """The prior over the releases after the first, and the positions of those that evidently cause the error."""
        failures = self._failures_seen()
        suspects: list[tuple[Clue, str]] = []
        for clues in dict.fromkeys(map(clues_in, failures)):
            if clues and len(versions) > 3 and all(map(is_exact, versions)):
                indexes, now = self.state.indexes, self.question.now
                task = ScanWheelsTask(indexes=indexes, package=name, now=now, versions=tuple(versions), clues=clues)
                scanned = self.state.ask(task)
                if not isinstance(scanned, NotDone):
                    suspects += scanned.suspects
        odds = release_odds(name, versions[1:], failures, suspects, self.question.precedents)
        evident = evident_releases(self.failure, suspects)
        return with_odds(len(versions) - 1, odds), {at for at, version in enumerate(versions) if version in evident}

    def _narrow(self, pair: Bracket, suspect: str | None) -> tuple[str, Bracket]:
        while True:
            name, isolated = self._through_packages(pair, suspect)
            isolated = replace(isolated, notes=pair.notes)
            if name not in moved(isolated.good.lock, isolated.bad.lock):
                return name, isolated
            if name == suspect and _same_versions(name, pair, isolated):
                if (companion := self._guilty_companion(name, isolated)) is None:
                    return name, replace(isolated, untestable=pair.untestable)
                name, isolated = companion
            pair, suspect = self.through_releases(isolated, name), name

    def _guilty_companion(self, leader: str, pair: Bracket) -> tuple[str, Bracket] | None:
        """A package that `leader` forces or brings in is the culprit itself, if a release that it allows passes."""
        good, bad = pair.good.lock.labels, pair.bad.lock.releases
        for name in bad if leader in bad else ():
            if release_group(name) != release_group(leader) and good.get(name) != bad[name]:
                milder = candidate_locks.with_mildest(self.state, pair.good, pair.bad, leader, name)
                if milder and self._passes(milder, f"{leader} with {name} {milder.lock.labels.get(name)}", pair.good):
                    return name, Bracket(milder, pair.bad, notes=pair.notes)
        return None

    def _through_packages(self, pair: Bracket, suspect: str | None) -> tuple[str, Bracket]:
        """Moves packages over from the good lock to the bad one, until what is left cannot be moved apart."""
        while len(names := moved(pair.good.lock, pair.bad.lock)) > 1:
            order = sorted(candidate_locks.dependencies_first(names, pair.bad.lock), key=lambda name: name != suspect)
            first = next((name for name in order if self._splits(pair, name)), None)
            if first is None:
                return self._leader(order, suspect), pair
            # Where its old companions refuse to work with it, it moves after them instead.
            alone = candidate_locks.mixed(self.state, pair.good, pair.bad, [first])
            goes_last = bool(alone and self.bisector.is_untestable(alone))
            order.sort(key=lambda name: (name == first) == goes_last)
            narrowed = self._walk_packages(pair, order, suspect)
            if (narrowed.good.key, narrowed.bad.key) == (pair.good.key, pair.bad.key):
                raise NoCulprit(f"The cause is among {', '.join(order)}, but no mixture of them could be tested.")
            pair = Bracket(narrowed.good, narrowed.bad)
        if names:
            return names[0], pair
        return self._added_or_removed(pair), pair

    def _walk_packages(self, pair: Bracket, order: list[str], suspect: str | None) -> Bracket:
        odds = package_odds(order, self.failure, self.question.precedents)
        odds += [(order.index(suspect), STRONG)] if suspect in order else []
        labels = ["the good lock", *(f"+ {name} {pair.bad.lock.labels[name]}" for name in order)]

        def locate(position: int, _: Collection[int]) -> Candidate | None:
            point = candidate_locks.mixed(self.state, pair.good, pair.bad, order[:position])
            return point if point and moved(point.lock, pair.bad.lock) else None

        return walk(self.bisector, pair, Candidates("changed packages", labels, with_odds(len(order), odds), locate))

    def _splits(self, pair: Bracket, name: str) -> bool:
        point = candidate_locks.mixed(self.state, pair.good, pair.bad, [name])
        return bool(point and moved(point.lock, pair.bad.lock))

    def _leader(self, order: list[str], suspect: str | None) -> str:
        """Among packages that force one another, the one that the evidence points to, else the outermost."""
        if suspect in order:
            return suspect
        odds = dict(package_odds(order, self.failure, self.question.precedents))
        return order[max(range(len(order)), key=lambda position: (odds.get(position, 0), position))]

    def _added_or_removed(self, pair: Bracket) -> str:
        changed = {change.package for change in difference(pair.good.lock.labels, pair.bad.lock.labels)}
        packages = pair.good.lock.by_name | pair.bad.lock.by_name
        roots = sorted(name for name in changed if changed.isdisjoint(packages[name].required_by))
        if not changed:
            before = pair.good.lock.by_name
            refiled = [own.name for own in pair.bad.lock.packages if own.content != before[own.name].content]
            raise NoCulprit(
                f"The two locks hold the same releases. The index has other files for {', '.join(refiled)}."
            )
        if len(roots) != 1:
            raise NoCulprit(f"The two locks differ only in whether they hold {', '.join(sorted(changed))}.")
        # Nothing moved, so no line has confirmed this pair yet.
        walk(self.bisector, pair, Candidates(roots[0], ["the good lock", "the bad lock"]))
        return roots[0]

    def _given(self, package: str, pair: Bracket, origin: Candidate) -> dict[str, str]:
        """The other changes since `origin` without which the culprit does no harm."""
        given: dict[str, str] = {}
        taken, bad = [package], pair.bad
        while package in moved(origin.lock, bad.lock) and set(moved(origin.lock, bad.lock)) - set(taken):
            alone = candidate_locks.mixed(self.state, origin, bad, taken)
            if (
                alone is None
                or not moved(alone.lock, bad.lock)
                or not self._passes(alone, f"{' + '.join(taken)} alone", control=pair.good)
            ):
                break
            partner, needed = self._narrow(Bracket(alone, bad), None)
            if partner in taken or partner not in needed.bad.lock.by_name:
                break
            given[partner] = needed.bad.lock.labels[partner]
            taken, bad = [*taken, partner], needed.bad
        return given

    def _passes(self, point: Candidate, label: str, control: Candidate) -> bool:
        self.state.progress.stage = f"trying {label}"
        self.state.progress.labels.setdefault(point.key, label)
        return self.bisector.passes(point, self.bisector.passes_to_trust, None if self.state.against else control)


def _same_versions(name: str, one: Bracket, other: Bracket) -> bool:
    def versions(pair: Bracket) -> tuple[str, str]:
        return pair.good.lock.labels[name], pair.bad.lock.labels[name]

    return versions(one) == versions(other)
