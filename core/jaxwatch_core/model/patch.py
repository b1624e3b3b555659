"""A patch: changes to some of a project's text files, which can be applied to them or shown as a unified diff."""

import difflib
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from pydantic import field_validator

from jaxwatch_core.model.base import JaxwatchError, Model

Texts = Mapping[str, str | None]  # the text of each file by its path, or None if there is no such file
_NO_FILE = "/dev/null"
_EMPTY_BLOB = "e69de29"  # git's id for an empty file, without which `patch` asks before it deletes one


class StalePatch(JaxwatchError):
    """A file is no longer as it was when the patch was made."""


def split_lines(text: str) -> list[str]:
    """Splits text as `patch` and git do: after each line feed, and not at form feeds or lone carriage returns."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _checksum(text: str | None) -> str | None:
    return None if text is None else hashlib.sha256(text.encode()).hexdigest()


class Hunk(Model):
    """Some changed lines with their context. Each starts with "-", "+" or " ", and keeps its own line end."""

    start: int  # how many lines of the old file come before it
    lines: tuple[str, ...]

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]


class FileChange(Model):
    """What a patch does to one file."""

    path: str  # from the project's root
    before: str | None  # the checksum of the file that it changes; None if it adds the file
    hunks: tuple[Hunk, ...]
    is_deleted: bool = False

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or {"..", ".git"} & set(parts) or re.search(r'[\x00-\x1f"\\]', path):
            raise ValueError(f"a patch cannot change {path!r}")
        return path

    @classmethod
    def between(cls, path: str, old: str | None, new: str | None) -> "FileChange":
        old_lines, new_lines = split_lines(old or ""), split_lines(new or "")
        hunks = []
        for group in difflib.SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes():
            lines = []
            for operation, old_start, old_end, new_start, new_end in group:
                lines += [(" " if operation == "equal" else "-") + line for line in old_lines[old_start:old_end]]
                lines += ["+" + line for line in new_lines[new_start:new_end] if operation != "equal"]
            hunks.append(Hunk(start=group[0][1], lines=lines))
        return cls(path=path, before=_checksum(old), hunks=hunks, is_deleted=new is None)

    def applied_to(self, text: str | None) -> str | None:
        """Returns the file's new text. It raises `StalePatch` unless `text` is the very text that was changed."""
        if _checksum(text) != self.before:
            raise StalePatch(f"{self.path} has changed since the patch was tested.")
        lines = split_lines(text or "")
        for hunk in reversed(self.hunks):
            lines[hunk.start : hunk.start + len(hunk.old)] = hunk.new
        return None if self.is_deleted else "".join(lines)

    @property
    def added_lines(self) -> dict[int, str]:
        """The text of each line that it adds, by its number in the new file."""
        added: dict[int, str] = {}
        shift = 0
        for hunk in self.hunks:
            kept = [line for line in hunk.lines if line[0] != "-"]
            added |= {number: line[1:] for number, line in enumerate(kept, hunk.start + shift + 1) if line[0] == "+"}
            shift += len(hunk.new) - len(hunk.old)
        return added

    def taken_from(self, text: str | None) -> str | None:
        """Returns the file's old text, given its new one."""
        lines = split_lines(text or "")
        for hunk in self.hunks:
            lines[hunk.start : hunk.start + len(hunk.new)] = hunk.old
        return None if self.before is None else "".join(lines)

    def diff_lines(self) -> Iterator[str]:
        end = "\t\n" if " " in self.path else "\n"  # `patch` ends a name at a space, unless a tab follows
        yield f"--- {_NO_FILE}\n" if self.before is None else f"--- a/{self.path}{end}"
        yield f"+++ {_NO_FILE}\n" if self.is_deleted else f"+++ b/{self.path}{end}"
        added = 0
        for hunk in self.hunks:
            yield f"@@ -{_range(hunk.start, len(hunk.old))} +{_range(hunk.start + added, len(hunk.new))} @@\n"
            for line in hunk.lines:
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            added += len(hunk.new) - len(hunk.old)

    def git_header(self) -> str:
        quote = '"' if " " in self.path else ""
        header = f"diff --git {quote}a/{self.path}{quote} {quote}b/{self.path}{quote}\n"
        if self.before is None:
            return f"{header}new file mode 100644\n"
        if not self.is_deleted:
            return header
        return f"{header}deleted file mode 100644\n" + ("" if self.hunks else f"index {_EMPTY_BLOB}..0000000\n")


def _range(lines_before: int, length: int) -> str:
    first = lines_before + 1 if length else lines_before
    return str(first) if length == 1 else f"{first},{length}"


class Patch(Model):
    """Changes to a project's files."""

    files: tuple[FileChange, ...] = ()

    @classmethod
    def between(cls, old: Texts, new: Texts) -> "Patch":
        """Returns the patch that gives each file of `new` its text there."""
        changed = sorted(path for path in new if old.get(path) != new[path])
        return cls(files=[FileChange.between(path, old.get(path), new[path]) for path in changed])

    def __bool__(self) -> bool:
        return bool(self.files)

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self.files]

    def applied_to(self, texts: Texts) -> dict[str, str | None]:
        """Returns the new text of each file that it changes, or raises `StalePatch`."""
        return {change.path: change.applied_to(texts.get(change.path)) for change in self.files}

    def taken_from(self, texts: Texts) -> dict[str, str | None]:
        """Returns the old text of each file that it has changed."""
        return {change.path: change.taken_from(texts.get(change.path)) for change in self.files}

    @property
    def diff(self) -> str:
        """The unified diff, for `patch -p1` or `git apply` at the project's root."""
        # Only git's headers can say that an empty file, such as an __init__.py, comes or goes.
        needs_headers = not all(change.hunks for change in self.files)
        parts = []
        for change in self.files:
            parts += [change.git_header()] if needs_headers else []
            parts += change.diff_lines() if change.hunks else []
        return "".join(parts)
