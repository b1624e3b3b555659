"""Reads matrix.yaml from disk."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxwatch_clients.default_index import default_index
from jaxwatch_core.matrix.config import Config, parse_config
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.server_config import FileContext, ServerConfig
from jaxwatch_core.matrix.starter import project_name_from
from jaxwatch_core.matrix.yaml_reader import MAX_BYTES
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.text import nearest

DEFAULT_FILE = Path("matrix.yaml")


def located(file: Path | None) -> Path:
    """Returns the path of the matrix file, given the file, its folder or nothing."""
    file = file or DEFAULT_FILE
    return file / DEFAULT_FILE if file.is_dir() else file


def file_context(folder: Path) -> FileContext:
    """Returns what a matrix file in this folder means by relative paths, `~` and the default index."""
    return FileContext(folder.resolve(), Path.home(), default_index())


def project_name_for(source: str) -> str:
    """Returns a name for a source that no matrix file lists, made from its package, file, folder or repository."""
    if source.lower().startswith("pypi:"):
        requirement = source[len("pypi:") :].strip()
        return project_name_from(re.split(r"[^\w.-]", requirement)[0])
    path = Path(source).expanduser()
    return project_name_from(path.stem if path.is_file() else path.resolve().name.removesuffix(".git"))


def read_content(file: Path) -> bytes:
    """Returns the file's bytes, up to just past the limit on its size."""
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES + 1)
    except OSError as error:
        similar = nearest(file.name, [path.name for path in file.parent.glob("*.y*ml")], closeness=0.8)
        hint = f"Did you mean {file.with_name(similar)}?" if similar else "`jaxwatch init` writes one for a project."
        raise UsageError(f"{file}: {error.strerror}. {hint}") from None


def config_from(file: Path, content: bytes) -> Config:
    return parse_config(str(file), content, file_context(file.parent))


def load_config(file: Path | None) -> Config:
    return config_from(located(file), read_content(located(file)))


def check_folders(server: ServerConfig, projects: Iterable[str]) -> None:
    """Refuses a project whose source is a folder that this machine lacks.

    Call it only where the jobs run on this machine: a server's folders may exist on its workers alone.
    """
    for name in projects:
        source = server.projects[name].source
        if source.kind == "folder" and not Path(source.location).is_dir():
            message = f"There is no folder {source.location}. Write a folder, a git URL or pypi:NAME==VERSION."
            raise server.file.explain(ConfigError(("projects", name, "source"), message))
