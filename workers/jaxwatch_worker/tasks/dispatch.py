"""Does any task, and turns whatever goes wrong into a result."""

import traceback
from functools import lru_cache
from typing import Any, assert_never

from jaxwatch_core.model.base import JaxwatchError, Outage
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.results import Failure, Status, worst
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import (
    AnyResult,
    CommitsResult,
    DeclarationsResult,
    InspectResult,
    NotDone,
    ReleasesResult,
    ResolveResult,
    ScanWheelsResult,
    SourceResult,
    SuiteResult,
    Turn,
    job_status,
)
from jaxwatch_core.protocol.tasks import (
    AnyTask,
    CommitsTask,
    DeclarationsTask,
    InspectTask,
    ReleasesTask,
    ResolveTask,
    ScanWheelsTask,
    SourceTask,
    SuiteTask,
)
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.executors.base import Stopped, Unavailable
from jaxwatch_worker.host.disk import error_if_disk_full
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.source.git import GitError
from jaxwatch_worker.tasks.inspect_environment import inspect
from jaxwatch_worker.tasks.list_commits import commits_between
from jaxwatch_worker.tasks.read_bounds import declarations
from jaxwatch_worker.tasks.run_suite import FindReusable, installer_for, run_suite
from jaxwatch_worker.tasks.scan_wheels import suspect_releases
from jaxwatch_worker.tasks.time_suite import time_by_turns
from jaxwatch_worker.workspace.attempt_paths import rewrites_for, without_attempt_paths
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault, holding_host


def _dispatch(context: AttemptContext, task: AnyTask, find_reusable: FindReusable) -> AnyResult:
    """Calls the function for the task's kind. mypy checks that every kind has a case here."""
    match task:
        case SuiteTask():
            return time_by_turns(context, task) if task.against else run_suite(context, task, find_reusable)
        case SourceTask():
            context.start_phase("fetching")
            return SourceResult(revision=fetch_revision(context, task.source, task.indexes))
        case ResolveTask():
            installer = installer_for(context, task.recipe, task.revision)
            return ResolveResult(lock=CellResolver(installer, task.recipe, task.revision, task.wanted).lock())
        case InspectTask():
            return InspectResult(inspection=inspect(context, task))
        case DeclarationsTask():
            return DeclarationsResult(declarations=declarations(context, task))
        case ReleasesTask():
            return ReleasesResult(
                releases=package_index_for_run(context, task.indexes, task.now).releases(task.package)
            )
        case ScanWheelsTask():
            return ScanWheelsResult(suspects=suspect_releases(context, task))
        case CommitsTask():
            try:
                return CommitsResult(commits=commits_between(context, task))
            except GitError as error:
                raise Unavailable(str(error)) from None  # not worth a retry: the release is the answer for now
        case _:
            assert_never(task)


def perform(context: AttemptContext, task: AnyTask, find_reusable: FindReusable = lambda key: None) -> AnyResult:
    try:
        with holding_host(context, alone=JobRequirements.of(task).alone):
            result = _dispatch(context, task, find_reusable)
    except DeviceFault:
        raise
    except Stopped:
        result = NotDone(status=Status.CANCELLED, reason="The worker stopped.")
    except Uninstallable as error:
        result = NotDone(status=Status.UNINSTALLABLE, reason=str(error))
    except Unavailable as error:
        result = NotDone(status=Status.UNAVAILABLE, reason=str(error))
    except (JaxwatchError, OSError) as error:
        result = NotDone(status=Status.ERROR, reason=str(error), transient=isinstance(error, Outage))
    except Exception as error:
        context.log.write_line(traceback.format_exc())
        result = NotDone(
            status=Status.ERROR, reason=f"A fault in jaxwatch: {error!r}. The job's log has the traceback."
        )
    if not isinstance(result, SuiteResult | NotDone):
        context.log.write_line(f"── {job_status(result)}")
        return result
    result = error_if_disk_full(result, context.folder)
    context.log.write_line(f"── {result.status}" + (f": {result.reason}" if result.reason else ""))
    return _fit_to_keep(result, context)


def _fit_to_keep(result: SuiteResult | NotDone, context: AttemptContext) -> SuiteResult | NotDone:
    """No secret, escape code or path of this attempt in anything that a test or a tool said."""

    rewrites = rewrites_for(context.folder)

    @lru_cache(1024)
    def clean_text(text: str) -> str:
        return without_attempt_paths(strip_control_codes(redact(text, context.log.secrets)), rewrites)

    def clean_failure(failure: Failure) -> Failure:
        cleaned = clean(fields := failure.model_dump())
        return failure if cleaned == fields else Failure(**cleaned)

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            return clean_text(value)
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        return tuple(map(clean, value)) if isinstance(value, tuple) else value

    if isinstance(result, NotDone):
        return result.but(reason=clean(result.reason))
    report = result.report
    names = {test: clean(test) for test in report.outcomes}
    outcomes = worst((names[test], outcome) for test, outcome in report.outcomes.items())
    durations = {names[test]: seconds for test, seconds in report.durations.items() if test in names}
    failures = tuple(map(clean_failure, report.failures))
    remarks, metrics = Observations(**clean(report.remarks.model_dump())), clean(report.metrics)
    report = report.but(outcomes=outcomes, durations=durations, failures=failures, remarks=remarks, metrics=metrics)
    report = report.but(collected=clean(report.collected))
    turns = tuple(Turn(**clean(turn.model_dump())) for turn in result.turns)
    return result.but(reason=clean(result.reason), report=report, turns=turns)
