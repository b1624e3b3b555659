"""Brings together the culprits that several tests or searches found."""

from collections.abc import Sequence

from jaxwatch_core.releases import parse_version
from jaxwatch_core.search.question import Culprit


def merged(culprits: Sequence[Culprit]) -> tuple[Culprit, ...]:
    """One entry for each cause in each project."""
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
            workaround=first.workaround or culprit.workaround,
            slowdowns=tuple({(one.test, one.name): one for one in (*culprit.slowdowns, *first.slowdowns)}.values()),
        )
    return tuple(sorted(by_cause.values(), key=_reading_order))


def _reading_order(culprit: Culprit) -> tuple[str, str, tuple[int, ...]]:
    version = culprit.first_bad if culprit.kind == "package" and (culprit.first_bad or " ")[0].isdigit() else None
    return culprit.project, culprit.package, parse_version(version).release if version else ()
