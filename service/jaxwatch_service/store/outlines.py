"""The JSON in the `outline` column of `results`: a result without the parts that have tables of their own."""

from typing import Any, TypeVar, cast

from pydantic import ConfigDict, Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.results import Report, Status
from jaxwatch_core.model.script import Printed
from jaxwatch_core.protocol.results import AnyResult, NotDone, SuiteResult, Turn

AnyReport = TypeVar("AnyReport", bound=Report)
AnySuiteResult = TypeVar("AnySuiteResult", bound=SuiteResult)


class ReportOutline(Model):
    """The fields of a `Report` that have no table of their own."""

    model_config = ConfigDict(extra="ignore")  # rows from before schema 0006 hold the other fields too, but empty

    seconds: float = 0
    wrong_environment: bool = False
    collected: dict[str, str] = {}
    selected_nothing: bool = False

    @classmethod
    def of(cls, report: Report) -> "ReportOutline":
        return cls(**{name: getattr(report, name) for name in cls.model_fields})

    def complete(self, report_type: type[AnyReport], **loaded: Any) -> AnyReport:
        """Returns a report with the fields that were loaded from other tables. It neither copies nor checks them."""
        return cast(AnyReport, report_type.model_construct(**dict(self), **loaded))


class ResultOutline(Model):
    """What a result's own row says of it. It has no lock and no tests, so it has no `passes` or `failing` either.

    The row does not say which kind of task it answers. The fields of a result that is not a suite's, such as
    `releases`, are kept as plain JSON in `model_extra`, and `load_task_result` reads them by the job's task.
    """

    model_config = ConfigDict(extra="allow")

    status: Status
    reason: str = ""
    transient: bool = False
    notes: tuple[str, ...] = ()
    installed: dict[str, str] = {}
    report: ReportOutline = ReportOutline()
    reuse_key: str | None = None
    reused_from: int | None = None
    turns: tuple[Turn, ...] = ()
    output: Printed | None = unless_set(None)
    unreached: tuple[Place, ...] | None = Field(None, exclude_if=lambda places: places is None)
    broken_bounds: tuple[BrokenBound, ...] = unless_set(())

    @classmethod
    def of(cls, result: AnyResult) -> "ResultOutline":
        left_out = {"kind", "lock"}
        if not isinstance(result, SuiteResult | NotDone):
            return cls(status=Status.PASSED, **result.model_dump(mode="json", exclude=left_out))
        fields = {name: value for name, value in result if name not in left_out}
        if isinstance(result, SuiteResult):
            fields["report"] = ReportOutline.of(result.report)
        return cls(**fields)

    def complete(self, result_type: type[AnySuiteResult], lock: Lock | None, report: Report) -> AnySuiteResult:
        """Returns the suite's result, with the lock and the report that were loaded from other tables."""
        fields = {name: value for name, value in vars(self).items() if name not in ("transient", "report")}
        return result_type(**fields, lock=lock, report=report)
