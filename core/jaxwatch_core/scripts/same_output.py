"""Learns from a script's runs which parts of its output are noise, and finds the lines that another run changed."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.results import OUTPUT_CHANGED, Failure
from jaxwatch_core.model.script import ADDED_LINES, ChangedLine, ExpectedOutput, Printed, SameOutput
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scripts.judge_script import with_failure
from jaxwatch_core.scripts.numbers import are_close, is_of_ordinary_size, may_be_rounding
from jaxwatch_core.scripts.output_lines import Kind, Line, Token, lines_of

_MOST_PAIRS_TO_ALIGN = 4_000_000  # past which lines are paired in order, since aligning them takes quadratic time
_MOST_LINES_SHOWN = 20
_WIDTH_SHOWN = 160


@dataclass(frozen=True)
class Difference:
    """A line that differs, with its position in each output. A line that an output lacks is at ADDED_LINES there."""

    expected_at: int
    printed_at: int
    shown: ChangedLine


def _aligned(before: Sequence[Line], after: Sequence[Line]) -> Iterator[tuple[int, int]]:
    """Pairs the positions of the lines that belong together. A line with no partner is paired with ADDED_LINES."""
    first, second = [line.wording for line in before], [line.wording for line in after]
    shortest = min(len(first), len(second))
    head = next((at for at in range(shortest) if first[at] != second[at]), shortest)
    tail = next((at for at in range(shortest - head) if first[-1 - at] != second[-1 - at]), shortest - head)
    first_end, second_end = len(first) - tail, len(second) - tail
    blocks = [(range(head, first_end), range(head, second_end))]
    if (first_end - head) * (second_end - head) <= _MOST_PAIRS_TO_ALIGN:
        opcodes = SequenceMatcher(None, first[head:first_end], second[head:second_end]).get_opcodes()
        blocks = [(range(head + a, head + b), range(head + c, head + d)) for _, a, b, c, d in opcodes]
    blocks = [(range(head), range(head)), *blocks, (range(first_end, len(first)), range(second_end, len(second)))]
    for of_before, of_after in blocks:
        yield from zip_longest(of_before, of_after, fillvalue=ADDED_LINES)


def _are_equal(before: Token, after: Token, tolerance: float | None) -> bool:
    if before.kind is not after.kind:
        return False
    if before.kind is Kind.VOLATILE or before.text == after.text:
        return True
    return before.kind is Kind.NUMBER and are_close(before.text, after.text, tolerance)


def _noise_between(first: Line, second: Line, tolerance: float | None) -> set[int] | None:
    """Returns the positions of a line's tokens that differ between two runs, or None if it is noise as a whole."""
    if len(first.tokens) != len(second.tokens):
        return None
    pairs = enumerate(zip(first.tokens, second.tokens, strict=True))
    noisy = {at for at, (before, after) in pairs if not _are_equal(before, after, tolerance)}
    if not noisy:
        return noisy
    if sorted(token.text for token in first.tokens) == sorted(token.text for token in second.tokens):
        return None  # the members of a set, in any order
    # Of an array of random numbers, some are equal by chance.
    starts = [token.start for token in first.tokens]
    for array in re.finditer(r"\[[^\[\]]*\]", first.text):
        members = set(range(bisect_right(starts, array.start()), bisect_left(starts, array.end() - 1)))
        if members & noisy:
            noisy |= members
    return noisy


@lru_cache(8)  # a search is replayed after each of its probes
def expected_from(runs: tuple[str, ...], tolerance: float | None) -> ExpectedOutput:
    """Returns the first run's output, with all that differs in any of the other runs marked as noise."""
    lines = lines_of(runs[0])
    noisy_tokens: dict[int, set[int]] = {}
    noisy_lines: set[int] = set()
    for run in runs[1:]:
        others = lines_of(run)
        for at, other_at in _aligned(lines, others):
            has_partner = ADDED_LINES not in (at, other_at)
            noise = _noise_between(lines[at], others[other_at], tolerance) if has_partner else None
            if noise is None:
                noisy_lines.add(at)
            elif noise:
                noisy_tokens.setdefault(at, set()).update(noise)
            if other_at == ADDED_LINES:
                noisy_lines.add(ADDED_LINES)  # an output that can be shorter can be longer too
    return ExpectedOutput(
        text=runs[0],
        noisy_tokens={at: tuple(sorted(tokens)) for at, tokens in noisy_tokens.items()},
        noisy_lines=tuple(sorted(noisy_lines)),
    )


def has_noise(expected: ExpectedOutput) -> bool:
    return bool(expected.noisy_lines or expected.noisy_tokens)


