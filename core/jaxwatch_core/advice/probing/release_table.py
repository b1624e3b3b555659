"""What the stored runs show of each release in the range that is being searched for bounds."""

from collections.abc import Iterable, Sequence

from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.advice.probing.release_judge import Judgement, ReleaseJudge
from jaxwatch_core.model.results import Failure
from jaxwatch_core.replay.suspend import PENDING, peek
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.probe import Candidate


class ReleaseTable:
    """Sorts each of `versions` into judged, untestable or still unknown. A position is an index into `versions`.

    A release can run in two kinds of candidate. Its *dated* candidate has its dependencies as of its date. A *swapped*
    one is a lock that passed, with this release put in place of the passing one.
    """

    def __init__(self, releases: PackageReleases, versions: Sequence[str]) -> None:
        self.releases = releases
        self.versions = versions
        self.judge = ReleaseJudge(releases.state, releases.package)
        self.judged: dict[int, Judgement] = {}
        self.untestable: set[int] = set()
        # Some release passes, and yet its dated candidate fails. So a dependency of that date is at fault.
        self.dates_mislead = False
        for position in self.positions:
            self._read_runs(position)
        if self.dates_mislead:
            for position in set(self.positions) - {*self.good, *self.untestable}:
                self._read_swapped_runs(position)

    @property
    def positions(self) -> range:
        return range(len(self.versions))

    @property
    def good(self) -> list[int]:
        """The positions of the releases that pass."""
        return [position for position, judgement in self.judged.items() if judgement.passes]

    def good_nearest_first(self, position: int) -> list[int]:
        return sorted(self.good, key=lambda good: abs(good - position))

    def unknown(self, positions: Iterable[int]) -> list[int]:
        """Returns those of the positions that have no judgement, and are not known to be untestable."""
        return [position for position in positions if position not in self.judged and position not in self.untestable]

    def dated(self, position: int) -> Candidate | None:
        """Returns a release's dated candidate, or None if it cannot be installed. May suspend."""
        return self.releases.candidate_for(self.versions[position])

    def swapped(self, good: int, position: int) -> Candidate | None:
        """Returns the lock that passed at `good` with another release swapped in, if that resolves. May suspend."""
        releases, version = self.releases, self.versions[position]
        passing = self.judged[good].probe.candidate
        candidate = candidate_locks.with_release(releases.state, passing, releases.package, version)
        if candidate is None or not releases.has_release(candidate, version):
            return None
        releases.label(candidate)
        return candidate

    def import_failures(self, position: int) -> dict[str, Failure]:
        """Returns the failures of the first run in which a release could not be imported, if there was one."""
        for probe in self.releases.probes:
            is_this_release = self.releases.version_in(probe.candidate) == self.versions[position]
            if is_this_release and (failures := self.judge.import_failures(probe)):
                return failures
        return {}

    def _read_runs(self, position: int) -> None:
        """Judges a release by a pass in any candidate, or else by its dated candidate."""
        passing = self._any_pass(position)
        dated = peek(self.dated, position)
        by_date = None if dated is PENDING or dated is None else self.judge.judge(dated)
        if passing and by_date and not by_date.passes:
            self.dates_mislead = True
        if judgement := passing or by_date:
            self.judged[position] = judgement
        elif dated is None or (dated is not PENDING and self.judge.has_run(dated)):
            self.untestable.add(position)

    def _any_pass(self, position: int) -> Judgement | None:
        for probe in self.releases.whole_runs.get(self.versions[position], ()):
            judgement = self.judge.judge(probe.candidate)
            if judgement and judgement.passes:
                return judgement
        return None

    def _read_swapped_runs(self, position: int) -> None:
        """Judges a release again once dates have misled: its failure now counts only in a swapped candidate.

        If no swapped candidate has run yet, the release goes back to being unknown.
        """
        by_date = self.judged.pop(position, None)
        for good in self.good_nearest_first(position):
            swapped = peek(self.swapped, good, position)
            if swapped is PENDING:
                continue
            by_swap = self.judge.judge(swapped) if swapped else None
            if swapped and not by_swap and not self.judge.has_run(swapped):
                continue
            # Where the release cannot be mixed with the passing lock, its dated candidate is all that there is.
            if judgement := by_swap or by_date:
                self.judged[position] = judgement
            return
