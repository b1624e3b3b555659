"""Finds the first release that warns of something, lacks a name, ignores a variable or rejects a flag."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.advice.probe_results import FirstRelease
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.model.choices import LATEST, NIGHTLY
from jaxwatch_core.model.observations import Deprecation, Observations
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import InspectTask, SelectionScope, TestSelection
from jaxwatch_core.search.probe import Candidate, Probe

What = Literal["warns", "removed", "unread", "rejected"]

_WORDS: dict[What, tuple[str, str]] = {
    "warns": ("does not warn", "warns"),
    "removed": ("has it", "lacks it"),
    "unread": ("reads it", "does not read it"),
    "rejected": ("takes it", "rejects it"),
}
_MOST_UNTESTABLE_IN_A_ROW = 3


class Seen(NamedTuple):
    is_so: bool
    job: int
    label: str


def first_so(versions: Sequence[str], ask: Callable[[str], Seen | None], known: Iterable[str]) -> tuple[int, int]:
    """The last position at which it is not so, or -1, and the first at which it is, as it is at the last of all.

    It works back from the end, since much older releases may lack the thing for another reason: it was not yet there.
    """
    low, high, stride = -1, len(versions) - 1, 1
    hints, untestable = {versions.index(one) for one in known if one in versions}, set[int]()
    while open_ := [at for at in range(low + 1, high) if at not in untestable]:
        if hinted := hints.intersection(open_):
            position = max(hinted)
        elif sum(low < at < high for at in untestable) > _MOST_UNTESTABLE_IN_A_ROW:
            # Probably too old for the project, like all below them.
            edge = max(at for at in untestable if at < high)
            if not (above := [at for at in open_ if at > edge]):
                break
            position = above[len(above) // 2]
        elif low < 0:
            position, stride = open_[max(0, len(open_) - stride)], stride * 2
        else:
            position = open_[len(open_) // 2]
        if (seen := ask(versions[position])) is None:
            untestable.add(position)
        else:
            low, high = (low, position) if seen.is_so else (position, high)
    return low, high


def named_in(message: str, versions: Sequence[str]) -> list[str]:
    """The releases that a message names, as in "deprecated as of v0.8.2", and the one before each."""
    named = {parse_version(one) for one in re.findall(r"\d+(?:\.\d+)+", message)}
    return [one for pair in pairwise(versions) if parse_version(pair[1]) in named for one in pair]


def _onset(
    shelf: PackageReleases,
    what: What,
    subject: str,
    last: str,
    ask: Callable[[str], Seen | None],
    start: str | None = None,
    likely: Iterable[str] = (),
) -> FirstRelease | None:
    if not (newest := ask(last)) or not newest.is_so:
        return None
    # A nightly comes after every release.
    versions = shelf.versions[: shelf.versions.index(last) + 1] if last != NIGHTLY else [*shelf.versions, last]
    versions = versions[versions.index(start) :] if start in versions else versions
    low, high = first_so(versions, ask, [*shelf.whole_runs, *likely])
    before, first = ask(versions[low]) if low >= 0 else None, ask(versions[high])
    assert first
    return FirstRelease(
        what=what,
        subject=subject,
        package=shelf.package,
        release=versions[high],
        last_without=versions[low] if before else None,
        is_exact=bool(before) and high - low == 1,
        newest=newest.label,
        label=first.label,
        evidence=tuple(
            Evidence(job=one.job, shows=f"{one.label} {_WORDS[what][one.is_so]}") for one in (before, first) if one
        ),
    )


def _warns(trial: Probe, warned: Deprecation) -> bool:
    return any(one.topic == warned.topic for one in trial.result.report.remarks.deprecations)


def first_seen(shelf: PackageReleases, warned: Deprecation) -> str | None:
    """The lowest release on which the whole suite has met the warning."""
    runs = shelf.whole_runs
    return next((one for one in shelf.versions if any(_warns(trial, warned) for trial in runs.get(one, ()))), None)


def first_warning(shelf: PackageReleases, warned: Deprecation, tests: Sequence[str]) -> FirstRelease | None:
    """`tests` are those of all the package's deprecations, so that one probe answers for each."""
    state = shelf.state

    def seen_in(trials: Iterable[Probe]) -> Seen | None:
        found = []
        for trial in trials:
            remarks, labels = trial.result.report.remarks, trial.candidate.lock.labels
            label = f"{shelf.package} {labels.get(shelf.package)}"
            if _warns(trial, warned):
                return Seen(True, trial.job, label)
            # A result from before remarks were kept is silent for that reason. So may be another release of the caller.
            can_tell = (trial.fresh or remarks != Observations()) and shelf.held.items() <= labels.items()
            if can_tell and trial.result.passes(warned.test or next(iter(trial.result.report.outcomes), "")):
                found.append(Seen(False, trial.job, label))
        return next(iter(found), None)

    def ask(version: str) -> Seen | None:
        if (seen := seen_in(shelf.whole_runs.get(version, ()))) or (point := shelf.at(version)) is None:
            return seen
        only = TestSelection(tests=tuple(tests), breadth=SelectionScope.TESTS) if all(tests) else TestSelection()
        trials = [one for one in state.probes_of(point) if one.fresh and all(map(one.only.covers, tests))]
        if not trials:
            state.require_runs([(point, only)])
        return seen_in(trials)

    state.abort_if_a_probe_could_not_run()
    state.progress.start_stage(f"dating the warnings of {shelf.package}")
    first = first_seen(shelf, warned)
    likely = named_in(warned.message, shelf.versions)
    return _onset(shelf, "warns", warned.topic, first, ask, likely=likely) if first else None


@dataclass
class Inspector:
    """Puts all of a package's questions to each environment at once."""

    shelf: PackageReleases
    has_nightly: bool
    names: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()

    def _inspect(self, point: Candidate, key: str) -> Seen | None:
        state, package = self.shelf.state, self.shelf.package
        task = InspectTask(
            recipe=state.spec.recipe,
            revision=point.revision,
            lock=point.lock,
            names=self.names,
            variables=self.variables,
            xla_flags=self.xla_flags,
        )
        answer = state.ask_or_abort(task)
        holds = None if isinstance(answer, NotDone) else answer.inspection.holds.get(key)
        shown = "jaxlib" if key in self.xla_flags and "jaxlib" in point.lock.by_name else package
        return None if holds is None else Seen(not holds, state.job_of(task), f"{shown} {point.lock.labels.get(shown)}")

    def first_without(self, what: What, subject: str, key: str, start: str | None = None) -> FirstRelease | None:
        """`start` is a release that is known to have it."""
        shelf = self.shelf
        shelf.state.progress.start_stage(f"looking for {key} in later releases")

        def ask(choice: str) -> Seen | None:
            point = shelf.at(choice)
            return self._inspect(point, key) if point else None

        newest = shelf.version_in(shelf.at(LATEST))
        found = _onset(shelf, what, subject, newest, ask, start) if newest and newest in shelf.versions else None
        return found or (_onset(shelf, what, subject, NIGHTLY, ask, start) if self.has_nightly else None)
