"""The API as the commands use it, whether the service is embedded or remote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from jaxwatch_cli.settings import Settings
from jaxwatch_core.base import Model, UsageError
from jaxwatch_core.matrix.config import Config
from jaxwatch_worker.connection import Connection

T = TypeVar("T")


class Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, shape: type[T], path: str, **query: Any) -> T:
        return TypeAdapter(shape).validate_json(self._connection.request("GET", path, **query).content)

    def post(self, shape: type[T], path: str, body: Model | None = None) -> T:
        return TypeAdapter(shape).validate_json(self._connection.request("POST", path, body).content)

    def text(self, path: str) -> str:
        return self._connection.request("GET", path).text


@contextmanager
def connect(
    settings: Settings,
    file: Path | None,
    config: Config | None = None,
    slots: int | None = None,
    constraints: tuple[str, ...] = (),
) -> Iterator[Client]:
    if settings.server:
        yield Client(Connection(settings.server, settings.token))
        return
    from jaxwatch_cli.embedding import embedded  # the whole service: slow to import

    home = settings.home_for(file)
    if config is None and not settings.database_url and not (home / "jaxwatch.db").exists():
        raise NothingStored(
            f"Nothing is stored in {home} yet. Start with `jaxwatch run`, or name the matrix with --file."
        )
    with embedded(settings, file, config, slots, constraints) as connection:
        yield Client(connection)


class NothingStored(UsageError):
    pass