def has_a_steady_result(expected: ExpectedOutput) -> bool:
    """Whether any result repeats: a number in a line without noise or, if no number is noise, such a line."""
    lines = lines_of(expected.text)
    noisy = {*expected.noisy_lines, *expected.noisy_tokens} - {ADDED_LINES}
    steady = [line for at, line in enumerate(lines) if at not in noisy]
    if any(lines[at].has_a_number for at in noisy):
        return any(line.has_a_number for line in steady) or _has_a_steady_fraction(expected)
    return bool(steady)


def _has_a_steady_fraction(expected: ExpectedOutput) -> bool:
    """Whether a line with noise also has a number such as 0.5 that repeats. A whole number may just count steps."""
    lines = lines_of(expected.text)
    return any(
        token.kind is Kind.NUMBER and "." in token.text and position not in noise
        for at, noise in expected.noisy_tokens.items()
        for position, token in enumerate(lines[at].tokens)
    )


@dataclass(frozen=True)
class Comparison:
    """Compares outputs with the expected one. `versions` are those of the packages that printed them."""

    expected: ExpectedOutput
    settings: SameOutput
    versions: Mapping[str, str]

    def differences(self, output: str) -> list[Difference]:
        """Returns the watched lines that changed by more than noise, rounding and formatting."""
        before, after = lines_of(self.expected.text), lines_of(output)
        noisy_lines = set(self.expected.noisy_lines)
        watched = None if self.expected.watched is None else set(self.expected.watched)
        found = []
        for at, other_at in _aligned(before, after):
            if at in noisy_lines or (watched is not None and at not in watched):
                continue
            old, new = (
                (None if at == ADDED_LINES else before[at]),
                (None if other_at == ADDED_LINES else after[other_at]),
            )
            position = self._first_change(old, new, set(self.expected.noisy_tokens.get(at, ()))) if old and new else 0
            if position is not None:
                found.append(
                    Difference(at, other_at, ChangedLine(before=_shown(old, position), after=_shown(new, position)))
                )
        return found

    def _first_change(self, before: Line, after: Line, noise: set[int]) -> int | None:
        """Returns the position of the first token that changed, or None if the line is the same."""
        if before.text == after.text:
            return None
        tolerance = self.settings.tolerance
        numbers = (token.text for token in before.tokens if token.kind is Kind.NUMBER and "." in token.text)
        is_an_array = "[" in before.text and any(map(is_of_ordinary_size, numbers))
        for at, (old, new) in enumerate(zip_longest(before.tokens, after.tokens)):
            if old is None or new is None:
                return at
            if at in noise or _are_equal(old, new, tolerance) or self._is_a_version(before, old, new):
                continue
            are_numbers = old.kind is new.kind is Kind.NUMBER
            if not (are_numbers and tolerance is None and may_be_rounding(old.text, new.text, is_an_array)):
                return at
        return None

    def _is_a_version(self, line: Line, before: Token, after: Token) -> bool:
        """Whether a number such as 1.2 is a package's version on both sides. A longer version is never a number."""
        on_both_sides = (
            version == before.text and self.versions.get(name) == after.text
            for name, version in self.expected.versions.items()
        )
        return any(on_both_sides) and (self.settings.may_print_versions or "version" in line.text.lower())


def _shown(line: Line | None, position: int) -> str | None:
    """Returns a line, or of a long one the part around a token."""
    if line is None:
        return None
    if len(line.text) <= _WIDTH_SHOWN:
        return line.text
    token_start = line.tokens[min(position, len(line.tokens) - 1)].start if line.tokens else 0
    start = max(0, token_start - _WIDTH_SHOWN // 4)
    end = start + _WIDTH_SHOWN
    return ("…" if start else "") + line.text[start:end] + ("…" if end < len(line.text) else "")


def with_output(result: SuiteResult, printed: Printed, task: SuiteTask, lock: Lock) -> SuiteResult:
    """Adds a script's output to its pass, which becomes a failure if the task expects another output."""
    script = task.recipe.script
    assert script and script.same_output
    result = result.but(output=printed)
    if task.expected_output is None:
        return result
    differences = Comparison(task.expected_output, script.same_output, lock.labels).differences(printed.text)
    return with_failure(result, _output_failure(script.name, differences)) if differences else result


def _output_failure(test: str, differences: Sequence[Difference]) -> Failure:
    """Returns the failure of a script whose output changed."""
    shown = tuple(difference.shown for difference in differences[:_MOST_LINES_SHOWN])
    before, after = (text or "(no line)" for text in (shown[0].before, shown[0].after))
    others = f" (and {count(len(differences) - 1, 'more line')})" if len(differences) > 1 else ""
    return Failure(
        test=test,
        kind=OUTPUT_CHANGED,
        message=f"{before} → {after}{others}",
        detail="\n".join(text for line in shown for text in line.as_diff),
        changed_lines=shown,
    )
