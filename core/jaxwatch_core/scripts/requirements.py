"""Works out a script's requirements: from its PEP 723 block, from its `pip install` lines, or from its imports."""

import re
import shlex
import tomllib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.import_names import distribution_for, is_standard
from jaxwatch_core.model.requirements import as_requirement, is_accelerator_extra
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.scripts.syntax import Import, Need

INLINE_BLOCK = re.compile(r"^# /// script[ \t\r]*\n((?:#(?: .*|\r)?\n)*)# ///[ \t\r]*$", re.MULTILINE)
_PIP_FILE_OPTIONS = ("-r", "--requirement", "-c", "--constraint")
_PIP_OPTIONS_WITH_A_VALUE = re.compile(
    r"-[fit]|--(find-links|(extra-)?index(-url)?|target|prefix|(no|only)-binary|upgrade-strategy|progress-bar|python)"
)
_OLDEST_MINOR, _NEWEST_MINOR, _LAST_PATCH = 8, 30, 30


@dataclass(frozen=True)
class InlineMetadata:
    """What a script declares in a PEP 723 block."""

    dependencies: tuple[str, ...]
    requires_python: SpecifierSet


def inline_metadata(name: str, code: str) -> InlineMetadata | None:
    """Returns a script's PEP 723 block, or None if it has none. Raises UsageError if the block is not valid."""
    blocks = INLINE_BLOCK.findall(code)
    try:
        if len(blocks) > 1:
            raise ValueError("there are two such blocks")
        if not blocks and re.search(r"^# /// script[ \t]*$", code, re.MULTILINE):
            raise ValueError("no line `# ///` closes it")
        if not blocks:
            return None
        table = tomllib.loads("\n".join(line[2:] for line in blocks[0].splitlines()))
        dependencies = table.get("dependencies", [])
        if not isinstance(dependencies, list):
            raise ValueError("`dependencies` must be a list")
        for line in dependencies:
            Requirement(line)
        return InlineMetadata(tuple(dependencies), SpecifierSet(str(table.get("requires-python", ""))))
    except (ValueError, TypeError, InvalidSpecifier) as error:
        raise UsageError(f"The `# /// script` block of {name} is not valid: {str(error).splitlines()[0]}.") from None


def allows_python(requires_python: SpecifierSet, version: str) -> bool:
    """Whether a version such as 3.11.4, or any release of a minor version such as 3.11, meets a requirement."""
    releases = [version] if version.count(".") > 1 else [f"{version}.{patch}" for patch in range(_LAST_PATCH)]
    return any(requires_python.contains(release, prereleases=True) for release in releases)


def nearest_python(requires_python: SpecifierSet, own_minor: int) -> str | None:
    """Returns the minor version that meets a requirement and is nearest to `3.{own_minor}`, but is not that one."""
    minors = sorted(set(range(_OLDEST_MINOR, _NEWEST_MINOR)) - {own_minor}, key=lambda minor: abs(minor - own_minor))
    return next((f"3.{minor}" for minor in minors if allows_python(requires_python, f"3.{minor}")), None)


def requirements_of_pip_commands(commands: Iterable[Sequence[str]]) -> list[str]:
    """Returns what the arguments of some `pip install` commands ask for. For a package, the last command counts.

    It leaves out pip itself, local paths, words with a variable in them, and extras such as the cuda12 of jax[cuda12].
    """
    by_name: dict[str, str] = {}
    for arguments in commands:
        words = iter(arguments)
        for word in words:
            if word in _PIP_FILE_OPTIONS:
                line = shlex.join([word, next(words, "")])
                by_name[line] = line
            elif _PIP_OPTIONS_WITH_A_VALUE.fullmatch(word):
                next(words, None)
            elif re.match(r"(git\+)?https?://[^{$]*$", word):
                by_name[word] = word
            elif requirement := _named_requirement(word):
                requirement.extras = {extra for extra in requirement.extras if not is_accelerator_extra(extra)}
                by_name[requirement.name] = str(requirement)
    return [line for name, line in by_name.items() if name not in ("pip", "uv")]


def _named_requirement(text: str) -> Requirement | None:
    return None if text.endswith((".whl", ".tar.gz", ".zip")) else as_requirement(text)


def names_in(lines: Iterable[str]) -> set[str]:
    """Returns the packages that some requirements name. A repository's URL is taken to name its last part."""
    names: set[str] = set()
    for line in lines:
        if requirement := _named_requirement(line):
            names.add(requirement.name)
        elif repository := re.match(r"git\+\w+://[^/]*/(?:[^/@]*/)*([\w.-]+?)(?:\.git)?/?(?:[@#].*)?$", line):
            names.add(canonicalize_name(repository[1]))
    return names


def distributions_to_add(imports: Iterable[Import], provided: Collection[str]) -> dict[str, Import]:
    """Returns the distributions that these imports need besides the `provided` ones, each with its surest import."""
    needed: dict[str, Import] = {}
    for imported in sorted(imports, key=lambda imported: imported.need):
        if imported.need is not Need.OPTIONAL and not is_standard(imported.module):
            needed[distribution_for(imported.module)] = imported
    # Given dm-foo, `import foo` means that, and an unrelated package may have the name foo.
    unmatched = [name for name in provided if name not in needed]
    other_names = {re.sub(r"^(dm-|python-|py-?)|-(py|python|headless|cpu|nightly)$", "", name) for name in unmatched}
    # jax brings its own jaxlib.
    missing = (name for name in sorted(needed) if name not in provided and release_group(name) not in provided)
    return {name: needed[name] for name in missing if name not in other_names}
