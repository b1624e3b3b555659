"""The API as the commands use it, whether the service is embedded or remote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from jaxwatch_cli.settings import Settings
from jaxwatch_core.base import Model, UsageError
from jaxwatch_core.credentials import redact
from jaxwatch_core.matrix.config import Config
from jaxwatch_worker.connection import Connection

T = TypeVar("T")


class Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _read(self, shape: type[T], answer: bytes) -> T:
        try:
            return TypeAdapter(shape).validate_json(answer)
        except ValidationError:
            advice = "Check the URL, and install the same jaxwatch here as on the server."
            raise UsageError(
                redact(f"The answer from {self._connection.url} is not one that this jaxwatch reads. {advice}")
            ) from None

    def get(self, shape: type[T], path: str, **query: Any) -> T:
        return self._read(shape, self._connection.request("GET", path, **query).content)

    def post(self, shape: type[T], path: str, body: Model | None = None) -> T:
        return self._read(shape, self._connection.request("POST", path, body).content)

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

    if config is None:
        settings.require_stored(file)
    with embedded(settings, file, config, slots, constraints) as connection:
        yield Client(connection)
