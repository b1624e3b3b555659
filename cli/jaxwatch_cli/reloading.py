"""Keeps a server on the newest version of matrix.yaml that is valid."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from jaxwatch_cli.matrix_file import config_from, read_content
from jaxwatch_clients.package_index import IndexUnreachable
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.matrix.project_config import ProjectConfig
from jaxwatch_core.model.base import UsageError
from jaxwatch_service.clusters.loop import launching_threads
from jaxwatch_service.context import Service
from jaxwatch_service.runs.planning import planner_for

logger = logging.getLogger(__name__)


class Reloader:
    """Gives the service each valid edit of its matrix file, and logs each edit that it refuses.

    It compares content, not times, because a mounted ConfigMap changes by a swap of links.
    """

    def __init__(self, service: Service, file: Path, loaded: bytes | None) -> None:
        self._service = service
        self._file = file
        self._last_read = loaded
        self._last_tried = loaded

    def look(self) -> None:
        """Reads the file, and tries its content if that is new and is the same as at the last look."""
        content = None
        with suppress(UsageError):
            content = read_content(self._file)
        # The first half of a file that is still being written may be a valid matrix with fewer cells.
        is_settled = content == self._last_read
        self._last_read = content
        if not is_settled or content == self._last_tried:
            return
        self._last_tried = content
        try:
            if content is None:
                content = read_content(self._file)  # raises the reason why the file cannot be read
            self._adopt(config_from(self._file, content))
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
        """Plans each edited project to check it, and then puts the configuration in force."""
        service = self._service
        for project in _edited_projects(service.config, config):
            with suppress(IndexUnreachable):  # which is no fault of the edit
                planner_for(config.server, datetime.now(UTC)).plan(project, Selection())
        new_launchers = [launcher for launcher in config.server.launchers if launcher not in service.launchers]
        threads = launching_threads(service, new_launchers)
        service.config = config
        for thread in threads:
            thread.start()


def _edited_projects(old: Config | None, new: Config) -> list[ProjectConfig]:
    """Returns the projects whose cells the edit may have changed."""
    if old is None or (old.server.indexes, old.server.upstreams) != (new.server.indexes, new.server.upstreams):
        return list(new.projects.values())
    # A dump leaves out the file that a project was read from, which differs after any edit.
    return [
        project
        for name, project in new.projects.items()
        if name not in old.projects or project.model_dump() != old.projects[name].model_dump()
    ]
