"""Reads a suite's `requirements`, and the requirements files that they name, with pip's own parser."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from optparse import Values
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement

from jaxwatch_core.model.requirements import (
    PROJECT_ROOT,
    ListedRequirements,
    Uninstallable,
    UnnamedRequirement,
    parse_requirement,
)

_URL = re.compile(r"[a-z][a-z0-9+]*:")
_WEB = ("http://", "https://")
_ARCHIVE = re.compile(r"[^\s@]+\.(whl|zip|tgz|tar(\.\w+)?)\b")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_WITH_EXTRAS = re.compile(r"(?P<location>.*?)\s*(?:\[(?P<extras>[^\[\]/]*)\])?")
_ROOT_VARIABLE = PROJECT_ROOT.removeprefix("file://")


@dataclass
class RequirementsReader:
    """Reads requirements for one copy of a project. Paths start from its root, as for a pip that is run there.

    A path inside the copy becomes a URL that starts with PROJECT_ROOT, so that the lock suits any later attempt.
    Untrusted requirements may name no path outside the copy, and no requirements file on the web.
    """

    root: Path
    tree: Path | None = None  # the top of the attempt's copy, if that holds more than the project
    origin: Path | None = None  # the project's own folder, beside which lies whatever the copy lacks
    trusted: bool = True
    variables: Mapping[str, str] = field(default_factory=dict)  # for ${NAME}
    fetch: Callable[[str], bytes] | None = None  # for `-r URL`

    def read(self, lines: Sequence[str]) -> ListedRequirements:
        """Returns all that these lines ask for, following `-r` and `-c`. A mistake in them raises Uninstallable."""
        listed = ListedRequirements()
        for line in lines:
            self._read_line(line, listed, (), is_constraint=False)
        return listed

    def url_for(self, location: str) -> str:
        """Returns the URL that a lock holds for a path or a URL."""
        if _URL.match(location) and not location.startswith("file:"):
            return location
        path = self.locate(_path_in(location))
        if not path.exists():
            raise Uninstallable(f"'{location}' names no file or folder. Paths start from the project's root.")
        return self._url_of(path)

    def locate(self, name: str) -> Path:
        """Returns where a path leads: into the attempt's copy, or else to its place beside the project's own folder."""
        path = Path(os.path.normpath(self.root / name))
        if not self.trusted and not self._is_in_the_copy(path.resolve()):
            raise Uninstallable(f"{name} is outside the project.")
        if self.origin and not self._is_in_the_copy(path):
            return Path(os.path.normpath(self.origin / name))
        return path

    def _is_in_the_copy(self, path: Path) -> bool:
        return path.is_relative_to(self.tree or self.root)

    def _url_of(self, path: Path) -> str:
        if path in (self.root, self.origin):
            return PROJECT_ROOT
        if self._is_in_the_copy(path):
            return f"{PROJECT_ROOT}/{quote(os.path.relpath(path, self.root))}"
        return path.as_uri()

    def _read_line(self, line: str, listed: ListedRequirements, files: tuple[str, ...], is_constraint: bool) -> None:
        """Adds one line to `listed`. `files` are the requirements files that are being read, outermost first."""
        # Not pip's own expansion, which would give a project all of the worker's variables.
        line = _VARIABLE.sub(lambda match: self.variables.get(match[1]) or match[0], line)
        text, options = _split_options(line, files[-1] if files else "requirements")
        editable, hashes = None, []
        if options:
            self._apply_options(options, listed, files, is_constraint)
            editable = options.editables[0] if options.editables else None
            hashes = (options.hashes or {}).get("sha256", [])
        if not (editable or text):
            return
        try:
            requirement = self._parse(editable or text, is_editable=bool(editable))
        except Uninstallable as error:
            raise Uninstallable(f"{files[-1]}: {error}" if files else str(error)) from None
        if editable and requirement.url:
            listed.editable.add(requirement.url)
        if hashes and isinstance(requirement, Requirement):
            listed.hashes[requirement] = {f"sha256:{digest}" for digest in hashes}
        if not is_constraint:
            listed.requirements.append(requirement)
        elif isinstance(requirement, Requirement):
            listed.constraints.append(requirement)

    def _apply_options(
        self, options: Values, listed: ListedRequirements, files: tuple[str, ...], is_constraint: bool
    ) -> None:
        """Follows one line of options, such as `-r` or `--index-url`. `files` are those being read, outermost first."""
        current_file = files[-1] if files else ""
        for name in options.requirements:
            self._read_file(_beside(current_file, name), listed, files, is_constraint)
        for name in options.constraints:
            self._read_file(_beside(current_file, name), listed, files, is_constraint=True)
        listed.prereleases |= bool(options.pre)
        listed.no_binary |= options.format_control.no_binary
        listed.only_binary |= options.format_control.only_binary
        listed.no_index |= bool(options.no_index)
        listed.index = options.index_url or listed.index
        listed.extra_indexes += options.extra_index_urls
        for link in options.find_links:
            if location := self._locate_links(link, current_file):
                listed.find_links.append(location)

    def _locate_links(self, link: str, current_file: str) -> str | None:
        """Returns where a `--find-links` leads: beside its file, or else from the root. As for pip, nowhere is fine."""
        if link.startswith(_WEB):
            return link
        for name in (_beside(current_file, _path_in(link)), _path_in(link)):
            path = self.locate(name)
            # The worker follows a page's links, so untrusted code may name only a folder.
            if path.is_dir() or (self.trusted and path.exists()):
                return self._url_of(path) if self._is_in_the_copy(path) else str(path)
        return None

    def _read_file(self, name: str, listed: ListedRequirements, files: tuple[str, ...], is_constraint: bool) -> None:
        from pip._internal.req import req_file  # slow to import

        if name in files:
            raise Uninstallable(f"{name} includes itself.")
        try:
            text = req_file._decode_req_file(self._content_of(name), name)
        except (OSError, UnicodeDecodeError, LookupError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise Uninstallable(f"The project's {name} cannot be read: {reason}.") from None
        for _, line in req_file.ignore_comments(req_file.join_lines(enumerate(text.splitlines(), start=1))):
            self._read_line(line, listed, (*files, name), is_constraint)

    def _content_of(self, name: str) -> bytes:
        if not name.startswith(_WEB):
            return self.locate(name).read_bytes()
        if self.fetch and self.trusted:
            return self.fetch(name)
        raise Uninstallable(f"{name} is outside the project.")

    def _parse(self, text: str, is_editable: bool) -> Requirement | UnnamedRequirement:
        """Parses a requirement that has a name, such as `jax>=0.5` or `lib @ URL`, or that is only a path or a URL."""
        named = None if _ARCHIVE.match(text) else _as_named(text)  # `lib-1.0.tar.gz` is a valid name too
        if named and named.url:
            named.url = self.url_for(named.url)
            return named
        if is_editable:
            return self._parse_unnamed(text)
        if named:
            return named
        if "/" in text or text.startswith(".") or _URL.match(text) or _ARCHIVE.match(text):
            return self._parse_unnamed(text)
        return parse_requirement(text)  # which raises, and says what is wrong with it

    def _parse_unnamed(self, text: str) -> UnnamedRequirement:
        """Parses a path or a URL, with any extras and marker: `./lib[test] ; python_version < "3.12"`."""
        separator = "; " if _URL.match(text) else ";"  # a URL may hold a semicolon
        location, _, marker = text.partition(separator)
        parts = _WITH_EXTRAS.fullmatch(location.strip())
        assert parts
        extras = tuple(re.findall(r"[^,\s]+", parts["extras"] or ""))
        try:
            return UnnamedRequirement(
                self.url_for(parts["location"]), extras, Marker(marker) if marker.strip() else None
            )
        except InvalidMarker as error:
            raise Uninstallable(f"'{text}' is not a valid requirement: {str(error).splitlines()[0]}") from None


def path_of(url: str, root: Path) -> Path | None:
    """Returns the file or folder that a URL of a lock names, for the project at `root`, or None for a remote URL."""
    return Path(os.path.normpath(root / _path_in(url))) if url.startswith("file:") else None


def _path_in(location: str) -> str:
    """Turns a path or a `file:` URL into a path, with the project's root as `.`."""
    if location.startswith("file:"):
        without_scheme = re.sub(r"^file:(//(localhost)?)?", "", location)
        location = unquote(without_scheme.partition("#")[0])
    return location.replace(_ROOT_VARIABLE, ".")


def _beside(file: str, name: str) -> str:
    """Resolves a name that is written in a requirements file against that file's own path or URL."""
    if file.startswith(_WEB) or name.startswith(_WEB):
        return urljoin(file, name)
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), _path_in(name)))


def _as_named(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _split_options(line: str, file: str) -> tuple[str, Values | None]:
    """Splits a line into its requirement, which may be empty, and its options, such as `-r` or `--hash`."""
    if not re.search(r"(^|\s)-", line):
        return line, None
    from pip._internal.req import req_file  # slow to import

    try:
        text, options = req_file.get_line_parser(None)(line.replace("\t", " "))
    except req_file.OptionParsingError as error:
        raise Uninstallable(f"'{line}' in {file} is not valid: {error.msg.rpartition('error: ')[2].strip()}") from None
    return text.strip(), options
