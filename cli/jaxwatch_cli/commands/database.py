"""`jaxwatch backup`, `restore` and `prune`, which work directly on the database."""

import math
from contextlib import closing
from pathlib import Path

from jaxwatch_cli.embedded import database_url, open_database, policy_from
from jaxwatch_cli.output.console import say
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.text import count
from jaxwatch_service.retention import pruning
from jaxwatch_service.store import backups
from jaxwatch_service.store.database import Database


def back_up(file: Path | None, target: Path) -> None:
    settings = load_settings()
    settings.require_stored(file)
    if not target.parent.is_dir():
        raise UsageError(f"There is no folder {target.parent}.")
    with closing(Database(database_url(settings, file))) as database:
        backups.back_up(database, target)
    say(f"Wrote {target}: {count(target.stat().st_size, 'byte')}.")


def restore(file: Path | None, source: Path) -> None:
    with open_database(load_settings(), file) as database:
        backups.restore(database, source)
        say(f"Restored {source} into {database}.")


def prune(file: Path | None, days: float | None, dry_run: bool) -> None:
    settings = load_settings()
    if days is None:
        days = settings.keep_days
    if days is None or not 0 < days < math.inf:
        raise UsageError("Give the number of days for which to keep runs, which must be above 0, as in --days 90.")
    settings.require_stored(file)
    with open_database(settings, file) as database:
        expired = pruning.expired(database, policy_from(settings), days)
        if not dry_run:
            pruning.prune(database, expired)
    what = f"{count(len(expired.runs), 'run')} and {count(len(expired.regressions), 'closed regression')}"
    verb = "Would delete" if dry_run else "Deleted"
    say(f"{verb} {what}. Old runs that are still needed, and stay: {expired.spared:,}.")
