"""Resolves, builds and installs with uv, on the indexes and the interpreter of one attempt.

`uv_process` runs uv and reads its failures, and `uv_output` reads the locks that it writes.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Indexes, Revision
from jaxwatch_core.model.requirements import PROJECT_ROOT, ListedRequirements
from jaxwatch_core.resolve.by_date import Solution, SolverQuery
from jaxwatch_worker.cache import uv_cache
from jaxwatch_worker.cache.integrity import HashMismatch, find_suspected_damage
from jaxwatch_worker.host.distributions import infos_in
from jaxwatch_worker.installer.interpreters import Interpreter
from jaxwatch_worker.installer.requirement_files import path_of
from jaxwatch_worker.installer.uv_output import parse_solution, with_contents
from jaxwatch_worker.installer.uv_process import CacheFailure, UnexplainedFailure, run_uv, uv_cache_of
from jaxwatch_worker.workspace.context import AttemptContext


@dataclass
class Installer:
    """uv, set up for one attempt's copy of a project.

    Its methods raise Uninstallable if the packages are at fault, and another JaxwatchError if the machine or the
    network is. uv trusts its own cache, so a failure that damage there could explain is tried again without it.
    """

    context: AttemptContext
    indexes: Indexes
    interpreter: Interpreter
    root: Path  # the project's, where relative requirements start
    revision: Revision
    nightlies: Collection[str] = ()  # the packages that may come from the nightly index
    more_links: Sequence[str] = ()  # find-links pages and folders, beyond those of `indexes`
    listed: ListedRequirements = field(default_factory=ListedRequirements)  # what the suite's `requirements` ask for
    subject: str = "The project"  # what an error calls the source that is being built

    @property
    def local_indexes(self) -> Indexes:
        """The indexes, with each find-links folder of the project's at its place in this attempt's copy."""
        links = [
            str(path_of(link, self.root)) if link.startswith(PROJECT_ROOT) else link for link in self.indexes.find_links
        ]
        return self.indexes.but(find_links=tuple(links))

    @property
    def build_variables(self) -> dict[str, str]:
        """The variables that give a build the attempt's own home. Downloads keep the worker's, for its logins."""
        return {name: value for name, value in self.context.variables().items() if name in ("HOME", "TMPDIR")}

    def with_links(self, pages: Sequence[str]) -> "Installer":
        """Returns an installer that also looks on these pages: JAX's archives of old accelerator builds.

        A matrix with `find_links` of its own has chosen where to look, and gets no more.
        """
        return self if self.indexes.find_links else replace(self, more_links=[*self.more_links, *pages])

    def solve(self, query: SolverQuery, project: str | None, refresh: bool) -> Solution:
        """Resolves a query, leaving out the package named `project`. With `refresh`, uv rechecks its cached pages."""
        preferences = [f"{name}=={version}" for name, version in query.preferences.items()]
        with tempfile.TemporaryDirectory(dir=self.context.folder) as folder:
            # uv keeps what its output file already holds wherever it can, which makes these preferences.
            output = self._write_requirements(Path(folder, "lock.txt"), preferences)
            requirements = self._write_requirements(Path(folder, "requirements.in"), query.requirements)
            constraints = self._write_requirements(Path(folder, "constraints.txt"), query.constraints)
            # A test dependency may depend on the project in turn, and must get the one under test.
            excluded = [project, *query.excluded] if project else query.excluded
            excludes = self._write_requirements(Path(folder, "excludes.txt"), excluded)
            arguments: list[str | Path] = [
                *("pip", "compile", requirements, "--constraints", constraints, "--excludes", excludes),
                *("--output-file", output, "--python", self.interpreter.executable),
                *("--generate-hashes", "--no-header", "--annotation-style", "line", "--no-sources"),
                *self._resolver_options(refresh),
                *(f"--only-binary={package}" for package in query.binary_only),
            ]
            if query.overrides:
                arguments += ["--overrides", self._write_requirements(Path(folder, "overrides.txt"), query.overrides)]
            if query.cutoff:
                arguments.append(f"--exclude-newer={query.cutoff.isoformat()}")
                arguments += [f"--exclude-newer-package={package}=false" for package in query.exempt]
            self.with_links(query.find_links).run(*arguments, quiet=True)
            return parse_solution(output.read_text(encoding="utf-8"))

    def identify_releases(self, releases: Sequence[Locked], refresh: bool) -> dict[str, Locked]:
        """Returns each release by name, with a digest of those of its files that this interpreter would install."""
        if not releases:
            return {}
        pins = [f"{release.name}=={release.version}" for release in releases]
        with tempfile.TemporaryDirectory(dir=self.context.folder) as folder:
            requirements = self._write_requirements(Path(folder, "requirements.in"), pins)
            output = Path(folder, "pylock.toml")
            options = ["--no-deps", "--python", self.interpreter.executable, *self._resolver_options(refresh)]
            self.run("pip", "compile", requirements, "--output-file", output, *options, quiet=True)
            return with_contents(releases, output.read_text(encoding="utf-8"))

    def _resolver_options(self, refresh: bool) -> list[str]:
        options = [f"--no-binary={name}" for name in sorted(self.listed.no_binary)]
        options += [f"--only-binary={name}" for name in sorted(self.listed.only_binary)]
        if self.listed.prereleases:
            options.append("--prerelease=allow")
        if refresh:
            options.append("--refresh")
        return options

    def create_venv(self, folder: Path) -> Path:
        """Makes an empty environment, and returns its Python."""
        self.run("venv", "--quiet", "--no-project", "--python", self.interpreter.executable, folder)
        return folder / "bin" / "python"

    def install(self, python: Path, *arguments: str | Path, extra_variables: Mapping[str, str] = {}) -> None:
        """Runs `uv pip install` on the environment of `python`, and checks the installed files against their hashes.

        If the install fails or a file looks damaged, it installs again without uv's cache, and empties the cache if
        that helps.
        """
        # Copies, since an edit to a linked file would reach the cache, and every later attempt.
        options = ["--quiet", "--link-mode", "copy", "--no-sources"]
        command = ["pip", "install", "--python", str(python), *options, *arguments]
        if "--no-cache" in arguments or not self._can_retry_without_cache:
            self.run_once(*command, extra_variables=extra_variables)
            return
        infos_before = infos_in(python)

        def find_damage(just_fetched: bool) -> set[HashMismatch]:
            new_infos = infos_in(python) - infos_before
            origin = (self.indexes, self.interpreter)
            return find_suspected_damage(new_infos, self.context, origin, just_fetched=just_fetched)

        damage_with_cache: set[HashMismatch] = set()
        with suppress(UnexplainedFailure, CacheFailure):
            self.run_once(*command, extra_variables=extra_variables)
            damage_with_cache = find_damage(just_fetched=False)
            if not damage_with_cache:
                return
        for info in infos_in(python) - infos_before:
            shutil.rmtree(info)  # so that uv takes the package for missing, and writes over its files
        self._retry_without_cache(*command, extra_variables=extra_variables)
        damage_without_cache = find_damage(just_fetched=True)
        is_fault_of_the_wheels = bool(damage_with_cache) and damage_with_cache <= damage_without_cache
        if not is_fault_of_the_wheels:
            self._empty_cache()

    def install_locked(self, python: Path, packages: Sequence[Locked]) -> None:
        """Installs exactly these packages, checking their hashes."""
        lines = [package.requirement for package in packages]
        with tempfile.TemporaryDirectory(dir=self.context.folder) as folder:
            requirements = self._write_requirements(Path(folder, "lock.txt"), lines)
            self.install(python, "--no-deps", "--requirements", requirements)

    def add_pip(self, python: Path) -> None:
        """Installs pip. Without it, a script's `pip install` would reach some other Python on this machine."""
        self.install(python, self.interpreter.pip_wheel or "pip")

    def write_constraints(self, packages: Sequence[Locked]) -> Path:
        """Writes a constraints file that holds uv to these packages, and returns its path."""
        lines = [package.requirement for package in packages]
        return self._write_requirements(self.context.new_folder("constraints") / "constraints.txt", lines)

    def _write_requirements(self, path: Path, lines: Iterable[str]) -> Path:
        """Writes a requirements file. Its URLs get no passwords in an untrusted attempt, whose builds could read it."""
        if self.context.trusted:
            lines = map(self.context.credentials.restore, lines)
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path

    def run(self, *arguments: str | Path, extra_variables: Mapping[str, str] = {}, quiet: bool = False) -> None:
        """Runs uv. A failure other than a conflict counts only if it also happens without uv's cache."""
        try:
            self.run_once(*arguments, extra_variables=extra_variables, quiet=quiet)
            return
        except (UnexplainedFailure, CacheFailure):
            if not self._can_retry_without_cache:
                raise
        self._retry_without_cache(*arguments, extra_variables=extra_variables, quiet=quiet)
        self._empty_cache()

    def run_once(self, *arguments: str | Path, extra_variables: Mapping[str, str] = {}, quiet: bool = False) -> None:
        """Runs uv, with no second try."""
        run_uv(
            self.context,
            arguments,
            config=self._config(),
            root=self.root,
            subject=self.subject,
            extra_variables=extra_variables,
            quiet=quiet,
        )

    @property
    def _can_retry_without_cache(self) -> bool:
        # An untrusted attempt's cache starts empty, so a retry would change nothing.
        return self.context.trusted and not os.environ.get("UV_OFFLINE")

    def _retry_without_cache(
        self, *arguments: str | Path, extra_variables: Mapping[str, str], quiet: bool = False
    ) -> None:
        self.context.log.write_line("Trying again without uv's cache")
        self.run_once("--no-cache", *arguments, extra_variables=extra_variables, quiet=quiet)

    def _empty_cache(self) -> None:
        """Empties uv's cache once nobody is installing. This attempt has what it needs, so a failure is only logged."""
        cache = uv_cache_of(self.context)
        with self.context.lock_entry(cache, "use"):
            try:
                uv_cache.clean(cache)
            except OSError as error:
                self.context.log.write_line(str(error))

    def _config(self) -> str:
        """Returns the text of uv's configuration file, which lists the indexes in the order that uv tries them."""
        context = self.context
        matrix_links = [context.links_address(self._shared_if_local(link)) for link in self.local_indexes.find_links]
        other_links = [context.links_address(link) for link in (*self.more_links, *self._nightly_pages())]
        lines = [f"find-links = {_toml([*matrix_links, *other_links])}", 'index-strategy = "unsafe-first-match"']
        if self.indexes.prefers_links:
            for link in matrix_links:
                lines += ["[[index]]", f"url = {_toml(link)}", 'format = "flat"']
        for index in (*self.indexes.preferred, self.indexes.url):
            lines += ["[[index]]", f"url = {_toml(context.index_address(index))}"]
        lines.append("default = true")  # of the last index, which thereby replaces uv's own default
        return "\n".join(lines) + "\n"

    def _nightly_pages(self) -> list[str]:
        """Returns each nightly's own page, to use as a find-links page: no other package may come from that index."""
        if not self.indexes.nightly:
            return []
        return [f"{self.indexes.nightly.rstrip('/')}/{name}/" for name in self.nightlies]

    def _shared_if_local(self, link: str) -> str:
        return str(self.context.share(Path(link))) if link.startswith("/") else link


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
