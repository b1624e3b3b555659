"""`jaxwatch action`: the steps that action.yml takes before and after `jaxwatch run`."""

import json
import platform
import sys
import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError
from pydantic_settings import BaseSettings

from jaxwatch_cli.matrix_file import load_config, located
from jaxwatch_cli.output.console import say
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.github.actions import job_for, storage_names
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.model.base import UsageError, digest
from jaxwatch_core.model.upstreams import repository_of

# The caches that are worth their room. `installed` is checked by inode, so a restored copy would be dropped. Any pull
# request can read an entry, so `git` and `persist`, which may hold private clones and logins, are left out.
_KEPT_CACHES = ("uv", "quirks", "builds", "commits", "metadata", "names")


class _Runner(BaseSettings):
    """The variables that GitHub's runner gives each step."""

    github_api_url: str
    github_event_name: str
    github_event_path: Path
    github_job: str
    github_output: Path
    github_ref: str
    github_repository: str
    github_run_attempt: int
    github_run_id: str
    github_sha: str
    runner_temp: Path


def _read_runner() -> _Runner:
    try:
        return _Runner()
    except ValidationError as error:
        variable = str(error.errors()[0]["loc"][0]).upper()
        raise UsageError(f"This command is a step of the GitHub Action, and needs its {variable}.") from None


def _write_outputs(file: Path, outputs: Mapping[str, object]) -> None:
    """Sets a step's outputs. Each ends at a random word, so that a line break in a value cannot set another."""
    end = uuid.uuid4().hex
    with file.open("a", encoding="utf-8") as opened:
        opened.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())


def _check_sources(config: Config, repository: str) -> None:
    """Refuses a project that would fetch the workflow's own repository, since no pull request could then fail it."""
    for name, project in config.server.projects.items():
        is_own = (repository_of(project.source.location) or "").lower() == repository.lower()
        if is_own and not project.source.ref:
            message = "This would test the default branch, whichever commit the job is for. Write `source: .`."
            raise config.server.file.explain(ConfigError(("projects", name, "source"), message))


def prepare(file: Path | None, issues: str) -> None:
    """Works out all that the action's later steps need to know, and sets it as this step's outputs."""
    runner, settings = _read_runner(), load_settings()
    if issues.lower() not in ("true", "false"):
        raise UsageError(f"The input `issues` must be true or false, not '{issues}'.")
    if settings.server or settings.database_url:
        raise UsageError("The action keeps a history of its own. Unset JAXWATCH_SERVER and JAXWATCH_DATABASE_URL.")
    payload = json.loads(runner.github_event_path.read_bytes())
    job = job_for(runner.github_event_name, payload, runner.github_ref, runner.github_sha, runner.github_run_attempt)
    matrix, folder = located(file), runner.runner_temp / "jaxwatch"
    _check_sources(load_config(file), runner.github_repository)
    identity = digest(matrix, sys.platform, platform.machine(), sys.version_info[:2])[:12]
    names = storage_names(identity, runner.github_job, runner.github_run_id, datetime.now(UTC).date())
    own = folder / identity  # a job may use the action for several matrix files
    outputs = {
        "file": f"./{matrix}" if str(matrix).startswith("-") else matrix,
        "trigger": job.trigger or "",
        "base": job.base or "",
        "keeps-history": json.dumps(job.keeps_history),
        "keeps-issues": json.dumps(job.keeps_history and issues.lower() == "true"),
        "home": own / "home",
        "logs": own / "logs",
        "cache": folder / "cache",
        "packages": "\n".join(str(folder / "cache" / name) for name in _KEPT_CACHES),
    }
    _write_outputs(runner.github_output, outputs | names)


def update_issues(file: Path | None) -> None:
    """Opens, updates and closes the issues of the workflow's repository, and says which it has changed."""
    from jaxwatch_cli.embedded import open_database, policy_from  # slow to import
    from jaxwatch_service.context import Service
    from jaxwatch_service.github.action_issues import keep_issues
    from jaxwatch_service.settings import GitHubSettings

    runner, settings, config = _read_runner(), load_settings(), load_config(file)
    settings.require_stored(file)
    github = GitHubSettings(api_url=runner.github_api_url, token=settings.github_token)
    with open_database(settings, file) as database:
        service = Service(database, config, replace(policy_from(settings), github=github), owner=uuid.uuid4().hex)
        for number in keep_issues(service, runner.github_repository):
            say(f"Wrote issue #{number}.")
