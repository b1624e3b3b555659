"""Chooses what to install for a project's tests, from the lists that it declares and from what its tests import.

One list is taken: the one that is named for tests, or else for development. Other lists give single packages that the
tests import. What is still lacking is a *guess*, which a worker must check against the index before it installs it.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.requirements import Metadata, as_requirement, is_accelerator_extra
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.resolve.needs.collection import PLUGIN_BY_FIXTURE, PytestCommand, conftests_for
from jaxwatch_core.resolve.needs.imports import SourceTree, is_own_helper, is_test_code
from jaxwatch_core.resolve.needs.lists import DeclaredList, lines_by_extra

# Tools for docs, linting, notebooks and releases, which lists for development mix in with what tests need.
_TOOLS = re.compile(
    r".*(sphinx|mkdocs|flake8|pylint|-theme|-stubs).*|myst-.*|mknotebooks|furo|pdoc3?|(hippo)?griffe|pymdown-extensions"
    r"|jupyter(lab|-book|text)?|notebook|docutils|numpydoc|pandoc"
    r"|autoflake|autopep8|bandit|black|codespell|isort|mypy|pre-commit|prek|pycodestyle|pydocstyle|pyflakes|pyink"
    r"|pyrefly|(based)?pyright|pytype|pyupgrade|ruff|ty|types-.*|yapf"
    r"|build|bump.*|commitizen|coveralls|codecov|flit|hatch|nox|pip-tools|poetry|tox(-.*)?|twine"
)
# Each is a download of hundreds of megabytes or more, or brings one that is.
_HEAVY = re.compile(
    r"(py)?torch.*|tensorflow(?!-probability).*|tf-.*|tf2.*|lightning|pyro-ppl|timm|vllm"
    r"|nvidia-.*|cupy.*|(jax-)?triton|libtpu.*|.*-(cuda|cu1|rocm)\d*(-.*)?"
)
_CAPS = ("<", "<=", "==", "===", "~=")


class Proposal(Model):
    """What a project's files say that its tests need."""

    needs: SuiteNeeds = SuiteNeeds()
    base: SuiteNeeds = SuiteNeeds()  # the part of it that stands for the project's dependencies
    origin: str = ""  # the list that most of it is from
    left_out: tuple[str, ...] = ()  # of that list
    lines: tuple[str, ...] = ()  # all of `needs`, spelt out
    essential: tuple[str, ...] = ()  # the declared packages that the tests cannot run without
    singles: tuple[str, ...] = ()  # the lines that come from other lists, since the tests import their packages
    guesses: tuple[str, ...] = ()  # packages that the tests need, and that the project names nowhere

    def without_optional(self, names: Collection[str]) -> "Proposal":
        """Returns the proposal without those of some packages that its list has, and that the tests can run without."""
        optional = [
            name for name in names_in(self.lines) if name not in self.essential and not name.startswith("pytest")
        ]
        dropped = [name for name in optional if name in names]
        if not dropped:
            return self
        lines = tuple(line for line in self.lines if set(names_in([line])).isdisjoint(dropped))
        needs = self.base.plus(SuiteNeeds(requirements=lines))
        return self.but(needs=needs, lines=lines, left_out=(*self.left_out, *dropped))

    def without(self, names: Collection[str]) -> "Proposal":
        """Returns the proposal without those of some packages that it has only because the tests import them."""
        dropped = [line for line in self.singles if any(name in names for name in names_in([line]))]
        return self.but(
            needs=self.needs.but(requirements=tuple(line for line in self.needs.requirements if line not in dropped)),
            lines=tuple(line for line in self.lines if line not in dropped),
            essential=tuple(name for name in self.essential if name not in names_in(dropped)),
            guesses=tuple(name for name in self.guesses if name not in names),
        )


@dataclass(frozen=True)
class Usage:
    """The distributions that a suite's tests use, by their likely names."""

    required: set[str]
    optional: set[str]
    may_be_guessed: set[str]
    by_other_tests: Collection[str] = ()  # which the suite does not collect


