"""Groups the failures of a run or a job, so that one error in many tests and cells is shown once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from sqlalchemy.orm import Session

from jaxwatch_core.model.results import SUITE, Failure, Outcome, Status
from jaxwatch_core.views.runs import (
    FailureGroup,
    FailurePlace,
    FailureView,
)
from jaxwatch_service.queries.lookups import cells_of, planned_cell, representative_job
from jaxwatch_service.store.excerpts import judged_failures
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow

_MOST_TESTS_NAMED = 50


@dataclass
class _Group:
    """A group of failures, while it is being collected."""

    example: FailureView
    outcome: Outcome
    tests: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    places: dict[int, FailurePlace] = field(default_factory=dict)  # by the position of the result

    def view(self) -> FailureGroup:
        return FailureGroup(
            signature=self.example.cause,
            outcome=self.outcome,
            example=self.example,
            test_count=len(self.tests),
            tests=tuple(self.tests)[:_MOST_TESTS_NAMED],
            places=tuple(self.places.values()),
        )


def failure_groups(
    session: Session,
    results: Sequence[tuple[FailurePlace, ResultRow]],
    label: Callable[[Failure], str] = attrgetter("signature"),
) -> list[FailureGroup]:
    """Groups all the failures that share a label and an outcome. Real failures come first, and of those the widest."""
    groups: dict[tuple[str, Outcome], _Group] = {}
    for position, (place, row) in enumerate(results):
        for failure, outcome in judged_failures(session, row):
            key = (label(failure), outcome)
            if key not in groups:
                groups[key] = _Group(FailureView.of(failure), outcome)
            groups[key].tests[failure.test] = None
            groups[key].places[position] = place
    views = (group.view() for group in groups.values())
    return sorted(views, key=lambda view: (-list(Outcome).index(view.outcome), -view.test_count, -len(view.places)))


def _with_failures(session: Session, cells: Sequence[CellRow]) -> list[tuple[FailurePlace, ResultRow]]:
    return [
        (FailurePlace(cell=planned_cell(session, row).title, job=representative_job(row)), row.result)
        for row in cells
        if row.result and any(judged_failures(session, row.result))
    ]


def run_failures(session: Session, run: RunRow) -> list[FailureGroup]:
    """Groups the failures of all of a run's cells by their signature."""
    return failure_groups(session, _with_failures(session, cells_of(session, [run])))


def _error_of(failure: Failure) -> str:
    """Returns a failure's error without its varying parts.

    A failure of the whole suite keeps its numbers, which are exit statuses, signals and versions.
    """
    return failure.headline if failure.test == SUITE else failure.symptom


def run_errors(session: Session, cells: Sequence[CellRow]) -> list[FailureGroup]:
    """Groups these cells' failures by their error alone, wherever it was raised. Known failures are left out."""
    not_passed = [row for row in cells if row.result and row.result.status != Status.PASSED]
    groups = failure_groups(session, _with_failures(session, not_passed), _error_of)
    return [group for group in groups if group.outcome is not Outcome.KNOWN]
