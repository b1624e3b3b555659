"""Takes secrets, escape codes and the attempt's own paths out of all that a test or a tool said."""

from functools import lru_cache
from typing import Any

from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import Failure, worst
from jaxwatch_core.protocol.results import NotDone, SuiteResult, Turn
from jaxwatch_worker.workspace.context import AttemptContext


def clean_result(result: SuiteResult | NotDone, context: AttemptContext) -> SuiteResult | NotDone:
    """Returns the result with all its text cleaned. Tests whose ids become equal keep the worst of their outcomes."""
    clean_text = lru_cache(1024)(context.clean_text)

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            return clean_text(value)
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        return tuple(map(clean, value)) if isinstance(value, tuple) else value

    def clean_failure(failure: Failure) -> Failure:
        fields = failure.model_dump()
        cleaned = clean(fields)
        return failure if cleaned == fields else Failure(**cleaned)

    if isinstance(result, NotDone):
        return result.but(reason=clean_text(result.reason))
    report = result.report
    ids = {test: clean_text(test) for test in report.outcomes}
    report = report.but(
        outcomes=worst((ids[test], outcome) for test, outcome in report.outcomes.items()),
        durations={ids[test]: seconds for test, seconds in report.durations.items() if test in ids},
        failures=tuple(map(clean_failure, report.failures)),
        remarks=Observations(**clean(report.remarks.model_dump())),
        metrics=clean(report.metrics),
        collected=clean(report.collected),
    )
    turns = tuple(Turn(**clean(turn.model_dump())) for turn in result.turns)
    return result.but(reason=clean_text(result.reason), report=report, turns=turns)
