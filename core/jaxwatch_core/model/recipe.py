"""Cells and recipes: everything that a worker must know to build a project and run one of its suites."""

import posixpath
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Literal

from jaxwatch_core.model.base import Model, digest, unless_set
from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.choices import DECLARED, RELEASE
from jaxwatch_core.model.config_files import words_of
from jaxwatch_core.model.environment_file import EnvironmentFile
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.published import PublishedRelease, TestsFrom
from jaxwatch_core.model.script import Script
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream, release_group


class SourceFiles(Model):
    """Which files of a folder go with a script. The paths start from that folder, and "." is all of it."""

    kept: tuple[str, ...]  # even if git ignores them
    left_out: tuple[str, ...] = ()
    with_the_rest: bool = False  # whether the other files that git does not ignore go too


class Source(Model):
    """Where a project's code comes from."""

    kind: Literal["folder", "git", "pypi"]
    location: str  # an absolute folder, a git URL, or a requirement
    ref: str | None = None
    via: str | None = None  # a ref that leads to the commit `ref`, if no branch or tag does
    base: str | None = None  # a commit or a ref to find the merge base with
    merge: bool = unless_set(False)  # what is tested is `ref` merged with `base`
    distrusted: bool = False  # it is to run beside a fork's code
    files: SourceFiles | None = unless_set(None)  # of a folder; None: all that git does not ignore
    as_published: bool = unless_set(False)  # a release gets no tests from its repository


class Revision(Model):
    """One fixed state of a project's source. All the cells of a run test the same revision."""

    content: str  # a digest of the files, uncommitted ones included
    commit: str | None = None
    dirty: bool = False
    version: str | None = None  # of a published release
    trusted: bool = True  # False for a commit that is on none of the repository's own branches and tags
    fetched_as: str | None = None  # the ref of such a commit
    base: str | None = None  # the merge base that the source asked for
    merged_with: str | None = unless_set(None)  # the commit of the base that `commit` was merged with
    from_git: bool = False  # checked out from `commit`, not copied from a snapshot
    folder: str = ""  # the project's, in a snapshot that also holds what pytest uses from above it
    release: PublishedRelease | None = unless_set(None)  # of a `pypi:` source
    patch: Patch = unless_set(Patch())  # a remedy's changes, which `content` covers too
    unpatched_content: str = unless_set("")

    @property
    def unpatched(self) -> "Revision":
        return self.but(content=self.unpatched_content, patch=Patch(), unpatched_content="") if self.patch else self

    def with_patch(self, patch: Patch) -> "Revision":
        """Returns the revision with this patch in place of any other."""
        base = self.unpatched
        if not patch:
            return base
        return base.but(content=digest(base.content, patch), patch=patch, unpatched_content=base.content)

    def merged(self, base: str | None) -> "Revision":
        """Returns the revision of this commit's merge with another, or with None, the commit's own."""
        return self.but(content=digest(self.content, base), merged_with=base) if base else self

    @property
    def has_no_tests(self) -> bool:
        """Whether it is a published release for which no tests were found."""
        return self.release is not None and self.release.tests is TestsFrom.NOWHERE

    def __str__(self) -> str:
        if self.patch:
            return f"{self.unpatched} + patch ({self.content[:6]})"
        if self.has_no_tests:
            return f"{self.version} (no tests)"
        if self.commit and self.merged_with:
            return f"{self.commit[:10]} merged with {self.merged_with[:10]}"
        if self.commit:
            return self.commit[:10] + (f" + edits ({self.content[:6]})" if self.dirty else "")
        return self.version or f"snapshot {self.content[:8]}"


class Indexes(Model):
    """The package indexes that a cell installs from."""

    url: str
    nightly: str | None = None
    find_links: tuple[str, ...] = ()
    # From a project's requirements files:
    preferred: tuple[str, ...] = unless_set(())  # indexes to try before `url`
    prefers_links: bool = unless_set(False)  # `find_links` too go before it


class Install(Model):
    """How the project itself is installed, from the matrix's `install` key."""

    editable: bool = False
    isolated: bool = True
    env: dict[str, str] = {}
    uv_args: tuple[str, ...] = ()


class Accelerator(Model):
    """The hardware that a cell asks for, written as `cpu`, `gpu:h100` or `tpu:v5e*4`."""

    kind: Literal["cpu", "gpu", "tpu"] = "cpu"
    model: str | None = None
    count: int = 1

    def __str__(self) -> str:
        return self.kind + (f":{self.model}" if self.model else "") + (f"*{self.count}" if self.count > 1 else "")


