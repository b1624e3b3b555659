"""What a suite needs beside its project's own dependencies."""

import json
import re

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

    def plus(self, other: "SuiteNeeds") -> "SuiteNeeds":
        return SuiteNeeds(**{key: tuple(dict.fromkeys((*values, *getattr(other, key)))) for key, values in self})

    def __str__(self) -> str:
        """Returns the lines for matrix.yaml, as in "`extras: [test]` and `requirements: [scipy]`"."""
        return " and ".join(f"`{key}: [{', '.join(map(_scalar, values))}]`" for key, values in self.by_key.items())


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"(-r )?\w[\w./<>=!~-]*", text) else json.dumps(text, ensure_ascii=False)
