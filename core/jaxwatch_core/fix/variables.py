"""The remedies that are environment variables: an option's old default, or XLA's flags without one that is gone."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.fix.breakage import Breakage
from jaxwatch_core.fix.draft import Draft, Step
from jaxwatch_core.fix.runner import Runner
from jaxwatch_core.matrix.xla_flags import FLAG_VARIABLES, is_rejected_by, split_flags
from jaxwatch_core.model.culprit import as_assignments
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.model.results import Failure
from jaxwatch_core.scan.history import PackageHistory, ReadRelease


def _step(draft: Draft, variables: dict[str, str]) -> Step:
    return Step(Remedy(kind=RemedyKind.VARIABLE, summary=as_assignments(variables), env=variables), draft.patch)


def variable(breakage: Breakage, draft: Draft, failures: Sequence[Failure]) -> Iterator[Step]:
    """Yields the step that drops the flags which XLA rejects, and then the workaround that the search found."""
    given = draft.recipe_from(breakage.first_bad.recipe).env
    for name in FLAG_VARIABLES.values():
        flags = split_flags(given.get(name) or "")
        kept = [flag for flag in flags if not any(is_rejected_by(failure, flag) for failure in failures)]
        if kept != flags:
            yield _step(draft, {name: " ".join(kept)})
    workaround = breakage.culprit.workaround
    if workaround and not workaround.variables.items() <= given.items():
        yield _step(draft, workaround.variables)


def notes_on_options(runner: Runner, breakage: Breakage, variables: dict[str, str]) -> Iterator[str]:
    """Says which release drops the option behind each variable. It asks the releases, and runs no test."""
    culprit = breakage.culprit
    lookups = {name: f"{name.partition('_')[0].lower()}:config.{name.lower()}" for name in variables}
    lookups = {name: lookup for name, lookup in lookups.items() if name not in FLAG_VARIABLES.values()}
    if not lookups or culprit.first_bad not in breakage.first_bad.lock.releases.values():
        return
    assert culprit.first_bad
    history = PackageHistory(runner.state_in(breakage.first_bad, runner.blank), culprit.package, ())
    history.ask_about(lookups.values())
    start = history.include(culprit.first_bad)
    newest = history.first_readable(range(len(history.choices) - 1, start - 1, -1))
    for name, lookup in lookups.items():

        def lacks(release: ReadRelease, lookup: str = lookup) -> bool | None:
            return release.may_lack(lookup)

        if newest is None or history.passes(start, lacks) is not False:
            yield f"jaxwatch could not tell which release drops the option behind {name}."
        elif history.passes(newest, lacks):
            dropped = history.label(history.bisect(lacks, newest, start).first)
            yield f"{culprit.package} {dropped} drops the option behind {name}."
        else:
            yield f"{culprit.package} {history.label(newest)} still has the option behind {name}."
