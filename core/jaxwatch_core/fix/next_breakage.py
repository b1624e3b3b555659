"""Searches the patched source for the breakage that a remedy has uncovered."""

from collections.abc import Sequence
from dataclasses import replace

from jaxwatch_core.fix.breakage import Breakage, Ends
from jaxwatch_core.fix.draft import Draft
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.replay.suspend import require
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.find_culprit import find_culprit
from jaxwatch_core.search.progress import SearchProgress
from jaxwatch_core.search.spec import End


def next_breakages(
    runner: Runner, ends: Ends, good: Environment, draft: Draft, tests: Sequence[str], notes: list[str]
) -> list[Breakage]:
    """Returns the breakages of tests that pass on the draft in `good`, and fail on it at the bad end.

    It adds to `notes` why any test got no culprit.
    """
    like_the_bad_end = runner.state_in(ends.bad, draft)

    def end_at(environment: Environment) -> End | None:
        candidate = runner.candidate(environment, draft)
        if candidate is None:
            return None
        wanted = candidate_locks.request_like(like_the_bad_end, candidate.lock).but(prefer={})
        return End(revision=draft.revision, wanted=wanted, lock=candidate.lock, python=environment.recipe.python)

    good_end, bad_end = end_at(good), end_at(ends.bad)
    if not (good_end and bad_end):
        return []
    search = ends.bad.search.but(
        recipe=like_the_bad_end.spec.recipe,
        good=good_end,
        bad=bad_end,
        tests=tuple(tests),
        depth=runner.spec.depth,
        precedents=runner.spec.precedents,
    )
    state = replace(runner.state_for(search), progress=SearchProgress(), expected_output=ends.bad.expected_output)
    report, tasks = find_culprit(state)
    progress = runner.state.progress
    progress.job_labels = {probe.job: f"next breakage: {probe.label}" for probe in report.probes} | progress.job_labels
    if tasks:
        progress.start_stage(f"finding the next breakage: {report.stage}")
        require(tasks)
    notes += report.notes
    probes = {probe.job: probe for probe in state.all_probes}
    return [found for culprit in report.culprits if (found := Breakage.of(culprit, ends, probes))]
