"""The API as the commands use it, whether the service is embedded or remote."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from jaxwatch_cli.output.console import write
from jaxwatch_cli.settings import Settings
from jaxwatch_clients.service import Connection, Postponed
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.model.base import Model, UsageError
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.scheduling.backoff import FailedTry, pause_after
from jaxwatch_core.views.runs import RunView

T = TypeVar("T")


class Client:
    """Calls the API, and reads each answer into the type that the caller names."""

    def __init__(self, connection: Connection, outage_seconds: float = 0) -> None:
        self._connection = connection
        self._outage_seconds = outage_seconds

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
        """Makes a POST. The service reads the index to check a run, so this waits out an outage as a job does."""
        errors: list[FailedTry] = []
        while True:
            try:
                return self._read(shape, self._connection.request("POST", path, body).content)
            except Postponed as error:
                errors.append(FailedTry(time.monotonic(), is_outage=True))
                if (pause := pause_after(errors, self._outage_seconds)) is None:
                    raise
                write(f"Planning is waiting out an outage. Next try in {pause:.0f} s. {error}", stderr=True)
                time.sleep(pause)

    def cancel(self, run: int) -> RunView:
        """Cancels a run. It tries only once, since the user is waiting for the command to end."""
        return self._read(RunView, self._connection.request("POST", f"/runs/{run}/cancel").content)

    def text(self, path: str) -> str:
        return self._connection.request("GET", path).text


@contextmanager
def connect(
    settings: Settings, file: Path | None, config: Config | None = None, slots: int | None = None
) -> Iterator[Client]:
    """Gives a client of the server that JAXWATCH_SERVER names, or else of a service embedded in this process."""
    if settings.server:
        yield Client(Connection(settings.server, settings.token), settings.outage_seconds)
        return
    from jaxwatch_cli.embedded import embedded_service  # the whole service: slow to import

    if config is None:
        settings.require_stored(file)
    with embedded_service(settings, file, config, slots) as (_, connection):
        yield Client(connection, settings.outage_seconds)
