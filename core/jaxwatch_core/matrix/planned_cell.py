"""A cell as people and programs are shown it, without its recipe or any password."""

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.held_back import HeldBack
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.redaction.credentials import redact


class PlannedCell(Model):
    """The values of one cell's axes."""

    project: str
    suite: str
    python: str
    accelerator: str
    packages: dict[str, str]  # the versions that the choices resolved to, or the choices until that is known
    choices: dict[str, str]  # as the matrix asks for each package, such as `latest`
    env: dict[str, str]
    as_of: str | None
    allow_failure: bool
    import_only: bool = False  # its release has no tests, so a pass says only that the package can be imported
    held_back: tuple[HeldBack, ...] = ()  # each `latest` that resolved to an older release than the newest
    # The project's own bounds that the cell's choices break, such as "jax<0.6.0". Pins asked for by hand break none.
    outside_bounds: tuple[str, ...] = ()
    is_stand_in: bool = False  # its run added it, in place of a cell that is outside those bounds

    @classmethod
    def of(cls, cell: Cell) -> "PlannedCell":
        recipe = cell.recipe
        return cls(
            project=recipe.project,
            suite=recipe.suite,
            python=recipe.python,
            accelerator=str(recipe.accelerator),
            packages=cell.choices,
            choices=cell.choices,
            env={name: redact(value) for name, value in recipe.env.items() if value is not None},
            as_of=cell.day or cell.as_of,
            import_only=bool(recipe.import_only),
            allow_failure=cell.allow_failure,
            outside_bounds=tuple(map(str, cell.outside_bounds)),
            is_stand_in=bool(cell.stands_in_for),
        )

    @property
    def may_fail(self) -> bool:
        """Whether the cell is only shown, so that its failure fails no run."""
        return self.allow_failure or bool(self.outside_bounds)

    @property
    def bounds_remark(self) -> str:
        """What to say beside the cell's result about the project's own bounds, such as "outside jax<0.6.0"."""
        if self.outside_bounds:
            return f"outside {' and '.join(self.outside_bounds)}"
        return "stand-in" if self.is_stand_in else ""

    @property
    def versions(self) -> dict[str, str]:
        """Each package's choice, with the version that it resolved to if that says more: "0.6.2 (latest)"."""
        versions = {}
        for name, choice in self.choices.items():
            resolved = self.packages.get(name, choice)
            is_pin = choice[0].isdigit()
            versions[name] = choice if is_pin or resolved == choice else f"{resolved} ({choice})"
        return versions

    @property
    def setting(self) -> list[str]:
        """The cell's Python, accelerator, variables and date, each in a few words."""
        words = [f"py{self.python}", self.accelerator, *(f"{name}={value}" for name, value in self.env.items())]
        if self.as_of:
            words.append(f"as of {self.as_of}")
        if self.import_only:
            words.append("import check only")
        return words

    @property
    def title_in_project(self) -> str:
        """The cell's suite, versions and setting, such as "tests · jax 0.6.2 (latest) · py3.12 · cpu"."""
        versions = [f"{name} {version}" for name, version in self.versions.items()]
        return " · ".join([self.suite, *versions, *self.setting])

    @property
    def title(self) -> str:
        return f"{self.project}/{self.title_in_project}"
