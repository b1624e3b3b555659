"""The settings of the pull request comment command, from matrix.yaml's `github` section."""

import re

from jaxwatch_core.model.base import Model


class CommandSettings(Model):
    word: str = "/te-ci"
    tag_groups: dict[str, tuple[str, ...]] = {}
    defaults: tuple[str, ...] = ()

    def group_of(self, tag: str) -> str:
        named = (name for name, tags in self.tag_groups.items() if tag in map(str.lower, tags))
        return next(named, "levels" if re.fullmatch(r"l\d+", tag) else "other tags")
