"""Searches for the releases at which a script's output changed, with the same steps as for a failure.

Suppose that a script prints `loss 0.52, took 1.3 s` at the good end, and `loss 0.61, took 1.2 s` at the bad one.

1. Each end runs twice, and only keeps its output. What differs between the good end's runs is noise.
2. The lines that differ at the bad end become the *watched* lines. Each further probe gets the good end's output, and
   fails if a watched line differs from it. So a line that changed and changed back gets no culprit.
3. The ordinary search names the first release that fails, such as jax 0.5.0.
4. If that release prints `loss 0.58`, the output changes again later. The search starts over from that release.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

from jaxwatch_core.model.script import MOST_OUTPUT_BYTES, ExpectedOutput, Printed, SameOutput
from jaxwatch_core.scripts.output_lines import lines_of
from jaxwatch_core.scripts.same_output import Comparison, Difference, expected_from, has_a_steady_result, has_noise
from jaxwatch_core.search.bisection.bisector import Bracket
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit
from jaxwatch_core.search.give_up import NoCulprit, may_give_up
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.ends import how_to_reproduce

_RUNS_OF_AN_END = 2
_MOST_TIMES_TO_LEARN_MORE_NOISE = 3
_MOST_CHANGES = 4
_LONGEST_QUOTE = 120

# The ordinary search, which adds the culprits of whatever fails between two ends. May suspend.
Explain = Callable[[CulpritList, Bracket], None]


def blame_output(culprits: CulpritList, ends: Bracket, settings: SameOutput, explain: Explain) -> None:
    """Adds the releases at which the script's output changed, and the one that made it fail, if any. May suspend."""
    state = culprits.state.expecting(None)  # without history, whose probes expected other outputs
    culprits = replace(culprits, state=state)
    if _record(state, ends):
        _blame_each_change(culprits, ends, settings, explain)
        return
    explain(culprits, ends)
    if culprits.found:  # the output may have changed before the script began to fail
        still_running = Bracket(ends.good, culprits.found[0].bracket.good)
        with may_give_up():
            if still_running.bad.key != ends.good.key and _record(state, still_running):
                _blame_each_change(culprits, still_running, settings, explain)


def _outputs(probes: Sequence[Probe]) -> list[Printed]:
    return [probe.result.output for probe in probes if probe.fresh and probe.result.output]


def _record(state: SearchState, ends: Bracket) -> bool:
    """Runs both ends until each has printed its output twice. Returns False if one fails instead. May suspend.

    An end's runs come one after the other, so that they do not read the same time from the clock.
    """
    state.progress.start_stage("recording the output of the ends")
    state.abort_if_a_probe_could_not_run()
    to_run = {}
    # Only an end's first runs count, so that the answer stays the same as the search goes on.
    for end, failures_allowed in ((ends.good, 1), (ends.bad, 0)):
        probes = [probe for probe in state.probes_of(end) if probe.fresh][: _RUNS_OF_AN_END + failures_allowed]
        outputs = _outputs(probes)
        if len(probes) - len(outputs) > failures_allowed:
            return False
        if len(outputs) < _RUNS_OF_AN_END:
            to_run[end.key] = end
    if to_run:
        state.require_whole_suite(*to_run.values())
    return True


def _blame_each_change(culprits: CulpritList, ends: Bracket, settings: SameOutput, explain: Explain) -> None:
    state = culprits.state
    search = _OutputSearch(culprits, ends.bad, settings)
    first_output = _outputs(state.probes_of(ends.good))[0]
    if first_output.is_cut:
        limit = f"{MOST_OUTPUT_BYTES // 10**6} MB"
        raise NoCulprit(f"{search.test} prints more than the limit of {limit}. Print a summary of the results.")
    expected, differences = search.compare(ends.good)
    if not differences:
        search.give_up(ends.good, expected)
    search.changed_at_bad_end = {difference.printed_at for difference in differences}
    good = ends.good
    for _ in range(_MOST_CHANGES):
        known = len(culprits.found)
        explain(replace(culprits, state=state.expecting(expected)), Bracket(good, ends.bad))
        if len(culprits.found) == known:
            return
        found = culprits.found[-1]
        good = found.bracket.bad
        if (
            good.key == ends.bad.key
            or search.prints_as_the_bad_end(found)
            or not _record(state, Bracket(good, ends.bad))
        ):
            return
        expected, differences = search.compare(good)
        if not differences:
            return
    found.add_note(f"The output changes again after this. A search names only the first {_MOST_CHANGES} changes.")


