"""Bisects the releases of one package.

With jax 0.4.30 at the good end and 0.6.2 at the bad end, the candidates are the jax releases in between. Each is
installed either with the other packages as of its own date (`bisect_by_date`), or swapped into the good end's lock
(`bisect_releases`). The first covers a long time, in which old and new packages would not work together. The second
shows that the one release is enough to break the test.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import releases_between, window_end
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import ScanWheelsTask
from jaxwatch_core.replay.suspend import PENDING, peek
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.narrowing import CandidateList, bisect
from jaxwatch_core.search.bisection.priors import clues_in, evident_releases, release_odds, with_odds
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.state import SearchState

_MOST_FAILURES_READ = 3
_FEWEST_RELEASES_TO_SCAN = 4
_MOST_RELEASES_RUN_IN_FULL = 48  # by a search that was asked to stop at the release, and so to be quick

# Returns a release with the other packages as of its date, and may suspend.
Dated = Callable[[str], Candidate | None]


def find_suspects(
    state: SearchState, package: str, versions: Sequence[str], failures: Iterable[Failure]
) -> list[tuple[Clue, str]]:
    """Returns the failures' clues, each with the version in which it changed, from good to bad. May suspend."""
    suspects: list[tuple[Clue, str]] = []
    for clues in dict.fromkeys(map(clues_in, failures)):
        if clues and len(versions) >= _FEWEST_RELEASES_TO_SCAN and all(map(is_exact, versions)):
            task = ScanWheelsTask(
                indexes=state.indexes, package=package, now=state.spec.now, versions=tuple(versions), clues=clues
            )
            scanned = state.ask(task)
            if not isinstance(scanned, NotDone):
                suspects += scanned.suspects
    return suspects