class Recipe(Model):
    """How to build a project and run one suite on one Python and accelerator: a cell without its package choices."""

    project: str
    suite: str
    source: Source
    indexes: Indexes
    upstreams: dict[str, Upstream] = {}
    python: str
    accelerator: Accelerator = Accelerator()
    cuda: int | None = None  # the major version, if the matrix forces one
    any_python: bool = False  # the matrix names none, so an image's own will do
    extras: tuple[str, ...] = ()
    cpu_extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    works_out_requirements: bool = unless_set(False)  # the matrix sets none of the three keys above
    import_only: tuple[str, ...] = unless_set(())  # the modules that `run` imports, for a release with no tests
    constraints: tuple[str, ...] = ()  # unlike the project's own bounds, no pin beats these
    install: Install = Install()
    setup: tuple[str, ...] = ()
    image: str | None = None
    secrets: tuple[str, ...] = ()
    runs_on: tuple[str, ...] = ()
    persist: tuple[str, ...] = unless_set(())  # folders of the home folder that outlive an attempt
    parse_absl_flags: bool = unless_set(False)
    workdir: str = "."
    timeout: float = 3600
    shards: int = 1
    pytest: str = ""
    run: str | None = None
    junit: tuple[str, ...] = ()
    exit_code_only: bool = False
    script: Script | None = unless_set(None)
    known_failures: tuple[str, ...] = ()
    env: dict[str, str | None] = {}  # None leaves a variable unset

    def upstream(self, name: str) -> Upstream | None:
        """Returns a package's repository, if the matrix declares one or jaxwatch knows it."""
        return self.upstreams.get(name) or BUILT_IN.get(name)

    @property
    def files_in_run(self) -> list[str]:
        """Each word of the `run` command as a path from the project's root. Only some of them will name a file."""
        return [posixpath.normpath(posixpath.join(self.workdir, word)) for word in words_of(self.run)]

    def with_needs(self, needs: SuiteNeeds) -> "Recipe":
        """Returns the recipe as it would be if the matrix asked for these too."""
        own = SuiteNeeds(extras=self.extras, groups=self.groups, requirements=self.requirements)
        return self.but(**dict(own.plus(needs)), works_out_requirements=False)

    def on_cpu(self) -> "Recipe":
        """Returns the same recipe for the CPU, where a search tries a failure first to spare accelerators."""
        return self.but(accelerator=Accelerator(), cuda=None, extras=self.cpu_extras)

    def for_names(self) -> "Recipe":
        """Returns a recipe with nothing of the suite, for the environments in which all projects look up names."""
        return Recipe(
            project=self.project,
            suite="scan",
            source=self.source,
            indexes=self.indexes,
            upstreams=self.upstreams,
            python=self.python,
            exit_code_only=True,
        )

    @property
    def context(self) -> str:
        """A digest of the recipe. Results with the same context can differ only by their revision and lock."""
        source = Source(kind=self.source.kind, location=self.source.location)
        return digest(self.but(upstreams={}, source=source, shards=1, works_out_requirements=False))


class Adjustments(Model):
    """How an environment departs from what the requirements alone would give, as an environment file may."""

    included: tuple[str, ...] = ()  # installed even if nothing requires them
    excluded: tuple[str, ...] = ()  # left out even if something requires them
    overridden: tuple[str, ...] = ()  # at their pinned, held or preferred version, whatever anything asks for
    not_worked_out: tuple[str, ...] = unless_set(())  # not added merely because the tests import them

    @classmethod
    def of(cls, included: Iterable[str], excluded: Iterable[str], overridden: Iterable[str]) -> "Adjustments":
        return cls(included=sorted(included), excluded=sorted(excluded), overridden=sorted(overridden))

    @property
    def are_from_a_file(self) -> bool:
        return bool(self.included or self.excluded or self.overridden)

    def __bool__(self) -> bool:
        return self.are_from_a_file or bool(self.not_worked_out)


class FileRequest(Model):
    """An environment file to take versions from, and what to install of it beyond what the source needs."""

    file: EnvironmentFile
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # installed only if that is quick
    absent: tuple[str, ...] = ()  # known not to be in the environment
    preferred: dict[str, str] = {}  # for packages that the file does not list, in place of those of its date


class ResolveRequest(Model):
    """What to resolve into a lock: package choices, and the date or versions to hold the other packages to."""

    now: datetime
    choices: dict[str, str] = {}  # packages to add, by any choice but a range
    as_of: datetime | None = None
    hold: dict[str, str] = {}  # versions for packages that something else brings in
    prefer: dict[str, str] = {}  # versions to keep unless forced off them
    builds_as_of: datetime | None = None  # the date of the build requirements, if not today
    adjustments: Adjustments = unless_set(Adjustments())
    file: FileRequest | None = unless_set(None)  # which then decides `hold`, `prefer` and `adjustments`


class Cell(Model):
    """One suite on one Python, accelerator, set of variables and set of package choices."""

    recipe: Recipe
    choices: dict[str, str] = {}
    as_of: str | None = None
    tags: tuple[str, ...] = ()
    triggers: tuple[str, ...] | None = None
    allow_failure: bool = False
    release_day: str | None = unless_set(None)  # of a published source, if the cell is dated by that
    asked_pins: tuple[str, ...] = unless_set(())  # the packages whose choices a person gave for this one run
    is_extra: bool = unless_set(False)  # a command asked for it, and the matrix lacks it
    retests: str = unless_set("")  # the key of the cell whose tests it runs on a release that works
    broken_bounds: tuple[BrokenBound, ...] = unless_set(())  # by its choices, in this run; known once it has a result
    stands_in_for: str = unless_set("")  # the key of the cell outside the bounds for which its run added it

    def choices_behind(self, package: str) -> list[str]:
        """Returns the chosen packages that override the bounds on `package`. A choice of jax does so for jaxlib too."""
        owners = (package, release_group(package))
        return [name for name, choice in self.choices.items() if name in owners and choice != DECLARED]

    @property
    def outside_bounds(self) -> tuple[BrokenBound, ...]:
        """The broken bounds that keep the cell from failing its run: all but those that a person's own pin broke."""
        asked = set(self.asked_pins)
        return tuple(bound for bound in self.broken_bounds if asked.isdisjoint(self.choices_behind(bound.package)))

    @property
    def day(self) -> str | None:
        """The date that the cell asks for, if any. That of `release` is known once the source has been fetched."""
        return self.release_day or (None if self.as_of == RELEASE else self.as_of)

    @cached_property
    def row(self) -> str:
        """A digest that is equal for cells that differ only in their package choices."""
        recipe = self.recipe
        return digest(recipe.project, recipe.suite, recipe.python, recipe.accelerator, recipe.env, self.as_of)

    @cached_property
    def key(self) -> str:
        """A digest that is equal for the same cell in different runs."""
        return digest(self.row, self.choices, *filter(None, [self.retests]))
