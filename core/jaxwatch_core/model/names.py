"""The upstream names that a source uses, the conditions under which it does, and what a release says of each.

A *lookup* is a name as Python reaches it. Before its colon is the module to import, and after it are the attributes to
take: `jax.numpy:` is a module, `jax:numpy.clip` a function, and `jax:numpy.clip(a_min=)` one of its keywords. Each
module, attribute and keyword on the way is a *step*.
"""

from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.import_names import distribution_for


def split_lookup(lookup: str) -> tuple[str, list[str], str | None]:
    """Returns a lookup's module, its attributes and its keyword."""
    path, _, keyword = lookup.removesuffix("=)").partition("(")
    module, _, attributes = path.partition(":")
    return module, attributes.split(".") if attributes else [], keyword or None


def dotted_name(lookup: str, steps: int | None = None) -> str:
    """Returns a lookup as people write it, such as `jax.numpy.clip(a_min=)`, or only its first `steps` steps."""
    module, attributes, keyword = split_lookup(lookup)
    parts = [*module.split("."), *attributes]
    reaches_keyword = keyword and (steps is None or steps > len(parts))
    return ".".join(parts[:steps]) + (f"({keyword}=)" if reaches_keyword else "")


def steps_of(lookup: str) -> list[str]:
    """Returns a lookup's modules and attributes, without its keyword."""
    module, attributes, _ = split_lookup(lookup)
    return [*module.split("."), *attributes]


def first_steps(lookup: str, steps: int) -> str:
    """Returns the lookup that takes only the first `steps` modules and attributes of another."""
    module, attributes, _ = split_lookup(lookup)
    imports = module.split(".")
    return f"{'.'.join(imports[:steps])}:{'.'.join(attributes[: max(0, steps - len(imports))])}"


def top_module(lookup: str) -> str:
    return lookup.partition(":")[0].partition(".")[0]


@lru_cache(20_000)
def likely_package(lookup: str) -> str:
    """Returns the package that most likely provides a lookup, going by its name alone."""
    return distribution_for(dotted_name(lookup).partition("(")[0])


def is_inside(lookup: str, module: str) -> bool:
    """Whether a lookup leads into a module, which may be part of a namespace, as `orbax.checkpoint` is."""
    return f"{lookup.replace(':', '.')}.".replace("(", ".").startswith(f"{module}.")


class Has(Model):
    """Holds if a name exists or, with `is_negated`, if it does not."""

    kind: Literal["has"] = "has"
    lookup: str
    is_negated: bool = False


class VersionTest(Model):
    """Compares a version with a literal, as `jax.__version_info__[:2] >= (0, 5)` does."""

    kind: Literal["version"] = "version"
    subject: str  # a top-level module, a package, or "python"
    operator: Literal["<", "<=", "==", "!=", ">=", ">", "startswith"]
    literal: str | tuple[int, ...]
    as_text: bool = False  # compared letter by letter, so that "0.10" comes before "0.4"
    start: int = 0  # with `stop`, the slice of the version's numbers that is compared
    stop: int | None = None
    is_negated: bool = False


class Undecided(Model):
    """A test that seems to be about a release, and that jaxwatch cannot work out."""

    kind: Literal["undecided"] = "undecided"


class AllOf(Model):
    """Holds if all its parts do, and so always if it has none."""

    kind: Literal["all"] = "all"
    parts: tuple["Condition", ...] = ()


class AnyOf(Model):
    """Holds if one of its parts does, and so never if it has none."""

    kind: Literal["any"] = "any"
    parts: tuple["Condition", ...] = ()


Condition = Annotated[Has | VersionTest | Undecided | AllOf | AnyOf, Field(discriminator="kind")]


class Place(Model):
    """A line of a source. In a notebook, lines count from the top of their cell."""

    file: str
    line: int
    cell: int | None = unless_set(None)
    silenced: tuple[str, ...] = unless_set(())  # the kinds of finding that a comment there turns off


class Use(Model):
    """One way in which a source uses an upstream name, with every place at which it does so."""

    lookup: str
    # How many steps an earlier line took, such as the import of an alias. Their faults belong to that line.
    inherited: int = 0
    guard: Condition | None = unless_set(None)  # what must hold of a release for the line to run
    is_caught: bool = unless_set(False)  # a handler takes over if the name is missing
    is_ambiguous: bool = unless_set(False)  # the variable may stand for something else
    places: tuple[Place, ...]


class Skipped(Model):
    """A file, a release or a name that a scan could not check."""

    kind: Literal["file", "release", "name", "package"]
    name: str
    reason: str


class SourceUses(Model):
    """What one project or dependency takes from other packages, and what it declares of them."""

    name: str = ""  # of a dependency
    version: str = ""
    uses: tuple[Use, ...] = ()
    requires: tuple[str, ...] | None = None  # what every user gets; None if the source does not say
    optional: tuple[str, ...] = ()  # the requirements of its extras, groups and other requirements files
    own_names: tuple[str, ...] = ()  # imported names that are also those of its files or folders
    files: int = 0
    lines: int = 0
    skipped: tuple[Skipped, ...] = ()


class NameState(StrEnum):
    """Whether a release has a name."""

    PRESENT = "present"
    MISSING = "missing"
    UNKNOWN = "unknown"  # the lookup failed for another reason, such as an optional package that is not installed


class Answer(Model):
    """What a release says of one lookup."""

    state: NameState = NameState.PRESENT
    step: int = 0  # the one that failed, counted from 1
    error: str = ""
    # A missing name may still work: an object can gain attributes, and a decorator can take keywords. It counts as
    # removed only if an earlier release is seen to have it.
    is_uncertain: bool = False
    warnings: dict[int, str] = {}  # the deprecation warning of each step that has one


class Parameter(Model):
    """One parameter of a function, other than `*args` and `**kwargs`."""

    name: str
    by_position: bool = True
    by_keyword: bool = True
    is_required: bool = False
    literal: str | None = None  # its default as code, if that is a literal
    default_name: str | None = None  # or else a public lookup of its default, if there is one


class Description(Model):
    """What a release says of a name beyond whether it is there, for working out a rewrite."""

    lookup: str = ""  # the name with the longest module that can be imported; empty if the release lacks it
    needs_import: bool = True  # importing the outermost package does not load that module
    parameters: tuple[Parameter, ...] | None = None
    members: tuple[str, ...] = ()  # the public attributes of a module or a class
    notices: tuple[str, ...] = ()  # what its code and its docstring say of deprecations
    same_object: tuple[str, ...] = ()  # the other public lookups that give it
    namesakes: tuple[str, ...] = ()  # the other public lookups that end in the same word

    @property
    def is_module(self) -> bool:
        return self.lookup.endswith(":")


class ReleaseNames(Model):
    """One release's answers, and the environment in which it gave them."""

    version: str
    label: str  # as people are shown it: the version, or `git:1a2b3c4d5e`
    python: str
    modules: dict[str, str] = {}  # the package of each importable module: its own, and those that it brings in
    versions: dict[str, str] = {}  # of those packages
    answers: dict[str, Answer] = {}  # by lookup; a name that is there and does not warn is left out
    descriptions: dict[str, Description] = unless_set({})  # by lookup, for those that the task asked to describe
