"""uv, as resolver and installer. It tells a requirement that cannot be met from an index that cannot be reached."""

import json
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Indexes, Revision
from jaxwatch_core.model.requirements import PROJECT_ROOT, Listed, Uninstallable
from jaxwatch_core.model.text import clip
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.resolve.by_date import Query, Solution
from jaxwatch_core.verdict.judge import command_failure
from jaxwatch_worker.cache import uv_cache
from jaxwatch_worker.cache.integrity import HashMismatch, find_suspected_damage
from jaxwatch_worker.executors.base import Purpose
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import touch
from jaxwatch_worker.host.distributions import infos_in
from jaxwatch_worker.installer.interpreters import Interpreter
from jaxwatch_worker.installer.requirement_files import path_of
from jaxwatch_worker.source.git import is_git_outage
from jaxwatch_worker.workspace.context import AttemptContext

_OUTAGE = re.compile(
    r"error sending request|Request failed after|HTTP status server error|HTTP status client error \((408|429)"
    r"|operation timed out|network timeout|error decoding response",
    re.IGNORECASE,
)
_NOT_THE_PROJECTS_FAULT = re.compile(
    r"HTTP status client error|could not be queried|network was disabled"
    r"|No space left on device|Disk quota exceeded|Too many open files|Cannot allocate memory",
    re.IGNORECASE,
)
_CACHE_FAILED = re.compile(
    r"Failed to (write to|read from|initialize) (the )?(distribution |client )?cache|Hash mismatch", re.IGNORECASE
)
_BUILD_FAILED = re.compile(r"Failed to build `(?P<name>[^` =]+)|The build backend returned an error")
_ENTRY = re.compile(r"(?P<name>[\w.-]+)(?:==(?P<version>[^\s;\\]+)| @ (?P<url>\S+))")


class _Unexplained(Uninstallable):
    """A damaged cache could be the cause."""


class _CacheFailed(JaxwatchError):
    pass


class _NoBetter(Exception):
    """The cache was not at fault."""


