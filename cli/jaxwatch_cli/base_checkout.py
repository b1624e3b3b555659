"""Finds the base of a working tree, and checks it out in another folder, with the base's own matrix file."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from jaxwatch_cli.matrix_file import config_from, read_content
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.base import UsageError


def _git(folder: Path, *arguments: str | Path) -> str:
    done = subprocess.run(
        ["git", "-C", folder, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise UsageError(f"git {arguments[0]} failed. {' '.join(done.stderr.split())}".strip())
    return done.stdout.rstrip("\n")


@dataclass(frozen=True)
class Base:
    """The last commit that a working tree shares with some ref."""

    work_tree: Path
    matrix_file: Path  # from the top of the working tree
    commit: str
    head: str  # the working tree's own commit

    @classmethod
    def find(cls, file: Path, ref: str) -> "Base":
        """Returns the base, at this ref, of the repository that holds a matrix file."""
        folder = file.parent.resolve()
        try:
            work_tree = Path(_git(folder, "rev-parse", "--show-toplevel"))
            commit = _git(folder, "merge-base", "--end-of-options", "HEAD", ref)
        except UsageError as error:
            advice = "Fetch the whole history: in GitHub Actions, check out with `fetch-depth: 0`."
            raise UsageError(f"--base finds no commit that HEAD shares with '{ref}': {error}\n{advice}") from None
        return cls(work_tree, folder.relative_to(work_tree) / file.name, commit, _git(folder, "rev-parse", "HEAD"))

    def check_out(self, empty_folder: Path) -> Config | None:
        """Checks the base out, and returns its configuration, or None if it has no matrix file.

        A whole checkout is needed since the file's paths, such as `find_links`, must lead to the base's files too.
        """
        top = empty_folder.resolve() / self.work_tree.name
        _git(empty_folder, "clone", "--quiet", "--shared", "--no-checkout", "--", self.work_tree, top)
        _git(top, "checkout", "--quiet", "--detach", self.commit)
        if any(not line.startswith("-") for line in _git(self.work_tree, "submodule", "status").splitlines()):
            origin = _git(self.work_tree, "config", "--default", self.work_tree, "--get", "remote.origin.url")
            _git(top, "remote", "set-url", "origin", origin)  # a submodule's relative URL starts there
            _git(top, "submodule", "update", "--quiet", "--init", "--recursive")
        file = top / self.matrix_file
        if not file.exists():
            return None
        config = config_from(file, read_content(file))
        projects = {name: self._moved(project, top) for name, project in config.server.projects.items()}
        return replace(config, server=replace(config.server, projects=projects))

    def _moved(self, project: ProjectEntry, top: Path) -> ProjectEntry:
        """Moves a source that an absolute path puts in the working tree. Every failure would seem the base's too."""
        folder = Path(project.source.location).resolve()
        if project.source.kind != "folder" or folder.is_relative_to(top) or not folder.is_relative_to(self.work_tree):
            return project
        return replace(project, source=project.source.but(location=str(top / folder.relative_to(self.work_tree))))