def usage_of(tree: SourceTree, command: PytestCommand, metadata: Metadata | None) -> Usage:
    """Returns what the tests that a command collects use, directly or through the project's own code."""
    tests = command.test_files(tree.paths)
    reach = tree.reach([*tests, *conftests_for(tests, tree.paths)])
    parsed = [tree.imports_of(path) for path in reach.files]
    fixtures = {name for file in parsed for name in file.arguments} - {name for file in parsed for name in file.defined}
    plugins = {plugin for plugin in command.plugins() if not tree.has_module(plugin.replace("-", "_"))}
    plugins |= {PLUGIN_BY_FIXTURE[name] for name in fixtures & PLUGIN_BY_FIXTURE.keys()}
    modules = {module: files for module, files in reach.required.items() if not is_own_helper(module)}
    required = {distribution_for(module) for module in modules}
    if metadata is None:
        guessable = required
    else:
        # A package that cannot be imported without an undeclared one is broken for its users, and a guess would hide
        # that. jax is the exception: many packages leave it to the user, who must choose its build.
        test_code = {path for path in reach.files if is_test_code(path)} | command.named_as_tests(tests)
        in_tests = {distribution_for(module) for module, files in modules.items() if files & test_code}
        guessable = (in_tests - _needed_to_import(tree, reach.files - test_code)) | (required & {"jax"})
    others = tree.reach(set(PytestCommand(".", command.settings).test_files(tree.paths)) - set(tests))
    return Usage(
        required=required | plugins,
        optional=set(map(distribution_for, reach.optional)),
        may_be_guessed=guessable | plugins,
        by_other_tests=set(map(distribution_for, others.required)),
    )


def _needed_to_import(tree: SourceTree, files: Collection[str]) -> set[str]:
    """Returns the distributions that the project's top-level modules, among these files, import at once."""
    top_level = re.compile(r"(src/)?\w+(/__init__)?\.py")
    modules = [path for path in files if top_level.fullmatch(path)]
    return set(map(distribution_for, tree.reach(modules).required))


def provides(distribution: str, guess: str) -> bool:
    """Whether a distribution is likely to be the one that a name was guessed for, as tensorflow-cpu for tensorflow."""
    return bool(
        re.fullmatch(rf"(dm-|python-|py-?)?{re.escape(guess)}(-(py|python|cpu|nightly|headless))?", distribution)
    )


def _is_among(distribution: str, guesses: Iterable[str]) -> bool:
    return any(provides(distribution, guess) for guess in guesses)


def named_for_tests(names: Iterable[str]) -> list[str]:
    """Returns the names of lists that say "test", or else those that say "dev", shortest first."""
    names = sorted(names, key=len)
    for word in ("test", "dev(elop|elopment)?"):
        has_the_word = re.compile(rf"(^|[\W_]){word}(s|ing)?($|[\W_])", re.IGNORECASE)
        if named := list(filter(has_the_word.search, names)):
            return named
    return []


def _for_tests(lists: Sequence[DeclaredList]) -> DeclaredList | None:
    """Returns the list that is likeliest to hold the test requirements. "tests" beats "dev", and "test-gpu" too."""
    names = named_for_tests(listed.name for listed in lists if listed.lines)
    named = [listed for listed in lists if listed.lines and listed.name in names]
    return min(named, key=lambda listed: (listed.key is None, len(listed.name)), default=None)


def _spelt_out(lines: Iterable[str], metadata: Metadata | None, taken: set[str]) -> Iterator[str]:
    """Yields a list's lines, with each that names the project's own extras replaced by theirs."""
    for line in lines:
        requirement = as_requirement(line)
        if not (metadata and requirement and requirement.name == canonicalize_name(metadata.name)):
            yield line
            continue
        for extra in sorted(set(map(canonicalize_name, requirement.extras)) - taken):
            taken.add(extra)
            yield from _spelt_out(lines_by_extra(metadata).get(extra, ()), metadata, taken)