class _OutputSearch:
    """Compares candidates' recorded outputs with that of the bad end."""

    def __init__(self, culprits: CulpritList, bad: Candidate, settings: SameOutput) -> None:
        self._state, self._bad, self._settings = culprits.state, bad, settings
        self._bad_outputs = _outputs(self._state.probes_of(bad))[:_RUNS_OF_AN_END]
        script = self._state.spec.recipe.script
        assert script
        self.test = script.name
        self.changed_at_bad_end: set[int] | None = None  # the positions of its lines that differ from the good end's

    def compare(self, good: Candidate) -> tuple[ExpectedOutput, list[Difference]]:
        """Returns what to expect of the probes after a recorded candidate, and how the bad end differs from that.

        Two runs can agree by chance. If a later run of the candidate fails on its own output, that is noise too.
        """
        runs = _outputs(self._state.probes_of(good))[:_RUNS_OF_AN_END]
        for _ in range(_MOST_TIMES_TO_LEARN_MORE_NOISE + 1):
            expected, differences = self._compare_runs(runs, good)
            later_runs = self._state.expecting(expected).probes_of(good)
            surprises = _outputs([probe for probe in later_runs if probe.result.status.is_red])
            if not surprises:
                return expected, differences
            runs.append(surprises[0])
        raise NoCulprit(self._never_repeats(runs), SearchVerdict.FLAKY)

    def _compare_runs(self, runs: Sequence[Printed], candidate: Candidate) -> tuple[ExpectedOutput, list[Difference]]:
        # Only a version such as 1.2 can be mistaken for a result.
        versions = {name: label for name, label in candidate.lock.labels.items() if label.count(".") < 2}
        expected = expected_from(tuple(run.text for run in runs), self._settings.tolerance).but(versions=versions)
        comparison = Comparison(expected, self._settings, self._bad.lock.labels)
        first, second = (comparison.differences(output.text) for output in self._bad_outputs)
        in_both = {difference.expected_at for difference in second}
        differences = [difference for difference in first if difference.expected_at in in_both]
        if self.changed_at_bad_end is not None:
            differences = [found for found in differences if found.printed_at in self.changed_at_bad_end]
        return expected.but(watched=tuple(sorted({found.expected_at for found in differences}))), differences

    def prints_as_the_bad_end(self, found: FoundCulprit) -> bool:
        """Whether a culprit's own probes show that nothing changes after it, which spares recording its output."""
        runs = _outputs(found.bisector.probes_of(found.bracket.bad))
        return not runs or not self._compare_runs(runs[:_RUNS_OF_AN_END], found.bracket.bad)[1]

    def give_up(self, good: Candidate, expected: ExpectedOutput) -> NoReturn:
        """Raises the reason why the ends' outputs show no change."""
        runs = _outputs(self._state.probes_of(good))
        if not lines_of(expected.text):
            raise NoCulprit(
                f"{self.test} prints no results to compare. Only standard output counts, so print the results there."
            )
        if not has_a_steady_result(expected):
            raise NoCulprit(self._never_repeats(runs), SearchVerdict.FLAKY)
        reason = f"{self.test} prints the same at both ends"
        exactly = Comparison(expected.but(watched=None), self._settings.but(tolerance=0), self._bad.lock.labels)
        if within_tolerance := exactly.differences(self._bad_outputs[0].text):
            shown = within_tolerance[0].shown
            reason += (
                f", within the tolerance: `{shown.before}` became `{shown.after}`. A smaller --tolerance finds that"
            )
        reason += "."
        if has_noise(expected):
            reason += f" What differs between the good end's own runs was left out: {_first_noise(runs)}."
        if not within_tolerance:
            reason += f" {how_to_reproduce(self._state.spec)}"
        raise NoCulprit(reason, SearchVerdict.NOT_REPRODUCED)

    def _never_repeats(self, runs: Sequence[Printed]) -> str:
        return (
            f"The output of {self.test} never repeats, even at the good end: {_first_noise(runs)}. "
            "Seed its random numbers, or print only what should stay the same."
        )


def _first_noise(runs: Sequence[Printed]) -> str:
    """Quotes the first line in which two of these runs differ."""
    for run in runs[1:]:
        for first, second in zip(lines_of(runs[0].text), lines_of(run.text), strict=False):
            if first.text != second.text:
                return f"`{first.text[:_LONGEST_QUOTE]}`, and then `{second.text[:_LONGEST_QUOTE]}`"
    return "the number of its lines"