@dataclass
class ReleaseSearch:
    """Bisects releases for one failing test."""

    bisector: Bisector
    failure: Failure  # at the bad end
    good_wanted: ResolveRequest  # the request that resolved to the good end
    may_relapse: bool = True  # whether a release after a boundary may be on its good side again

    def __post_init__(self) -> None:
        self.state = self.bisector.state
        good, bad = self.good_wanted.choices, self.state.spec.bad.wanted.choices
        self.differing_pins = [name for name in good | bad if good.get(name) != bad.get(name)]

    def bisect_by_date(self, ends: Bracket) -> tuple[Bracket, str | None]:
        """Bisects the releases of the one pin in which the ends differ, or else those of jax. May suspend.

        Returns the narrowed bracket and that package, or `ends` and None if there is no such package to go by.
        """
        changed = candidate_locks.moved(ends.good.lock, ends.bad.lock)
        by_pin = len(self.differing_pins) == 1 and self.differing_pins[0] in changed
        package = self.differing_pins[0] if by_pin else "jax"
        if package not in changed or not (by_pin or self.releases_between(ends, package)):
            return ends, None
        wanted = self.state.spec.bad.wanted

        def with_the_pin_at(version: str) -> Candidate | None:
            as_of = wanted.as_of if wanted.as_of == self.good_wanted.as_of else None
            choices = wanted.choices | {package: version}
            return self.state.resolve(ends.bad.revision, wanted.but(choices=choices, as_of=as_of))

        def as_of_the_release(version: str) -> Candidate | None:
            date = window_end(self.state.releases(package), version, self.state.spec.now)
            date = min(max(date, ends.good.lock.date), ends.bad.lock.date)
            pins = {name: choice for name, choice in wanted.choices.items() if name in self.differing_pins}
            pins = candidate_locks.pins_at(self.state, pins, date, floor=ends.good.lock)
            choices = wanted.choices | pins | {package: version}
            in_between = candidate_locks.between_files(self.state, ends.good.lock, ends.bad.lock, date)
            prefer = wanted.prefer | candidate_locks.kept_beside(self.state, in_between, package)
            return self.state.resolve(ends.bad.revision, wanted.but(choices=choices, as_of=date, prefer=prefer))

        return self.bisect_releases(ends, package, with_the_pin_at if by_pin else as_of_the_release), package

    def releases_between(self, ends: Bracket, name: str) -> list[str]:
        """Returns a package's versions that lie strictly between the ends, from good to bad. May suspend."""
        good, bad = ends.good.lock.by_name[name], ends.bad.lock.by_name[name]
        if good.url or bad.url or (good.commit and bad.commit):
            return []
        return [release.version for release in releases_between(self.state.releases(name), good.version, bad.version)]

    def bisect_releases(self, ends: Bracket, name: str, dated: Dated | None = None, hinted: bool = True) -> Bracket:
        """Returns the last good and the first bad release of a package. May suspend.

        Without `dated`, each release is swapped into the good end's lock.
        """
        versions = [ends.good.lock.labels[name], *self.releases_between(ends, name), ends.bad.lock.labels[name]]
        chosen = {0: ends.good}

        def candidate_at(position: int, batch: Collection[int]) -> Candidate | None:
            version = versions[position]
            if dated is None:
                return candidate_locks.with_release(self.state, ends.good, name, version)
            previous = position - 1
            candidate = self._dated_or_swapped(name, version, dated, chosen.get(previous), previous in batch)
            if candidate:
                chosen[position] = candidate
            return candidate

        labels = [f"{name} {version}" for version in versions]
        weights, evident = self._hints(name, versions) if hinted else ([1.0] * (len(versions) - 1), set())
        is_affordable = self.state.spec.depth == "commit" or len(versions) <= _MOST_RELEASES_RUN_IN_FULL
        may_relapse = self.may_relapse and is_affordable
        candidates = CandidateList(f"{name} releases", labels, weights, candidate_at, evident, may_relapse)
        bracket = bisect(self.bisector, ends, candidates)
        notes = (*ends.notes, *bracket.notes)
        if bracket.unchecked and self.may_relapse and not self.state.against:
            not_run = f"{count(bracket.unchecked, 'later release')} of {name} did not run"
            notes += (f"{not_run}. If one of them passes, the bad end has a newer breakage than this one.",)
        good, bad = bracket.positions
        return replace(bracket, untestable=tuple(versions[good + 1 : bad]), notes=notes)

    def _dated_or_swapped(
        self, name: str, version: str, dated: Dated, previous: Candidate | None, previous_runs_too: bool
    ) -> Candidate | None:
        """Returns a release as of its date, or swapped into the lock of the `previous` release if that one is good.

        The swap tests the release and isolates it in one probe. A replay must choose as the last replay did, so
        whichever of the two has already run is kept.
        """
        known = peek(dated, version)
        if known is not PENDING and (known is None or self.bisector.probes_of(known)):
            return known
        swapped = self._swapped_into(previous, name, version, previous_runs_too) if previous else None
        return swapped or dated(version)

    def _swapped_into(self, previous: Candidate, name: str, version: str, previous_runs_too: bool) -> Candidate | None:
        """Returns `previous` with the next release swapped in, if that is a useful candidate. May suspend."""
        may_be_good = previous_runs_too or self.bisector.tally(previous).passes
        if may_be_good and not self.bisector.failure(previous):
            swapped = candidate_locks.with_release(self.state, previous, name, version)
        else:
            known = peek(candidate_locks.with_release, self.state, previous, name, version)
            if known is PENDING or known is None or not self.bisector.probes_of(known):
                return None
            swapped = known
        if swapped is None or self.bisector.is_untestable(swapped):
            return None
        failure = self.bisector.failure(swapped)
        # A failure that shows nowhere else may come from the mixture alone.
        if failure and all(failure.symptom != seen.symptom for seen in self._failures_seen(apart_from=swapped)):
            return None
        return swapped

    def _failures_seen(self, apart_from: Candidate | None = None) -> list[Failure]:
        """Returns each way in which the test has failed, since a later release often rewords an error."""
        by_symptom = {self.failure.symptom: self.failure}
        for probe in self.state.probes:
            if apart_from and probe.candidate.key == apart_from.key:
                continue
            if self.bisector.judge(probe.result) is Side.BAD and (
                failure := probe.result.failure_of(self.bisector.test)
            ):
                by_symptom[failure.symptom] = failure
        return list(by_symptom.values())[:_MOST_FAILURES_READ]

    def _hints(self, name: str, versions: list[str]) -> tuple[list[float], set[int]]:
        """Returns the prior over the releases after the first, and the positions of the evident causes."""
        spec, failures = self.state.spec, self._failures_seen()
        suspects = find_suspects(self.state, name, versions, failures)
        odds = release_odds(name, versions[1:], failures, suspects, spec.precedents)
        evident = evident_releases(self.failure, suspects)
        evident_positions = {position for position, version in enumerate(versions) if version in evident}
        return with_odds(len(versions) - 1, odds), evident_positions