def _adapted(line: str, usage: Usage, dependencies: Collection[str], takes_urls: bool) -> str | None:
    """Returns a line of a list as it is to be installed, or None if the tests can do without it."""
    requirement = as_requirement(line)
    if requirement is None:
        return line if takes_urls else None
    name, is_required = requirement.name, _is_among(requirement.name, usage.required)
    may_be_used = name.startswith("pytest") or _is_among(name, usage.optional)
    is_for_something_else = _TOOLS.fullmatch(name) or _is_among(name, usage.by_other_tests)
    if not is_required and ((is_for_something_else and not may_be_used) or _HEAVY.fullmatch(name)):
        return None
    if requirement.url and not takes_urls:
        return name if is_required else None
    extras = {extra for extra in requirement.extras if not is_accelerator_extra(extra)}
    # A cap that only the tests have would hide from them the releases that users get.
    is_under_test = name in dependencies or release_group(name) == "jax"
    bounds = [bound for bound in requirement.specifier if not (is_under_test and bound.operator in _CAPS)]
    if extras == requirement.extras and len(bounds) == len(requirement.specifier):
        return line
    changed = Requirement(name + ",".join(map(str, bounds)))
    changed.extras, changed.marker = extras, requirement.marker
    return str(changed)


def _adds_nothing(line: str, dependencies: Iterable[str]) -> bool:
    """Whether one of the project's dependencies already asks for all that a line does."""
    wanted = as_requirement(line)
    return wanted is not None and any(
        dependency.name == wanted.name
        and dependency.marker in (None, wanted.marker)
        and wanted.url in (None, dependency.url)
        and wanted.extras <= dependency.extras
        and set(wanted.specifier) <= set(dependency.specifier)
        for dependency in filter(None, map(as_requirement, dependencies))
    )


def names_in(lines: Iterable[str]) -> list[str]:
    """Returns the packages that some requirements name, in order."""
    return [requirement.name for requirement in map(as_requirement, lines) if requirement]


def propose(
    metadata: Metadata | None, base: DeclaredList | None, lists: Sequence[DeclaredList], usage: Usage, takes_urls: bool
) -> Proposal:
    """Returns what to install for the tests.

    `base` is the requirements.txt that stands for the dependencies of a project that declares none, and is taken as it
    is. Without `takes_urls`, everything comes from the index, as it does for whoever installs a published release.
    """
    for_users = [*lines_by_extra(metadata)[""], *(base.lines if base else ())]
    dependencies = names_in(for_users)
    chosen = _for_tests(lists)
    listed = list(dict.fromkeys(_spelt_out(chosen.lines if chosen else (), metadata, set())))
    adapted = {line: _adapted(line, usage, dependencies, takes_urls) for line in listed}
    kept = [line for line in adapted.values() if line]
    covered = {*dependencies, *names_in(kept), "pytest", canonicalize_name(metadata.name if metadata else "")}
    declared = (line for other in lists for line in other.lines)
    by_name = {name: line for line in reversed(list(declared)) for name in names_in([line])}
    singles, guesses = [], []
    for name in sorted(usage.required):
        if any(provides(other, name) for other in covered):
            continue
        if line := next((line for other, line in sorted(by_name.items()) if provides(other, name)), None):
            singles.append(_adapted(line, usage, dependencies, takes_urls) or line)
        elif name in usage.may_be_guessed:
            guesses.append(name)
    needs = for_the_project = base.key if base and base.key else SuiteNeeds()
    if chosen and chosen.key and kept == listed:
        needs = needs.plus(chosen.key).plus(SuiteNeeds(requirements=tuple(singles)))
    else:
        # A list for development often includes the file of dependencies, and a copy of those would go stale.
        for_tests = [line for line in kept if not _adds_nothing(line, for_users)]
        needs = needs.plus(SuiteNeeds(requirements=(*for_tests, *singles)))
    return Proposal(
        needs=needs,
        base=for_the_project,
        origin=chosen.origin if chosen else "",
        left_out=tuple(names_in(line for line in listed if not adapted[line])),
        lines=(*kept, *singles),
        essential=tuple(name for name in names_in([*kept, *singles]) if _is_among(name, usage.required)),
        singles=tuple(singles),
        guesses=tuple(guesses),
    )


def propose_for_import(tree: SourceTree, modules: Iterable[str]) -> Proposal:
    """Returns what an import check needs: nothing, or jax for a package that leaves it to its users to install that."""
    files = [file for module in modules if tree.has_module(module) for file in tree.files_behind(module)]
    return Proposal(guesses=("jax",) if "jax" in map(distribution_for, tree.reach(files).required) else ())