@dataclass
class Installer:
    context: AttemptContext
    indexes: Indexes
    interpreter: Interpreter
    root: Path  # the project's, where relative requirements start
    revision: Revision
    nightlies: Collection[str] = ()
    more_links: Sequence[str] = ()
    listed: Listed = field(default_factory=Listed)  # what the suite's `requirements` ask for
    subject: str = "The project"  # that lies at `root`

    def uv(self, *arguments: str | Path, extra_variables: Mapping[str, str] = {}, quiet: bool = False) -> None:
        self._despite_damage(
            lambda *more: self.uv_once(*more, *arguments, extra_variables=extra_variables, quiet=quiet)
        )

    @property
    def _can_do_without_cache(self) -> bool:
        """An untrusted job's own starts empty."""
        return self.context.trusted and not os.environ.get("UV_OFFLINE")

    def _despite_damage(self, attempt: Callable[..., None]) -> None:
        """uv trusts its cache. A failure that is not a conflict counts only if it also happens without that."""
        try:
            return attempt()
        except (_Unexplained, _CacheFailed):
            if not self._can_do_without_cache:
                raise
        self.context.log.write_line("Trying again without uv's cache")
        attempt("--no-cache")
        self._empty_cache()
        return None

    @property
    def _cache(self) -> Path:
        return self.context.executor.tool_cache / "uv"

    def _empty_cache(self) -> None:
        """Empties uv's cache once no job is installing. This job has what it needs, so a failure is only logged."""
        with self.context.lock_entry(self._cache, "use"):
            try:
                uv_cache.clean(self._cache)
            except OSError as error:
                self.context.log.write_line(str(error))

    def _settings(self) -> str:
        """uv's configuration file."""
        # A nightly's own page serves as a find-links page, so no other package can come from that index.
        nightly = self.indexes.nightly
        pages = [f"{nightly.rstrip('/')}/{name}/" for name in self.nightlies] if nightly else []
        own_links = [self.context.links_address(self._reachable(link)) for link in self.local_indexes.find_links]
        links = [*own_links, *map(self.context.links_address, (*self.more_links, *pages))]
        lines = [f"find-links = {_toml(links)}", 'index-strategy = "unsafe-first-match"']
        for link in own_links if self.indexes.prefers_links else ():
            lines += ["[[index]]", f"url = {_toml(link)}", 'format = "flat"']
        for index in (*self.indexes.preferred, self.indexes.url):
            lines += ["[[index]]", f"url = {_toml(self.context.index_address(index))}"]
        return "\n".join([*lines, "default = true", ""])

    @property
    def local_indexes(self) -> Indexes:
        """The indexes, with each folder of the project's at its place in this job's copy."""
        links = [
            str(path_of(link, self.root)) if link.startswith(PROJECT_ROOT) else link for link in self.indexes.find_links
        ]
        return self.indexes.but(find_links=tuple(links))

    def uv_once(self, *arguments: str | Path, extra_variables: Mapping[str, str] = {}, quiet: bool = False) -> None:
        # Credentials go in a private file, where neither `ps` nor a build backend's environment shows them.
        with tempfile.NamedTemporaryFile("w", suffix=".toml", dir=self.context.folder, encoding="utf-8") as settings:
            settings.write(self._settings())
            settings.flush()
            options = [
                "--config-file",
                settings.name,
                "--cache-dir",
                str(self._cache),
                "--color",
                "never",
            ]
            found = variables.for_uv(self.context.executor.variables()) | {
                "UV_PYTHON_DOWNLOADS": "never",
                "UV_NO_WRAP": "1",
                **extra_variables,
            }
            command = [self.context.share(Path(find_uv_bin())), *options, *arguments]
            ending = self.context.run(command, found, self.root, Purpose.INSTALLING, quiet)
        touch(self._cache)
        if ending.code == 0:
            return
        said = ending.output[max(ending.output.find("error:"), 0) :].replace(self.root.as_uri(), ".").strip()
        if ending.timed_out or ending.killed_by or ending.memory_limit:
            raise JaxwatchError(command_failure("uv", ending).message)
        if _CACHE_FAILED.search(said):
            raise _CacheFailed(clip(" ".join(said.split()), 1000))
        if _OUTAGE.search(said) or is_git_outage(said):
            raise self.context.connection_error(clip(" ".join(said.split()), 1000))
        if _NOT_THE_PROJECTS_FAULT.search(said):
            raise JaxwatchError(clip(" ".join(said.split()), 1000))
        if build := _BUILD_FAILED.search(said):
            cause = command_failure(
                "the build", replace(ending, output=re.sub(r"(?m)^\s+", "", ending.output))
            ).headline
            is_named = build["name"] and not build["name"].startswith((".", "/", "file:"))
            raise _Unexplained(f"{build['name'] if is_named else self.subject} does not build: {cause}")
        kind = Uninstallable if "No solution found" in said else _Unexplained
        said = re.sub(r"error: No solution found[^\n]*\s*cause:", "", said)
        raise kind(clip(" ".join(said.split()), 1500))

    def _signed(self, text: str) -> str:
        """An untrusted build could read whatever uv is given."""
        return self.context.credentials.restore(text) if self.context.trusted else text

    def _reachable(self, link: str) -> str:
        return str(self.context.share(Path(link))) if link.startswith("/") else link

    def _file(self, folder: Path, name: str, lines: Iterable[str]) -> Path:
        path = folder / name
        path.write_text("".join(f"{self._signed(line)}\n" for line in lines), encoding="utf-8")
        return path

    def solve(self, query: Query, project: str | None, refresh: bool) -> Solution:
        """Resolves a query. With `refresh`, uv asks again about all that it has cached."""
        with tempfile.TemporaryDirectory(dir=self.context.folder) as name:
            folder = Path(name)
            # uv keeps what its output file already holds wherever it can, which makes these preferences.
            output = self._file(folder, "lock.txt", (f"{one}=={version}" for one, version in query.preferences.items()))
            arguments: list[str | Path] = [
                *("pip", "compile", self._file(folder, "requirements.in", query.requirements)),
                *("--constraints", self._file(folder, "constraints.txt", query.constraints)),
                # A test dependency may depend on the project in turn, and must get the one under test.
                *("--excludes", self._file(folder, "excludes.txt", [project] if project else [])),
                *("--output-file", output, "--python", self.interpreter.executable),
                *("--generate-hashes", "--no-header", "--annotation-style", "line", "--no-sources"),
                *self._resolver_options(refresh),
                *(f"--only-binary={package}" for package in query.binary_only),
            ]
            if query.cutoff:
                arguments.append(f"--exclude-newer={query.cutoff.isoformat()}")
                arguments += [f"--exclude-newer-package={package}=false" for package in query.exempt]
            self.with_links(query.find_links).uv(*arguments, quiet=True)
            return _parse_lock(output.read_text(encoding="utf-8"))

    def _resolver_options(self, refresh: bool) -> list[str]:
        options = [f"--no-binary={name}" for name in sorted(self.listed.no_binary)]
        options += [f"--only-binary={name}" for name in sorted(self.listed.only_binary)]
        if self.listed.prereleases:
            options.append("--prerelease=allow")
        if refresh:
            options.append("--refresh")
        return options

    def identified(self, releases: Sequence[Locked], refresh: bool) -> dict[str, Locked]:
        """Each release, with a digest of those of its files that this interpreter would install."""
        if not releases:
            return {}
        with tempfile.TemporaryDirectory(dir=self.context.folder) as name:
            pins = self._file(Path(name), "requirements.in", (f"{own.name}=={own.version}" for own in releases))
            output = Path(name, "pylock.toml")
            options = ["--no-deps", "--python", self.interpreter.executable, *self._resolver_options(refresh)]
            self.uv("pip", "compile", pins, "--output-file", output, *options, quiet=True)
            entries = {entry["name"]: entry for entry in tomllib.loads(output.read_text("utf-8"))["packages"]}
        found = {}
        for release in releases:
            wheels = entries[release.name].get("wheels")
            files = wheels or [entries[release.name]["sdist"]]
            hashes = {file.get("hashes", {}).get("sha256", "") for file in files}
            # Where the index lists none, uv has hashed the file that it would take.
            known = release.hashes if "" in hashes else sorted(f"sha256:{own}" for own in hashes)
            found[release.name] = release.but(content=digest(known) if known else "", from_source=not wheels)
        return found

    def with_links(self, pages: Sequence[str]) -> "Installer":
        """JAX's archives of old accelerator builds. A matrix with `find_links` of its own has chosen where to look."""
        return self if self.indexes.find_links else replace(self, more_links=[*self.more_links, *pages])

    def create_venv(self, folder: Path) -> Path:
        self.uv("venv", "--quiet", "--no-project", "--python", self.interpreter.executable, folder)
        return folder / "bin" / "python"

    def install(self, python: Path, *arguments: str | Path, extra_variables: Mapping[str, str] = {}) -> None:
        # Copies, since an edit to a linked file would reach the cache, and every later job.
        options = ["--quiet", "--link-mode", "copy", "--no-sources"]
        command, before = ["pip", "install", "--python", str(python), *options, *arguments], infos_in(python)

        suspects: list[set[HashMismatch]] = []

        def attempt(*without_cache: str) -> None:
            for info in infos_in(python) - before:
                shutil.rmtree(info)  # of the first attempt, whose files uv then writes over
            self.uv_once(*without_cache, *command, extra_variables=extra_variables)
            if self._can_do_without_cache:
                new, origin = infos_in(python) - before, (self.indexes, self.interpreter)
                suspects.append(find_suspected_damage(new, self.context, origin, just_fetched=bool(without_cache)))
                if suspects[0] and not without_cache:
                    raise _Unexplained("A package is damaged in uv's cache.")
                if len(suspects) > 1 and suspects[0] <= suspects[1]:
                    raise _NoBetter

        if "--no-cache" in arguments:
            return self.uv_once(*command, extra_variables=extra_variables)
        with suppress(_NoBetter):
            return self._despite_damage(attempt)

    def install_locked(self, python: Path, packages: Sequence[Locked]) -> None:
        lines = [package.requirement for package in packages]
        with tempfile.TemporaryDirectory(dir=self.context.folder) as folder:
            self.install(python, "--no-deps", "--requirements", self._file(Path(folder), "lock.txt", lines))

    def constraints(self, packages: Sequence[Locked]) -> Path:
        """A file that holds uv to these packages."""
        lines = [package.requirement for package in packages]
        return self._file(self.context.new_folder("constraints"), "constraints.txt", lines)

    @property
    def build_folders(self) -> dict[str, str]:
        """The variables that give a build the attempt's own home. Downloads keep the worker's, for its logins."""
        return {name: value for name, value in self.context.variables().items() if name in ("HOME", "TMPDIR")}

    def add_pip(self, python: Path) -> None:
        """Without it, a script's `pip install` would reach some other Python on this machine."""
        self.install(python, self.interpreter.pip_wheel or "pip")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse_lock(text: str) -> Solution:
    solution = {}
    for entry in re.split(r"\n(?=\S)", text):
        if found := _ENTRY.match(entry):
            name = canonicalize_name(found["name"])
            required_by = [one.strip() for one in entry.partition("# via")[2].split(",")]
            solution[str(name)] = Locked(
                name=name,
                version=found["version"] or "",
                hashes=tuple(re.findall(r"--hash=(\S+)", entry)),
                url=found["url"] and without_credentials(found["url"]),
                required_by=tuple(one for one in required_by if one and not one.startswith("-")),
            )
    return solution
