"""Brings together the culprits that several tests or searches found."""

from collections.abc import Sequence

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.search.explain.pins import joined


def merged(culprits: Sequence[Culprit]) -> tuple[Culprit, ...]:
    """One entry for each cause in each project, whose pin holds for every test and cell that it broke."""
    by_cause: dict[object, Culprit] = {}
    for culprit in sorted(culprits, key=lambda culprit: culprit.commit is None):
        same_release = [
            key
            for key, known in by_cause.items()
            if (known.project, *known.cause[:2]) == (culprit.project, *culprit.cause[:2])
        ]
        key = same_release[0] if same_release and not culprit.commit else (culprit.project, culprit.cause)
        first = by_cause.setdefault(key, culprit)
        tests, notes = sorted({*first.tests, *culprit.tests}), dict.fromkeys((*first.notes, *culprit.notes))
        by_cause[key] = first.but(
            tests=tuple(tests),
            notes=tuple(notes),
            pin=joined(first.pin, culprit.pin),
            fixed_in=_later_fix(first.fixed_in, culprit.fixed_in),
            spared_cells=tuple(cell for cell in first.spared_cells if cell in culprit.spared_cells),
            workaround=first.workaround or culprit.workaround,
            slowdowns=tuple({(one.test, one.name): one for one in (*culprit.slowdowns, *first.slowdowns)}.values()),
        )
    return tuple(sorted(by_cause.values(), key=_reading_order))


def _later_fix(first: str | None, second: str | None) -> str | None:
    """A release counts as the fix only if it fixed both."""
    versions = version_of(first), version_of(second)
    if versions[0] and versions[1]:
        return first if versions[0] >= versions[1] else second
    return first if first == second else None


def _reading_order(culprit: Culprit) -> tuple[str, str, tuple[int, ...]]:
    version = version_of(culprit.first_bad) if culprit.kind == "package" else None
    return culprit.project, culprit.package, version.release if version else ()
