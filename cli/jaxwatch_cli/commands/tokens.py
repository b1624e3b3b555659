"""`jaxwatch token`: manages tokens directly in the database, since the API never hands one out."""

from pathlib import Path

from jaxwatch_cli.embedded import open_database
from jaxwatch_cli.output.console import print_json, say, show_table
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.model.text import count
from jaxwatch_service.queue import revocation
from jaxwatch_service.store import tokens
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import TokenScope

_COLUMNS = ("id", "name", "scope", "created")


def create(file: Path | None, name: str, for_worker: bool) -> None:
    scope = TokenScope.WORKER if for_worker else TokenScope.USER
    with open_database(load_settings(), file) as database, database.writing() as session:
        token = tokens.create_token(session, name, scope)
    print(token)


def show(file: Path | None, as_json: bool) -> None:
    settings = load_settings()
    settings.require_stored(file)
    with open_database(settings, file) as database, database.reading() as session:
        rows = [(row.id, row.name, row.scope, moment(row.created)) for row in tokens.active_tokens(session)]
    if as_json:
        print_json({"tokens": [dict(zip(_COLUMNS, row, strict=True)) for row in rows]})
    else:
        show_table(_COLUMNS, [(f"#{id}", name, scope, f"{created:%Y-%m-%d}") for id, name, scope, created in rows])


def revoke(file: Path | None, name: str) -> None:
    settings = load_settings()
    settings.require_stored(file)
    with open_database(settings, file) as database, database.writing() as session:
        revoked = tokens.revoke_tokens(session, name)
        requeued = revocation.take_back_jobs(session)
    say(f"Revoked {count(revoked, 'token')}.")
    if requeued:
        say(f"Took back {count(requeued, 'running job')}, for other workers to run.")
