"""Edits: what a remedy asks a worker to change in a project's code, and what the worker says that it changed."""

from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.names import Place


class ReplaceName(Model):
    """Puts one upstream name in place of another. Both are lookups, as `jaxwatch_core.model.names` writes them."""

    kind: Literal["name"] = "name"
    old: str
    new: str


class RenameKeyword(Model):
    """Renames a keyword in each call of an upstream function."""

    kind: Literal["keyword"] = "keyword"
    function: str  # a lookup
    old: str
    new: str


CodeEdit = Annotated[ReplaceName | RenameKeyword, Field(discriminator="kind")]


class ChangedUse(Model):
    """One place at which an edit changed the code."""

    place: Place  # in the patched file
    change: str  # for people, such as "jax.tree_map → jax.tree.map"
