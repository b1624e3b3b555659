"""The settings of the pull request comment command, from matrix.yaml's `github` section."""

import re

from jaxwatch_core.model.base import Model


class CommandSettings(Model):
    """The word that starts a command in a comment, and how the command's tags choose suites."""

    word: str = "/te-ci"
    tag_groups: dict[str, tuple[str, ...]] = {}  # the tags of a group are alternatives to one another
    defaults: tuple[str, ...] = ()  # the tags for the groups that a command leaves out

    def group_of(self, tag: str) -> str:
        """Returns the name of a lower-case tag's group. Tags in no group form two: L0, L1 and so on, and the rest."""
        for name, tags in self.tag_groups.items():
            if tag in map(str.lower, tags):
                return name
        return "levels" if re.fullmatch(r"l\d+", tag) else "other tags"
