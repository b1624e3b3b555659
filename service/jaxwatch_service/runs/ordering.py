"""What a cell's last result says about its next run."""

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


class Forecast:
    def __init__(self, session: Session, run: RunRow) -> None:
        self._session, self._run = session, run
        keys = select(CellRow.key).where(CellRow.run_id == run.id)
        same_history = select(RunRow.id).where(RunRow.id == CellRow.run_id, RunRow.ref.in_((OWN_REF, run.ref))).exists()
        own = keys.subquery()
        latest = select(CellRow.id).where(CellRow.key == own.c.key, CellRow.result_id.is_not(None), same_history)
        ids = select(latest.order_by(CellRow.id.desc()).limit(1).scalar_subquery()).select_from(own)
        rows = select(CellRow).where(CellRow.id.in_(session.scalars(ids).all())).options(joinedload(CellRow.result))
        self._last = {row.key: row for row in session.scalars(rows)}

    def in_order(self, cells: Sequence[CellRow]) -> list[CellRow]:
        """New and failing cells first, since they are likeliest to bring news, and then the longest."""

        def rank(cell: CellRow) -> float:
            last = self._last[cell.key].result if cell.key in self._last else None
            return -last.outline.report.seconds if last and last.status == Status.PASSED else -math.inf

        return sorted(cells, key=rank)

    def placement(self, cell: CellRow) -> Placement:
        """The same source keeps its placement, or no shard's result could be reused."""
        shards, last = cell.cell.recipe.shards, self._last.get(cell.key)
        if shards == 1 or last is None or last.result is None or not last.jobs:
            return {}
        task = last.jobs[0].task
        assert isinstance(task, SuiteTask) and self._run.revision
        is_alike = task.recipe.shards == shards
        if is_alike and task.revision.content == self._run.revision.content:
            return task.placement
        roster = roster_names(self._session, last.result.roster_id) if last.result.roster_id else []
        durations = load_durations(self._session, last.result.id, roster)
        return balance(durations, shards, task.placement if is_alike else {})
