"""A cell as people and programs are shown it, without its recipe or any password."""

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.redaction.credentials import redact


class PlannedCell(Model):
    project: str
    suite: str
    python: str
    accelerator: str
    packages: dict[str, str]
    choices: dict[str, str]
    env: dict[str, str]
    as_of: str | None
    allow_failure: bool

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
            as_of=cell.as_of,
            allow_failure=cell.allow_failure,
        )

    @property
    def versions(self) -> dict[str, str]:
        """Each choice, with what it came to if that is known and says more."""
        found = {name: self.packages.get(name, choice) for name, choice in self.choices.items()}
        return {
            name: choice if found[name] == choice or choice[0].isdigit() else f"{found[name]} ({choice})"
            for name, choice in self.choices.items()
        }

    @property
    def setting(self) -> list[str]:
        """All that sets the cell apart, but for its project, suite and packages."""
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return [f"py{self.python}", self.accelerator, *variables, *[f"as of {self.as_of}"] * bool(self.as_of)]

    @property
    def title(self) -> str:
        versions = [f"{name} {version}" for name, version in self.versions.items()]
        return " · ".join([f"{self.project}/{self.suite}", *versions, *self.setting])
