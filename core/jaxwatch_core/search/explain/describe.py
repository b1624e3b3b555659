"""Words a confirmed pair as a culprit: what changed, where it hurts, and what to pin."""

from collections.abc import Sequence

from jaxwatch_core.model.culprit import Culprit, CulpritCommit
from jaxwatch_core.model.lock import build_owner, difference, index_name, is_build_entry
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.text import count
from jaxwatch_core.model.upstreams import commit_url, release_group
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket
from jaxwatch_core.search.explain.pins import joined
from jaxwatch_core.search.steps.commits import CommitFinding


def describe(bisector: Bisector, package: str, pair: Bracket, failure: Failure, tests: Sequence[str]) -> Culprit:
    recipe = bisector.state.question.recipe
    caller = next(
        (one for one in reversed(failure.frames) if release_group(one.package or "") != release_group(package)), None
    )
    return Culprit(
        project=recipe.project,
        suite=recipe.suite,
        package=index_name(package),
        build_entry=package if is_build_entry(package) else None,
        last_good=pair.good.lock.labels.get(package),
        first_bad=pair.bad.lock.labels.get(package),
        tests=tuple(sorted(tests)),
        error=failure.headline,
        symptom=failure.symptom,
        raised_at=str(failure.frames[-1]) if failure.frames else None,
        called_from=caller and str(caller),
        called_by=caller and (caller.package or recipe.project),
        range=pair.untestable,
        changes=difference(pair.good.lock.labels, pair.bad.lock.labels),
        proof=bisector.proof(pair),
        proof_test=bisector.test if bisector.passes_among_failures(pair.good) else None,
        notes=(*pair.notes, *_notes_on_a_build(package)),
    )


def _notes_on_a_build(entry: str) -> list[str]:
    if not is_build_entry(entry):
        return []
    if owner := build_owner(entry):
        return [f"It is a build requirement of {owner}, which has no wheel. Pin it with pip's `--build-constraint`."]
    return ["It is a build requirement of the project. Pin it in `requires` under `[build-system]` in pyproject.toml."]


def hiding(culprit: Culprit, earlier: Culprit) -> Culprit:
    """No regression holds the hidden tests, so this culprit speaks for both, with a pin that leaves neither in."""
    note = f"It hides an earlier breakage of {earlier.tests[0]}, by {earlier.change}: {earlier.error}"
    if earlier.in_lock == culprit.in_lock:
        culprit = culprit.but(pin=joined(culprit.pin, earlier.pin))
    elif earlier.pin:
        note += f" (pin {earlier.pin})"
    return culprit.but(notes=(*culprit.notes, note))


def with_commit(culprit: Culprit, bisector: Bisector, finding: CommitFinding, repo: str) -> Culprit:
    if commit := finding.commit:
        named = CulpritCommit(
            sha=commit.sha, subject=commit.subject, date=commit.date, url=commit_url(repo, commit.sha)
        )
        return culprit.but(commit=named, commit_proof=bisector.proof(finding.pair))
    return culprit.but(notes=(*culprit.notes, f"No commit is named. {_why_no_commit(culprit, finding)}"))


def _why_no_commit(culprit: Culprit, finding: CommitFinding) -> str:
    failing = finding.before.sha[:10] if finding.before else None
    if skipped := finding.pair.untestable:
        span = skipped[0] if len(skipped) == 1 else f"{skipped[0]} to {skipped[-1]}"
        or_next = f", or in {failing}, the first that fails" if failing else ""
        return f"The cause is in {count(len(skipped), 'commit')} that cannot be tested ({span}){or_next}."
    if culprit.kind == "project":
        return (
            f"{failing}, where the two histories meet, already fails."
            if failing
            else "The cause is in uncommitted edits."
        )
    jaxlibs = {point.lock.labels.get("jaxlib") for point in (finding.pair.good, finding.pair.bad)}
    if len(jaxlibs) > 1:
        return "The change is in jaxlib/XLA: no jax commit fails on the older jaxlib."
    if failing:
        return f"{failing}, where the releases' histories meet, already fails."
    return "Every commit's Python files pass, so the change is in compiled code or in the packaging."
