"""Does a task of any kind, and turns whatever goes wrong into a `NotDone`."""

import traceback
from typing import assert_never

from jaxwatch_core.model.base import JaxwatchError, Outage
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import (
    AnyResult,
    FixerResult,
    NotDone,
    ReleasesResult,
    RequireResult,
    ResolveResult,
    RewriteResult,
    SuiteResult,
    job_status,
)
from jaxwatch_core.protocol.tasks import (
    AnyTask,
    CommitsTask,
    DeclarationsTask,
    DependencyUsesTask,
    FixerTask,
    InspectTask,
    NamesTask,
    ProjectUrlsTask,
    ReleasesTask,
    RequireTask,
    ResolveTask,
    RewriteTask,
    ScanWheelsTask,
    SourceTask,
    SuiteTask,
    UsesTask,
)
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.worked_out import resolve_cell
from jaxwatch_worker.executors.base import Stopped, Unavailable
from jaxwatch_worker.host.disk import error_if_disk_full
from jaxwatch_worker.tasks.clean_result import clean_result
from jaxwatch_worker.tasks.fetch_source import fetch_source
from jaxwatch_worker.tasks.inspect_environment import inspect_environment
from jaxwatch_worker.tasks.list_commits import list_commits
from jaxwatch_worker.tasks.read_declarations import read_declarations
from jaxwatch_worker.tasks.read_project_urls import read_project_urls
from jaxwatch_worker.tasks.run_suite import FindReusable, installer_for, run_suite
from jaxwatch_worker.tasks.scan_wheels import scan_wheels
from jaxwatch_worker.tasks.time_suite import time_suite
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault, holding_host


def _dispatch(context: AttemptContext, task: AnyTask, find_reusable: FindReusable) -> AnyResult:
    """Calls the function for the task's kind. mypy checks that every kind has a case here."""
    match task:
        case SuiteTask():
            return time_suite(context, task) if task.against else run_suite(context, task, find_reusable)
        case SourceTask():
            return fetch_source(context, task)
        case ResolveTask():
            installer = installer_for(context, task.recipe, task.revision)
            return ResolveResult(lock=resolve_cell(installer, task.recipe, task.revision, task.wanted))
        case InspectTask():
            return inspect_environment(context, task)
        case DeclarationsTask():
            return read_declarations(context, task)
        case ReleasesTask():
            index = package_index_for_run(context, task.indexes, task.now)
            return ReleasesResult(releases=index.releases(task.package))
        case ScanWheelsTask():
            return scan_wheels(context, task)
        case ProjectUrlsTask():
            return read_project_urls(context, task)
        case CommitsTask():
            return list_commits(context, task)
        case UsesTask() | DependencyUsesTask() | NamesTask():
            from jaxwatch_worker.tasks.scan_names import do_scan_task  # only a scan needs the reader

            return do_scan_task(context, task)
        case RequireTask():
            from jaxwatch_worker.tasks.write_requirement import write_requirement  # only a remedy needs the editors

            return write_requirement(context, task)
        case RewriteTask():
            from jaxwatch_worker.tasks.rewrite_code import rewrite_code  # LibCST is slow to load

            return rewrite_code(context, task)
        case FixerTask():
            from jaxwatch_worker.tasks.run_fixer import run_fixer  # only `--fixer` needs the review

            return run_fixer(context, task)
        case _:
            assert_never(task)


def _refusing_secrets(context: AttemptContext, result: AnyResult) -> AnyResult:
    """Returns a result, unless its patch would show a secret. A patch cannot be redacted, since it must apply."""
    if isinstance(result, RewriteResult | RequireResult | FixerResult):
        for change in result.patch.files:
            diff = "".join(change.diff_lines())
            if redact(diff, context.log.secrets) != diff:
                raise JaxwatchError(f"The diff of {change.path} would show a secret or a URL's credentials.")
    return result


def _dispatch_or_explain(context: AttemptContext, task: AnyTask, find_reusable: FindReusable) -> AnyResult:
    """Does the task, and turns each kind of error into a `NotDone` with the status that fits it."""
    try:
        with holding_host(context, alone=JobRequirements.of(task).alone):
            return _refusing_secrets(context, _dispatch(context, task, find_reusable))
    except DeviceFault:
        raise
    except Stopped:
        return NotDone(status=Status.CANCELLED, reason="The worker stopped.")
    except Uninstallable as error:
        return NotDone(status=Status.UNINSTALLABLE, reason=str(error))
    except Unavailable as error:
        return NotDone(status=Status.UNAVAILABLE, reason=str(error))
    except (JaxwatchError, OSError) as error:
        return NotDone(status=Status.ERROR, reason=str(error), transient=isinstance(error, Outage))
    except Exception as error:
        context.log.write_line(traceback.format_exc())
        return NotDone(status=Status.ERROR, reason=f"A fault in jaxwatch: {error!r}. The job's log has the traceback.")


def perform(context: AttemptContext, task: AnyTask, find_reusable: FindReusable = lambda key: None) -> AnyResult:
    """Does a task, ends the log with its status, and returns its result.

    Secrets are removed from a `SuiteResult` and a `NotDone`, which hold what tests and tools printed. Other results are
    sent as they are, so a task must not put such output into one.

    It raises only `DeviceFault`, on which the worker must stop taking jobs.
    """
    result = _dispatch_or_explain(context, task, find_reusable)
    if not isinstance(result, SuiteResult | NotDone):
        context.log.write_line(f"── {job_status(result)}")
        return result
    result = error_if_disk_full(result, context.folder)
    context.log.write_line(f"── {result.status}: {result.reason}" if result.reason else f"── {result.status}")
    return clean_result(result, context)
