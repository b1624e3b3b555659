"""Turns one package's answers into findings. Whatever reads an older release may suspend."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from jaxwatch_core.model.names import NameState, Skipped, SourceUses, Use, dotted_name
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.requirements import has_floor
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.scan.findings import FindingKind, ScanFinding
from jaxwatch_core.scan.history import Boundary, PackageHistory, ReadRelease, Test
from jaxwatch_core.scan.replacements import replacement_in
from jaxwatch_core.scan.targets import Target


def dependency_label(source: SourceUses) -> str | None:
    return f"{source.name} {source.version}" if source.name else None


def findings_at(use: Use, source: SourceUses, kind: FindingKind, **fields: Any) -> list[ScanFinding]:
    """Returns a finding for each place of a use, except where a comment silences that kind."""
    dependency = dependency_label(source)
    return [
        ScanFinding(kind=kind, file=place.file, line=place.line, cell=place.cell, dependency=dependency, **fields)
        for place in use.places
        if kind not in place.silenced
    ]


@dataclass
class PackageScan:
    """Checks the uses of one package against its target release, and dates what it finds."""

    target: Target
    release: ReadRelease  # the target's
    uses: Sequence[tuple[Use, SourceUses]]
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def history(self) -> PackageHistory:
        return self.target.history

    @cached_property
    def floor(self) -> int | None:
        """The position of the oldest readable release that the project allows, if it declares a floor."""
        bounds = self.target.bounds
        if not has_floor(bounds):
            return None
        numbers = map(version_of, self.history.choices)
        allowed = [position for position, number in enumerate(numbers) if number and bounds.contains(number, True)]
        return self.history.first_readable(allowed)

    def findings(self) -> list[ScanFinding]:
        # Nearly every use needs the floor, so it is asked for once, ahead of them.
        _ = self.floor
        found = map_in_parallel(lambda pair: list(self._check(*pair)), self.uses)
        return [finding for findings in found for finding in findings]

    def _check(self, use: Use, source: SourceUses) -> Iterator[ScanFinding]:
        answer, runs = self.release.answer(use.lookup), self.release.runs(use)
        report = partial(findings_at, use, source, package=self.history.package)
        if not source.name and (too_new := self._missing_at_the_floor(use)):
            yield from report(FindingKind.TOO_NEW, **too_new)
        if runs is False:
            return
        if self.release.is_missing(use):
            if runs is None:
                reason = f"{self._title} lacks it, behind a test that jaxwatch cannot work out."
                self._skip(use, dotted_name(use.lookup, answer.step), reason)
            elif missing := self._missing_at_the_target(use):
                yield from report(missing.pop("kind"), **missing)
            return
        if answer.state is NameState.UNKNOWN and answer.step > use.inherited and not use.is_caught:
            self._skip(use, dotted_name(use.lookup, answer.step), f"With {self._title} alone it fails. {answer.error}")
        if answer.state is not NameState.PRESENT:
            return
        own_warnings = [step for step in answer.warnings if step > use.inherited]
        if own_warnings and runs:
            yield from report(FindingKind.DEPRECATED, **self._deprecated(use.lookup, max(own_warnings)))
        if not source.name and _is_private(use):
            name = dotted_name(use.lookup)
            yield from report(FindingKind.PRIVATE, name=name, message=f"{name} is private, and may go without warning.")

    @property
    def _title(self) -> str:
        return f"{self.history.package} {self.release.names.label}"

    def _skip(self, use: Use, name: str, reason: str) -> None:
        places = [place for place in use.places if FindingKind.REMOVED not in place.silenced]
        if places and all(skipped.name != name for skipped in self.skipped):
            reason = f"{reason.rstrip('.')}. It is used at {places[0].file}:{places[0].line}."
            self.skipped.append(Skipped(kind="name", name=name, reason=reason))

    def _dates(self, boundary: Boundary) -> dict[str, str | None]:
        previous = None if boundary.previous is None else self.history.label(boundary.previous)
        return {"since": self.history.label(boundary.first), "previous": previous}

    def _when(self, boundary: Boundary) -> str:
        """Returns "in jax 0.6.0", or "by jax 0.6.0" if the release before that one could not be read."""
        is_exact = boundary.previous == boundary.first - 1
        return f"{'in' if is_exact else 'by'} {self.history.package} {self.history.label(boundary.first)}"

    def _last_with(self, has_it: Test) -> int | None:
        likely = [] if self.floor is None else [self.floor]
        return self.history.find_before(self.target.position, has_it, likely)

    def _missing_at_the_target(self, use: Use) -> dict[str, Any] | None:
        """Tells a name that has been removed from one that is yet to come, and from one that is set at run time."""
        answer, history, position = self.release.answer(use.lookup), self.history, self.target.position
        name, has_it = dotted_name(use.lookup, answer.step), _has(use.lookup, answer.step)
        newest = len(history.choices) - 1
        earlier = self._last_with(has_it)
        if earlier is not None:
            boundary = history.bisect(_opposite(has_it), position, earlier)
            return {"kind": FindingKind.REMOVED, **self._removed(use.lookup, answer.step, boundary)}
        later = history.find_before(newest + 1, has_it) if newest > position else None
        if later is not None and later > position:
            too_new = self._too_new(name, history.bisect(has_it, later, position), f"{self._title} lacks it")
            return {"kind": FindingKind.TOO_NEW, **too_new}
        if answer.step == 1:
            self._skip(use, name, f"{self._title} has no such module.")
        if answer.is_uncertain or use.is_ambiguous:
            return None
        return {
            "kind": FindingKind.REMOVED,
            "name": name,
            "message": f"{name} is not in {self._title}, nor in the earlier releases that could be read.",
            **_quoted(name, [answer.error]),
        }

    def _removed(self, lookup: str, step: int, boundary: Boundary) -> dict[str, Any]:
        assert boundary.previous is not None
        first_without, last_with = self.history.at(boundary.first), self.history.at(boundary.previous)
        assert first_without and last_with
        name = dotted_name(lookup, step)
        errors = [release.answer(lookup).error for release in (self.release, first_without)]
        return {
            "name": name,
            "message": f"{name} was removed {self._when(boundary)}.",
            **self._dates(boundary),
            **_quoted(name, [*errors, last_with.answer(lookup).warnings.get(step, "")]),
        }

    def _deprecated(self, lookup: str, step: int) -> dict[str, Any]:
        name = dotted_name(lookup, step)
        boundary = self.history.bisect(lambda release: step in release.answer(lookup).warnings, self.target.position)
        return {
            "name": name,
            "message": f"{name} was deprecated {self._when(boundary)}.",
            **self._dates(boundary),
            **_quoted(name, [self.release.answer(lookup).warnings[step]]),
        }

    def _missing_at_the_floor(self, use: Use) -> dict[str, Any] | None:
        floor = None if self.floor is None else self.history.at(self.floor)
        if self.floor is None or floor is None or not floor.breaks(use):
            return None
        step = floor.answer(use.lookup).step
        has_it = _has(use.lookup, step)
        later = self.target.position if has_it(self.release) else self._last_with(has_it)
        if later is None or later <= self.floor:
            return None
        reason = f"the project allows {floor.names.label}"
        return self._too_new(dotted_name(use.lookup, step), self.history.bisect(has_it, later, self.floor), reason)

    def _too_new(self, name: str, boundary: Boundary, reason: str) -> dict[str, Any]:
        return {
            "name": name,
            "message": f"{name} was added {self._when(boundary)}, and {reason}.",
            **self._dates(boundary),
        }


def _has(lookup: str, steps: int) -> Test:
    return lambda release: release.has(lookup, steps)


def _opposite(test: Test) -> Test:
    return lambda release: None if (passes := test(release)) is None else not passes


def _quoted(name: str, messages: Iterable[str]) -> dict[str, str | None]:
    """Returns the first message that names a replacement, with that replacement, or else the most telling one."""
    messages = list(messages)
    for message in messages:
        if replacement := replacement_in(message, name):
            return {"replacement": replacement, "quote": message}
    return {"quote": max(messages, key=len)}


def _is_private(use: Use) -> bool:
    """Whether the use's own line takes a step such as `_src`. What an import reached is reported at the import."""
    parts = dotted_name(use.lookup).partition("(")[0].split(".")
    return any(part.startswith("_") and not part.endswith("__") for part in parts[use.inherited :])
