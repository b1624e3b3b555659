"""Decides what a job of the GitHub Action tests, and under which keys it keeps its history and its packages."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.runs import RunTrigger

_EVENTS = "pull_request, merge_group, push, schedule and workflow_dispatch"


@dataclass(frozen=True)
class ActionJob:
    """What one job does, given the event that started its workflow."""

    trigger: RunTrigger | None  # None takes every cell
    base: str | None = None  # the commit that its failures are compared with
    keeps_history: bool = False  # whether it speaks for the default branch, and so may change regressions and issues


def job_for(event: str, payload: dict[str, Any], ref: str, sha: str, attempt: int) -> ActionJob:
    """Returns the job for an event. The other arguments are the event's payload, and the GITHUB_ variables."""
    default_branch = payload.get("repository", {}).get("default_branch")
    # A second attempt may come days later, and its old commit would bring back a regression that has been fixed.
    is_first_attempt = attempt == 1
    speaks_for_the_default_branch = is_first_attempt and ref == f"refs/heads/{default_branch}"
    match event:
        case "pull_request" if ref.startswith("refs/pull/"):
            # GitHub's merge of the pull request. The payload's `base.sha` may be older than the merge's first parent.
            return ActionJob(RunTrigger.PULL_REQUEST, base=f"{sha}^1")
        case "pull_request":
            raise UsageError("This pull request has been merged. Remove `closed` from the workflow's `types`.")
        case "merge_group":
            return ActionJob(RunTrigger.PULL_REQUEST, base=payload["merge_group"]["base_sha"])
        case "push":
            return ActionJob(RunTrigger.PUSH, keeps_history=speaks_for_the_default_branch)
        case "schedule":  # which runs only on the default branch
            return ActionJob(RunTrigger.SCHEDULE, keeps_history=is_first_attempt)
        case "workflow_dispatch":
            return ActionJob(None, keeps_history=speaks_for_the_default_branch)
    # pull_request_target and comments check out the default branch, whose pass would seem the pull request's.
    raise UsageError(f"The jaxwatch action does not run on {event}. It runs on {_EVENTS}.")


def storage_names(identity: str, job_name: str, run_id: str, today: date) -> dict[str, str]:
    """Returns the keys of a job's caches, the prefixes that find older entries, and the name of its artifact.

    Jobs with the same `identity` share their caches. An entry can never be replaced, so the history gets a new key in
    each run. The packages get one a week, since all of a repository's entries share 10 GB.
    """
    history, packages = f"jaxwatch-history-{identity}-", f"jaxwatch-packages-{identity}-"
    return {
        "history-prefix": history,
        "history-key": f"{history}{run_id}",
        "packages-prefix": packages,
        "packages-key": f"{packages}{today:%G-W%V}",
        "artifact": f"jaxwatch-logs-{job_name}-{identity}",
    }
