"""Keeps a standing service on the newest matrix.yaml that is sound."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from jaxwatch_cli.matrix_file import config_from, read_content
from jaxwatch_clients.package_index import IndexUnreachable
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import UsageError
from jaxwatch_service.clusters.loop import launching_threads
from jaxwatch_service.context import Service
from jaxwatch_service.runs.planning import planner_for

logger = logging.getLogger(__name__)


class Reloader:
    """Compares content, not times: a mounted ConfigMap changes by a swap of links."""

    def __init__(self, service: Service, file: Path, loaded: bytes | None) -> None:
        self._service, self._file = service, file
        self._seen = self._judged = loaded

    def look(self) -> None:
        content = None
        with suppress(UsageError):
            content = read_content(self._file)
        # Only what two looks agree on, since the first half of a file may be a valid matrix with fewer cells.
        is_settled, self._seen = content == self._seen, content
        if not is_settled or content == self._judged:
            return
        self._judged = content
        try:
            self._adopt(config_from(self._file, read_content(self._file) if content is None else content))
        except UsageError as error:
            self._service.has_refused_an_edit = True
            logger.error(
                "The edit is refused, and the earlier matrix stays in force. %s",
                error,
                extra={"action": "matrix.refused"},
            )
        else:
            self._service.has_refused_an_edit = False
            logger.info("Reloaded %s", self._file, extra={"action": "matrix.reloaded"})

    def _adopt(self, config: Config) -> None:
        service = self._service
        for name in _edited_projects(service.config, config):
            with suppress(IndexUnreachable):  # which is no fault of the edit
                planner_for(config, datetime.now(UTC)).plan(name, Selection())
        threads = launching_threads(service, [one for one in config.launchers if one not in service.launchers])
        service.config = config
        for thread in threads:
            thread.start()


def _edited_projects(old: Config | None, new: Config) -> list[str]:
    if old is None or (old.indexes, old.upstreams) != (new.indexes, new.upstreams):
        return list(new.projects)
    return [name for name, project in new.projects.items() if project != old.projects.get(name)]
