"""Orders a run's cells, and places their tests in shards, by each cell's last result."""

import math
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scheduling.shards import Placement, balance
from jaxwatch_service.store.durations import load_durations
from jaxwatch_service.store.results import roster_names
from jaxwatch_service.store.tables import CellRow, RunRow


class LastResults:
    """The latest result of each of a run's cells, on the run's ref or on the project's own."""

    def __init__(self, session: Session, run: RunRow) -> None:
        self._session = session
        self._run = run
        keys = select(CellRow.key).where(CellRow.run_id == run.id).subquery()
        same_history = select(RunRow.id).where(RunRow.id == CellRow.run_id, RunRow.ref.in_((OWN_REF, run.ref))).exists()
        with_result = select(CellRow.id).where(CellRow.key == keys.c.key, CellRow.result_id.is_not(None), same_history)
        latest = with_result.order_by(CellRow.id.desc()).limit(1).scalar_subquery()
        ids = session.scalars(select(latest).select_from(keys)).all()
        rows = session.scalars(select(CellRow).where(CellRow.id.in_(ids)).options(joinedload(CellRow.result)))
        self._last = {row.key: row for row in rows}

    def in_queue_order(self, cells: Sequence[CellRow]) -> list[CellRow]:
        """Returns new and failing cells first, since their results say the most, and then the longest."""

        def rank(cell: CellRow) -> float:
            last = self._last[cell.key].result if cell.key in self._last else None
            if last is None or last.status != Status.PASSED:
                return -math.inf
            return -last.outline.report.seconds

        return sorted(cells, key=rank)

    def placement(self, cell: CellRow) -> Placement:
        """Returns the shard for each of a cell's tests, balanced by how long the tests took last time.

        While the source is unchanged, so is the placement, or no shard's result could be reused.
        """
        shards, last = cell.cell.recipe.shards, self._last.get(cell.key)
        if shards == 1 or last is None or last.result is None or not last.jobs:
            return {}
        task = last.jobs[0].task
        assert isinstance(task, SuiteTask) and self._run.revision
        has_as_many_shards = task.recipe.shards == shards
        if has_as_many_shards and task.revision.content == self._run.revision.content:
            return task.placement
        roster = roster_names(self._session, last.result.roster_id) if last.result.roster_id else []
        durations = load_durations(self._session, last.result.id, roster)
        return balance(durations, shards, task.placement if has_as_many_shards else {})
