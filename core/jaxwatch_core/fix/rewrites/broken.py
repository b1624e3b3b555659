"""Finds the names and keywords that a release breaks, with their uses and what the failures say of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jaxwatch_core.model.names import Place, Use, dotted_name, first_steps, split_lookup, steps_of
from jaxwatch_core.model.results import Failure
from jaxwatch_core.scan.findings import FindingKind
from jaxwatch_core.scan.history import ReadRelease

_LONGEST_CALL_LINES = 30
_OF_AN_ARGUMENT = re.compile(r"(?i)keyword|argument|parameter|\bkwarg")
_OF_A_DEPRECATION = re.compile(r"(?i)deprecat|removed|renamed|no longer")


@dataclass(frozen=True)
class Broken:
    """A name, or one keyword of a function, that must go from a source."""

    name: str  # a lookup without a keyword
    keyword: str | None
    uses: tuple[Use, ...]  # whose own lines must change
    further: tuple[Use, ...]  # those that go on from it through a variable, as `lu.wrap_init` does
    spared: tuple[Place, ...]
    had: str  # a release on which it works
    lost: str  # the release on which it does not
    messages: tuple[str, ...] = ()  # of `lost`, and of the failures that name it
    is_blamed: bool = False  # a failure names it, so a test run can tell a right guess from a wrong one
    is_refused: bool = False  # it is still there, and fails or warns only when it is called

    @property
    def steps(self) -> int:
        return len(steps_of(self.name))

    @property
    def shown(self) -> str:
        return dotted_name(self.name) + (f"({self.keyword}=)" if self.keyword else "")

    def has_it(self, release: ReadRelease) -> bool | None:
        return release.has(self.uses[0].lookup, self.steps + bool(self.keyword))

    @property
    def where(self) -> dict[str, Any]:
        """The fields that every `NameEdit` of it has."""
        return {"name": self.name, "uses": self.uses, "spared": self.spared}

    def warning_in(self, release: ReadRelease) -> str:
        return release.answer(self.uses[0].lookup).warnings.get(self.steps + bool(self.keyword), "")


def mentions(message: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}\b", message) is not None


def is_raised_at(failure: Failure, use: Use, lines_before: int = 0) -> bool:
    """Whether the project's innermost frame of a failure is at a use, or a few lines before one."""
    frame = failure.project_frame
    return frame is not None and any(
        (place.file, place.cell) == (frame.path, frame.cell) and 0 <= place.line - frame.line <= lines_before
        for place in use.places
    )


def is_a_wrong_value(failure: Failure) -> bool:
    """Whether a failure is a failed assertion that quotes no other error, and so one that no rewrite mends."""
    return failure.kind == "AssertionError" and not re.search(r"Error\b|Warning\b", failure.message)


def may_be_about_a_name(failure: Failure, uses: Sequence[Use]) -> bool:
    """Whether a failure mentions an upstream name that the source uses. If not, no release need be asked."""
    words = set(re.findall(r"\w+", failure.message))
    return any(words & {*steps_of(use.lookup)[1:], split_lookup(use.lookup)[2]} for use in uses)


def failing_step(use: Use, release: ReadRelease, with_warnings: bool) -> int | None:
    """Returns the step of a use's own line that a release lacks or, if that is asked for, warns of."""
    answer = release.answer(use.lookup)
    if release.is_missing(use):
        return answer.step
    warned = [step for step in answer.warnings if step > use.inherited and not use.is_caught]
    return min(warned) if warned and with_warnings else None


def refused_step(use: Use, failures: Sequence[Failure]) -> int | None:
    """Returns the step of a use that is there, and that a failure says not to use."""
    steps, keyword = steps_of(use.lookup), split_lookup(use.lookup)[2]
    for failure in failures:
        message = failure.message
        if keyword and mentions(message, keyword) and is_raised_at(failure, use, _LONGEST_CALL_LINES):
            is_rejected = re.search(r"unexpected keyword|positional-only|invalid keyword|takes no keyword", message)
            is_named_as_one = _OF_AN_ARGUMENT.search(message) or re.search(rf"[`'\"]{keyword}[`'\"]", message)
            if is_rejected or (_OF_A_DEPRECATION.search(message) and is_named_as_one):
                return len(steps) + 1
        if keyword or len(steps) < 2:
            continue
        if re.search(rf"\binstead of [`'\"]*(?:\w+\.)*{steps[-1]}\b", message):
            return len(steps)
        says_deprecated = re.search(
            rf"\b{steps[-1]}\b[`'\"() ]+(?:is|was|has been) (?:deprecated|removed|renamed)", message
        )
        if says_deprecated and is_raised_at(failure, use):
            return len(steps)
    return None


def find_broken(
    uses: Sequence[Use],
    release: ReadRelease,
    step_of: Callable[[Use], int | None],
    choices: tuple[str, str],
    failures: Sequence[Failure] = (),
) -> Iterator[Broken]:
    """Groups the uses at which `step_of` finds a fault. `choices` are a release without the faults, and `release`."""

    def runs(use: Use) -> bool:
        runs = release.runs(use)
        return any(is_raised_at(failure, use) for failure in failures) if runs is None else runs

    by_name: dict[str, list[tuple[Use, int]]] = defaultdict(list)
    for use in uses:
        heeded = tuple(
            place for place in use.places if not {FindingKind.REMOVED, FindingKind.DEPRECATED} & {*place.silenced}
        )
        if heeded and (step := step_of(use)) and runs(use):
            by_name[dotted_name(use.lookup, step)].append((use.but(places=heeded), step))
    for shown, faults in sorted(by_name.items()):
        first, step = faults[0]
        own = tuple(use for use, _ in faults if step > use.inherited)
        if not own:
            continue
        keyword = split_lookup(first.lookup)[2] if step > len(steps_of(first.lookup)) else None
        changing = {place for use in own for place in use.places}
        files = {place.file for place in changing}
        others = [use for use in uses if dotted_name(use.lookup, step) == shown]
        further = [use for use in others if use.inherited >= step and runs(use) and not use.is_caught]
        further = [use.but(places=tuple(place for place in use.places if place.file in files)) for use in further]
        changing |= {place for use in further for place in use.places}
        name = first_steps(first.lookup, step)
        blaming = [failure.message for failure in failures if mentions(failure.message, keyword or steps_of(name)[-1])]
        answer = release.answer(own[0].lookup)
        is_missing = release.is_missing(own[0]) and answer.step == step
        said = [answer.error if is_missing else "", answer.warnings.get(step, ""), *blaming]
        yield Broken(
            name=name,
            keyword=keyword,
            uses=own,
            further=tuple(use for use in further if use.places),
            spared=tuple(dict.fromkeys(place for use in others for place in use.places if place not in changing)),
            had=choices[0],
            lost=choices[1],
            messages=tuple(dict.fromkeys(filter(None, said))),
            is_blamed=bool(blaming),
            is_refused=not is_missing and step not in answer.warnings,
        )
