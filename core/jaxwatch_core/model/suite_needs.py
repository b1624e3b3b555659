"""What a suite needs beside its project's own dependencies."""

from jaxwatch_core.model.base import Model


class SuiteNeeds(Model):
    """Values for the matrix's keys `extras`, `groups` and `requirements`."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()

    @property
    def by_key(self) -> dict[str, tuple[str, ...]]:
        """The keys that have values, as matrix.yaml names them."""
        keys = {"extras": self.extras, "groups": self.groups, "requirements": self.requirements}
        return {key: values for key, values in keys.items() if values}
