"""Brings together the culprits that several tests or searches found."""

from collections.abc import Sequence

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.remedy import Remedy
from jaxwatch_core.search.explain.pins import joined


def merged(culprits: Sequence[Culprit]) -> tuple[Culprit, ...]:
    """Returns one culprit for each cause in each project, whose pin holds for every test and cell that it broke.

    A culprit with no commit joins one that names a commit of the same release.
    """
    by_cause: dict[object, Culprit] = {}
    for culprit in sorted(culprits, key=lambda culprit: culprit.commit is None):
        key: object = (culprit.project, culprit.cause)
        if culprit.commit is None:
            same_release = (cause for cause, known in by_cause.items() if _release_of(known) == _release_of(culprit))
            key = next(same_release, key)
        by_cause[key] = _combined(by_cause.get(key, culprit), culprit)
    return tuple(sorted(by_cause.values(), key=_reading_order))


def _release_of(culprit: Culprit) -> tuple[str, str, str | None]:
    return culprit.project, culprit.package, culprit.first_bad


def _combined(first: Culprit, second: Culprit) -> Culprit:
    slowdowns = {(slowdown.test, slowdown.name): slowdown for slowdown in (*second.slowdowns, *first.slowdowns)}
    return first.but(
        tests=tuple(sorted({*first.tests, *second.tests})),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        pin=joined(first.pin, second.pin),
        fixed_in=_later_fix(first.fixed_in, second.fixed_in),
        newest=first.newest or second.newest,
        spared_cells=tuple(cell for cell in first.spared_cells if cell in second.spared_cells),
        workaround=first.workaround or second.workaround,
        remedies=max(first.remedies, second.remedies, key=_tests_mended_by),
        is_flaky=first.is_flaky or second.is_flaky,
        slowdowns=tuple(slowdowns.values()),
    )


def _tests_mended_by(remedies: Sequence[Remedy]) -> int:
    return sum(len(remedy.tests) for remedy in remedies)


def _later_fix(first: str | None, second: str | None) -> str | None:
    """Returns the later of two fixes, since a release counts as the fix only if it fixed both breakages."""
    first_version, second_version = version_of(first), version_of(second)
    if first_version and second_version:
        return first if first_version >= second_version else second
    return first if first == second else None


def _reading_order(culprit: Culprit) -> tuple[str, str, tuple[int, ...]]:
    version = version_of(culprit.first_bad) if culprit.kind == "package" else None
    return culprit.project, culprit.package, version.release if version else ()
