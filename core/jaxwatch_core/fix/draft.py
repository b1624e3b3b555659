"""A draft: a project's source and recipes as they would be with some remedies, which may not be proved yet."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.edits import ChangedUse
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.requirement_edits.merge import merged_bounds


@dataclass(frozen=True)
class Required:
    """A requirement that a remedy adds, and how an environment that does not meet it is changed."""

    line: str
    version: str | None  # that such an environment gets. None: the package is added, as of the environment's date.
    keeping: str | None = None  # the culprit, which must not move with it wherever that would hide the breakage

    @cached_property
    def requirement(self) -> Requirement:
        return Requirement(self.line)

    @property
    def package(self) -> str:
        return canonicalize_name(self.requirement.name)

    def allows(self, version: str) -> bool:
        return self.requirement.specifier.contains(version, prereleases=True)


@dataclass(frozen=True)
class Step:
    """One remedy, as yet without its proof."""

    remedy: Remedy
    patch: Patch  # with the changes of the steps before it
    required: Required | None = None

    @property
    def changes_code(self) -> bool:
        return self.remedy.kind in (RemedyKind.REWRITE, RemedyKind.FIXER)

    @property
    def label(self) -> str:
        """The step in a few words, for progress."""
        return "the rewrite" if self.remedy.kind is RemedyKind.REWRITE else self.remedy.summary


@dataclass(frozen=True)
class Draft:
    """A revision, with the steps that have been taken on it."""

    base: Revision
    steps: tuple[Step, ...] = ()

    def plus(self, step: Step) -> "Draft":
        return replace(self, steps=(*self.steps, step))

    @property
    def patch(self) -> Patch:
        return self.steps[-1].patch if self.steps else Patch()

    @cached_property
    def revision(self) -> Revision:
        return self.base.with_patch(self.patch)

    @property
    def required(self) -> list[Required]:
        return [step.required for step in self.steps if step.required]

    @property
    def requirements(self) -> list[str]:
        """One requirement for each package, which holds all that the steps require of it."""
        bounds: dict[str, str] = {}
        for required in self.required:
            known = bounds.setdefault(required.package, required.line.removeprefix(required.package))
            if required.version:
                bounds[required.package] = merged_bounds(known, required.requirement.specifier, required.version)
        return [package + bound for package, bound in bounds.items()]

    @property
    def env(self) -> dict[str, str]:
        return {name: value for step in self.steps for name, value in step.remedy.env.items()}

    def has(self, kind: RemedyKind) -> bool:
        return any(step.remedy.kind is kind for step in self.steps)

    def recipe_from(self, recipe: Recipe) -> Recipe:
        """Returns a recipe with the draft's variables. Its requirements replace the recipe's own bounds."""
        requirements, constraints = recipe.requirements, recipe.constraints
        for package in {required.package for required in self.required if required.version}:
            requirements, constraints = _unbounded(requirements, package), _unbounded(constraints, package)
        return recipe.but(
            env=recipe.env | self.env,
            requirements=(*requirements, *(required.line for required in self.required if not required.version)),
            constraints=(*constraints, *(required.line for required in self.required if required.version)),
        )

    def uses_changed_by(self, step: Step) -> tuple[ChangedUse, ...]:
        """Returns the uses that a step changed, at their lines in the draft, where later steps may have moved them."""
        return tuple(use.but(place=_moved(use.place, step.patch, self.patch)) for use in step.remedy.changed)


def _unbounded(lines: tuple[str, ...], package: str) -> tuple[str, ...]:
    def without_bounds(line: str) -> str:
        with suppress(InvalidRequirement):  # a file or a path
            requirement = Requirement(line)
            if canonicalize_name(requirement.name) == package:
                requirement.specifier = Requirement(package).specifier
                return str(requirement)
        return line

    return tuple(map(without_bounds, lines))


def _moved(place: Place, earlier: Patch, later: Patch) -> Place:
    """Finds a line that one patch adds among the lines that a later patch adds, by its text."""
    before, after = (
        next((change.added_lines for change in patch.files if change.path == place.file), {})
        for patch in (earlier, later)
    )
    if place.cell or place.line not in before:
        return place
    old, new = ([number for number, text in lines.items() if text == before[place.line]] for lines in (before, after))
    return place.but(line=new[old.index(place.line)]) if len(old) == len(new) else place
