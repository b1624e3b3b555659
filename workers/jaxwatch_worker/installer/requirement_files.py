"""Reads a suite's `requirements`, and the requirements files that they name, with pip's own parser."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from optparse import Values
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement

from jaxwatch_core.model.requirements import PROJECT_ROOT, Listed, Uninstallable, Unnamed, parse_requirement

_URL = re.compile(r"[a-z][a-z0-9+]*:")
_WEB = ("http://", "https://")
_ARCHIVE = re.compile(r"[^\s@]+\.(whl|zip|tgz|tar(\.\w+)?)\b")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_EXTRAS = re.compile(r"(.*?)\s*(?:\[([^\[\]/]*)\])?")
_ROOT_VARIABLE = PROJECT_ROOT.removeprefix("file://")


@dataclass
class RequirementsReader:
    """Paths start from the project's root, as they do for a pip that is run there."""

    root: Path
    tree: Path | None = None  # the job's copy, if that holds more than the project
    origin: Path | None = None  # the project's own folder, beside which lies whatever the copy lacks
    trusted: bool = True
    variables: Mapping[str, str] = field(default_factory=dict)  # for ${NAME}
    fetch: Callable[[str], bytes] | None = None  # for `-r URL`

    def read(self, lines: Sequence[str]) -> Listed:
        listed = Listed()
        self._read_lines(lines, listed, (), is_constraint=False)
        return listed

    def _read_lines(self, lines: Iterable[str], listed: Listed, files: tuple[str, ...], is_constraint: bool) -> None:
        """`files` are those being read, outermost first."""
        for written in lines:
            # Not pip's own expansion, which would give a project all of the worker's variables.
            line = _VARIABLE.sub(lambda found: self.variables.get(found[1]) or found[0], written)
            text, options = _split_options(line, files[-1] if files else "requirements")
            if options:
                self._follow_options(options, listed, files, is_constraint)
            editable = options.editables[0] if options and options.editables else None
            if not (editable or text):
                continue
            try:
                requirement = self._requirement(editable or text, is_editable=bool(editable))
            except Uninstallable as error:
                raise Uninstallable(f"{files[-1]}: {error}" if files else str(error)) from None
            if editable and requirement.url:
                listed.editable.add(requirement.url)
            if options and isinstance(requirement, Requirement) and (known := (options.hashes or {}).get("sha256")):
                listed.hashes[requirement] = {f"sha256:{digest}" for digest in known}
            if not is_constraint:
                listed.requirements.append(requirement)
            elif isinstance(requirement, Requirement):
                listed.constraints.append(requirement)

    def _follow_options(self, options: Values, listed: Listed, files: tuple[str, ...], is_constraint: bool) -> None:
        current = files[-1] if files else ""
        for name in options.requirements:
            self._read_file(_beside(current, name), listed, files, is_constraint)
        for name in options.constraints:
            self._read_file(_beside(current, name), listed, files, is_constraint=True)
        listed.prereleases |= bool(options.pre)
        listed.no_binary |= options.format_control.no_binary
        listed.only_binary |= options.format_control.only_binary
        listed.no_index |= bool(options.no_index)
        listed.index = options.index_url or listed.index
        listed.extra_indexes += options.extra_index_urls
        for link in options.find_links:
            if link.startswith(_WEB):
                listed.find_links.append(link)
                continue
            # As for pip: beside the file or else from the root, and a folder that is not there is passed over.
            folders = (self.locate(path) for path in (_beside(current, _path_in(link)), _path_in(link)))
            # The worker follows a page's links, so untrusted code may name only a folder.
            if folder := next(filter(Path.exists if self.trusted else Path.is_dir, folders), None):
                listed.find_links.append(self._url_of(folder) if self._is_copied(folder) else str(folder))

    def _read_file(self, name: str, listed: Listed, files: tuple[str, ...], is_constraint: bool) -> None:
        from pip._internal.req import req_file  # slow to import

        if name in files:
            raise Uninstallable(f"{name} includes itself.")
        try:
            if not name.startswith(_WEB):
                content = self.locate(name).read_bytes()
            elif self.fetch and self.trusted:
                content = self.fetch(name)
            else:
                raise Uninstallable(f"{name} is outside the project.")
            text = req_file._decode_req_file(content, name)
        except (OSError, UnicodeDecodeError, LookupError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise Uninstallable(f"The project's {name} cannot be read: {reason}.") from None
        lines = req_file.ignore_comments(req_file.join_lines(enumerate(text.splitlines(), start=1)))
        self._read_lines([line for _, line in lines], listed, (*files, name), is_constraint)

    def _requirement(self, text: str, is_editable: bool) -> Requirement | Unnamed:
        named = None if _ARCHIVE.match(text) else _as_named(text)
        if named and named.url:
            named.url = self.url_for(named.url)
            return named
        looks_like_a_location = "/" in text or text.startswith(".") or _URL.match(text) or _ARCHIVE.match(text)
        if not is_editable and (named or not looks_like_a_location):
            return named or parse_requirement(text)  # which says what is wrong with it
        location, _, marker = text.partition("; " if _URL.match(text) else ";")
        parts = _EXTRAS.fullmatch(location.strip())
        assert parts
        extras = tuple(re.findall(r"[^,\s]+", parts[2] or ""))
        try:
            return Unnamed(self.url_for(parts[1]), extras, Marker(marker) if marker.strip() else None)
        except InvalidMarker as error:
            raise Uninstallable(f"'{text}' is not a valid requirement: {str(error).splitlines()[0]}") from None

    def url_for(self, location: str) -> str:
        """The URL that a lock holds for a path or a URL."""
        if _URL.match(location) and not location.startswith("file:"):
            return location
        if not (path := self.locate(_path_in(location))).exists():
            raise Uninstallable(f"'{location}' names no file or folder. Paths start from the project's root.")
        return self._url_of(path)

    def _is_copied(self, path: Path) -> bool:
        return path.is_relative_to(self.tree or self.root)

    def locate(self, name: str) -> Path:
        """Where a path leads: into the job's copy, or else to the project's own surroundings."""
        path = Path(os.path.normpath(self.root / name))
        if not self.trusted and not self._is_copied(path.resolve()):
            raise Uninstallable(f"{name} is outside the project.")
        return Path(os.path.normpath(self.origin / name)) if self.origin and not self._is_copied(path) else path

    def _url_of(self, path: Path) -> str:
        if path in (self.root, self.origin):
            return PROJECT_ROOT
        return f"{PROJECT_ROOT}/{quote(os.path.relpath(path, self.root))}" if self._is_copied(path) else path.as_uri()


def path_of(url: str, root: Path) -> Path | None:
    """The file or folder that a URL of a lock names, if it names one."""
    return Path(os.path.normpath(root / _path_in(url))) if url.startswith("file:") else None


def _path_in(location: str) -> str:
    if location.startswith("file:"):
        location = unquote(re.sub(r"^file:(//(localhost)?)?", "", location).partition("#")[0])
    return location.replace(_ROOT_VARIABLE, ".")


def _beside(file: str, name: str) -> str:
    """Where a name leads that stands in a requirements file."""
    if file.startswith(_WEB) or name.startswith(_WEB):
        return urljoin(file, name)
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), _path_in(name)))


def _as_named(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _split_options(line: str, file: str) -> tuple[str, Values | None]:
    if not re.search(r"(^|\s)-", line):
        return line, None
    from pip._internal.req import req_file  # slow to import

    try:
        text, options = req_file.get_line_parser(None)(" ".join(line.split("\t")))
    except req_file.OptionParsingError as error:
        raise Uninstallable(f"'{line}' in {file} is not valid: {error.msg.rpartition('error: ')[2].strip()}") from None
    return text.strip(), options
