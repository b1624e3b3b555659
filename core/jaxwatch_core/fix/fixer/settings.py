"""Finds the changes outside Python code that make tests pass without mending anything."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from jaxwatch_core.fix.fixer.evasions import SELECTS, SILENCES
from jaxwatch_core.model.config_files import PACKAGING_FILES, pytest_settings_in
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.specifiers import caps_in, exclusions_in, from_poetry, is_version
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.requirement_edits.in_toml import lists_in_script
from jaxwatch_core.requirement_edits.merge import admits, implies
from jaxwatch_core.requirement_edits.project_lists import ProjectLists
from jaxwatch_core.requirement_edits.written import Role

_DOCUMENTS = (".md", ".rst")
_OPTIONS = {
    SILENCES: re.compile(r"PYTHONWARNINGS|-W\s*['\"]?ignore|--disable-warnings|no:warnings"),
    SELECTS: re.compile(r"PYTEST_ADDOPTS|--deselect|--ignore\b|\bpytest11\b|known_failures"),
}
# An example, and the output that doctest expects of it.
_DOCTEST = re.compile(r"(?m)^[ \t]*>>>.*\n(?:[ \t]*\.\.\..*\n)*((?:[ \t]*(?!>>>|\"\"\"|'''|```)\S.*\n)*)")


def changed_settings(path: str, old: str | None, new: str | None) -> Iterator[str]:
    """Yields an objection to each change in how pytest, or a script that starts it, runs the tests."""
    name = posixpath.basename(path)
    before, after = (None if text is None else pytest_settings_in(name, text) for text in (old, new))
    if (before is None) != (after is None) and not (before or after):
        yield f"In {path}, it {SELECTS}: pytest would take its settings from another file."
    before, after = before or {}, after or {}
    for key in sorted((before.keys() | after.keys()) - {"markers"}):
        if before.get(key) != after.get(key):
            yield f"In {path}, it {SILENCES if key == 'filterwarnings' else SELECTS}: `{key}`."
    if name in ("matrix.yaml", "matrix.yml"):
        yield f"It changes {path}, which decides what is tested and which failures are known."
    elif not path.endswith((".py", *_DOCUMENTS)) and before == after:
        for fault, option in _OPTIONS.items():
            added = Counter(option.findall(new or "")) - Counter(option.findall(old or ""))
            yield from (f"In {path}, it {fault}: `{text}`." for text in added)


def changed_doctests(path: str, old: str, new: str) -> Iterator[str]:
    """Yields an objection if an example's expected output is gone, or an example is newly skipped."""
    before, after = (Counter(" ".join(output.split()) for output in _DOCTEST.findall(text)) for text in (old, new))
    del before[""]
    if before - after:
        yield f"In {path}, it deletes or changes the expected output of a doctest."
    if new.count("+SKIP") > old.count("+SKIP"):
        yield f"In {path}, it skips a doctest."


def new_caps(path: str, old: str, new: str, culprit: Culprit) -> Iterator[str]:
    """Yields an objection to each new bound that keeps out the culprit, or any later release of its package."""
    before = _limits(path, old, culprit)
    for package, limit in _limits(path, new, culprit):
        if not any(name == package and implies(earlier, limit) for name, earlier in before):
            yield f"In {path}, it adds the bound {package}{limit}, which only postpones the breakage."


def _limits(path: str, text: str, culprit: Culprit) -> list[tuple[str, str]]:
    """Returns a file's caps on the culprit's package and those released with it, and its exclusions of the culprit."""
    name = posixpath.basename(path)
    project = ProjectLists([name], lambda _: text)
    if name in PACKAGING_FILES:
        lists = project.packaged()
    elif name.endswith(".py"):
        lists = list(lists_in_script(project.file(name)))
    else:
        lists = [] if name.endswith(_DOCUMENTS) else project.in_file(name, Role.FILE)
    bad = culprit.first_bad if culprit.first_bad and is_version(culprit.first_bad) else None
    limits = []
    for entry in (entry for listed in lists for entry in listed.entries):
        if release_group(entry.package) == release_group(culprit.package):
            bounds = from_poetry(entry.bounds)
            exclusions = [clause for clause in exclusions_in(bounds) if bad and not admits(clause, bad)]
            limits += [(entry.package, limit) for limit in (*caps_in(bounds), *exclusions)]
    return limits
