"""Builds a `Culprit` from a proved bracket: what changed, where the error was raised, and which commit did it."""

from collections.abc import Sequence

from jaxwatch_core.model.culprit import Culprit, CulpritCommit
from jaxwatch_core.model.lock import build_owner, difference, index_name, is_build_entry
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.results import INSTALL, SUITE, Failure
from jaxwatch_core.model.text import count
from jaxwatch_core.model.upstreams import commit_url, release_group
from jaxwatch_core.protocol.tasks import SelectionScope, SuiteTask
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket
from jaxwatch_core.search.explain.pins import joined
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.reproduction.steps import reproduce_job
from jaxwatch_core.search.steps.commits import CommitFinding

_MOST_TESTS_REPRODUCED = 10


def culprit_from(bisector: Bisector, package: str, bracket: Bracket, failure: Failure, tests: Sequence[str]) -> Culprit:
    """Returns the culprit that a proved bracket shows, as yet with no pin, commit or workaround."""
    recipe = bisector.state.spec.recipe
    outside = [frame for frame in failure.frames if release_group(frame.package or "") != release_group(package)]
    caller = outside[-1] if outside else None
    return Culprit(
        project=recipe.project,
        suite=recipe.suite,
        package=index_name(package),
        build_entry=package if is_build_entry(package) else None,
        last_good=bracket.good.lock.labels.get(package),
        first_bad=bracket.bad.lock.labels.get(package),
        tests=tuple(sorted(tests)),
        error=failure.headline,
        symptom=failure.symptom,
        changed_lines=failure.changed_lines,
        raised_at=str(failure.frames[-1]) if failure.frames else None,
        called_from=str(caller) if caller else None,
        called_by=(caller.package or recipe.project) if caller else None,
        script=recipe.script.name if recipe.script else None,
        script_line=str(failure.project_frame) if recipe.script and failure.project_frame else None,
        kept_out_by=next((bound for bound in bracket.bad.lock.broken_bounds if bound.package == package), None),
        range=bracket.untestable,
        changes=difference(bracket.good.lock.labels, bracket.bad.lock.labels),
        is_flaky=bisector.is_noisy,
        proof=bisector.proof(bracket),
        proof_test=bisector.test if bisector.passes_among_failures(bracket.good) else None,
        reproduce_bad=_reproduction(bisector, bracket, bracket.bad),
        reproduce_good=_reproduction(bisector, bracket, bracket.good),
        notes=(*bracket.notes, *_notes_on_a_build(package)),
    )


def _reproduction(bisector: Bisector, bracket: Bracket, side: Candidate) -> Reproduction | None:
    """Returns the commands that run a proof's test on one of its sides, with any other tests that it needs to fail."""
    state, only = bisector.state, bisector.only
    recipe = state.spec.recipe_on(side.python)
    if only.breadth is SelectionScope.TESTS:
        may_others_fail = bisector.passes_among_failures(bracket.good) or recipe.known_failures
        if may_others_fail or len(only.tests) > _MOST_TESTS_REPRODUCED:
            only = only.but(tests=(bisector.test,))
    task = SuiteTask(recipe=recipe, revision=side.revision, environment=side.lock, only=only)
    reproduction = reproduce_job(task.but(expected_output=state.expected_output), side.lock)
    runs_other_tests = only.breadth is not SelectionScope.TESTS and bisector.test not in (SUITE, INSTALL)
    if reproduction is None or recipe.script or not runs_other_tests:
        return reproduction
    caveat = f"Other tests run too, and may fail on both sides. Look for {bisector.test}."
    return reproduction.but(caveats=(*reproduction.caveats, caveat))


def _notes_on_a_build(entry: str) -> list[str]:
    if not is_build_entry(entry):
        return []
    if owner := build_owner(entry):
        return [f"It is a build requirement of {owner}, which has no wheel. Pin it with pip's `--build-constraint`."]
    return ["It is a build requirement of the project. Pin it in `requires` under `[build-system]` in pyproject.toml."]


def with_hidden_breakage(culprit: Culprit, earlier: Culprit) -> Culprit:
    """Adds to a culprit the `earlier` one, whose tests it kept from running.

    No regression holds the hidden tests, so this culprit reports both breakages, and its pin keeps both out. If jax
    0.6.0 crashes the suite, and a test that never ran has failed since 0.5.0, the pin is `jax<0.5.0`.
    """
    note = f"It hides an earlier breakage of {earlier.tests[0]}, by {earlier.change}: {earlier.error}"
    if earlier.in_lock == culprit.in_lock:
        culprit = culprit.but(pin=joined(culprit.pin, earlier.pin))
    elif earlier.pin:
        note += f" (pin {earlier.pin})"
    return culprit.but(notes=(*culprit.notes, note))


def with_commit(culprit: Culprit, bisector: Bisector, finding: CommitFinding, repo: str) -> Culprit:
    """Adds the commit that was found to a culprit, or else a note on why none was."""
    if commit := finding.commit:
        named = CulpritCommit(
            sha=commit.sha, subject=commit.subject, date=commit.date, url=commit_url(repo, commit.sha)
        )
        return culprit.but(commit=named, commit_proof=bisector.proof(finding.bracket))
    return culprit.but(notes=(*culprit.notes, f"No commit is named. {_why_no_commit(culprit, finding)}"))


def _why_no_commit(culprit: Culprit, finding: CommitFinding) -> str:
    """Returns the note for a bisection of commits that ended without one commit to blame."""
    failing = finding.first_bad.sha[:10] if finding.first_bad else None
    if skipped := finding.bracket.untestable:
        span = skipped[0] if len(skipped) == 1 else f"{skipped[0]} to {skipped[-1]}"
        or_next = f", or in {failing}, the first that fails" if failing else ""
        return f"The cause is in {count(len(skipped), 'commit')} that cannot be tested ({span}){or_next}."
    if culprit.kind == "project":
        if failing:
            return f"{failing}, where the two histories meet, already fails."
        return "The cause is in uncommitted edits."
    jaxlibs = {candidate.lock.labels.get("jaxlib") for candidate in finding.bracket.candidates}
    if len(jaxlibs) > 1:
        return "The change is in jaxlib/XLA: no jax commit fails on the older jaxlib."
    if failing:
        return f"{failing}, where the releases' histories meet, already fails."
    return "Every commit's Python files pass, so the change is in compiled code or in the packaging."
