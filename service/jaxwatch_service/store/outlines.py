"""The JSON in the `outline` column of `results`: a result without the parts that have tables of their own."""

from typing import Any

from pydantic import ConfigDict

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import Report, Status
from jaxwatch_core.protocol.results import AnyResult, NotDone, SuiteResult, Turn


class ResultOutline(Model):
    """What is known of a result from its own row: no lock, and a report with no outcomes, durations or failures.

    The row does not say which kind of task it answers. The fields of a result that is not a suite's, such as
    `releases`, are kept as plain JSON in `model_extra`, and `load_task_result` reads them by the job's task.
    """

    model_config = ConfigDict(extra="allow")

    status: Status
    reason: str = ""
    transient: bool = False
    notes: tuple[str, ...] = ()
    installed: dict[str, str] = {}
    report: Report = Report()
    reuse_key: str | None = None
    reused_from: int | None = None
    turns: tuple[Turn, ...] = ()

    @classmethod
    def of(cls, result: AnyResult) -> "ResultOutline":
        left_out = {"kind", "lock"}
        if not isinstance(result, SuiteResult | NotDone):
            return cls(status=Status.PASSED, **result.model_dump(mode="json", exclude=left_out))
        fields = {name: value for name, value in result if name not in left_out}
        if isinstance(result, SuiteResult):
            report = result.report
            fields["report"] = report.but(outcomes={}, durations={}, failures=(), remarks=Observations(), metrics={})
        return cls(**fields)

    def suite_result(self, **loaded: Any) -> SuiteResult:
        """Returns the suite's result, with the `lock` and `report` that were loaded from the other tables."""
        fields = {name: value for name, value in vars(self).items() if name != "transient"}
        return SuiteResult(**fields | loaded)
