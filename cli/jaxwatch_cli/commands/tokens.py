"""Tokens are managed where the database is, never over the API."""

from pathlib import Path

from jaxwatch_cli.embedding import open_database
from jaxwatch_cli.output.console import say, show_table
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.wording import count
from jaxwatch_service import tokens
from jaxwatch_service.store.database import moment


def create(file: Path | None, name: str, scope: tokens.Scope) -> None:
    with open_database(load_settings(), file) as database, database.writing() as session:
        token = tokens.create_token(session, name, scope)
    print(token)


def show(file: Path | None) -> None:
    with open_database(load_settings(), file) as database, database.reading() as session:
        rows = [(row.name, row.scope, f"{moment(row.created):%Y-%m-%d}") for row in tokens.active_tokens(session)]
    show_table(("name", "scope", "created"), rows)


def revoke(file: Path | None, name: str) -> None:
    with open_database(load_settings(), file) as database, database.writing() as session:
        revoked = tokens.revoke_tokens(session, name)
    say(f"Revoked {count(revoked, 'token')}.")
