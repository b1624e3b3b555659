"""Edits: what a remedy asks a worker to change in a project's code, and what the worker says that it changed.

Upstream names are lookups, as `jaxwatch_core.model.names` writes them.
"""

from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.names import Parameter, Place, Use


class NewName(Model):
    """An upstream name that an edit writes, and how to import it."""

    lookup: str  # with the longest module that can be imported, such as `jax.tree:map`
    needs_import: bool = True  # importing the outermost package does not load that module
    fallback: str | None = None  # the lookup to import on a release that lacks it


class NameEdit(Model):
    """An edit of each use of one upstream name. The scan's uses add what a file's own imports do not show."""

    name: str
    uses: tuple[Use, ...] = ()  # that are to change
    spared: tuple[Place, ...] = ()  # where the name stays, such as in a fallback that works


class ReplaceName(NameEdit):
    """Puts another name in its place. A variable that an import binds keeps its name."""

    kind: Literal["name"] = "name"
    new: NewName
    is_negated: bool = False  # the old name is minus the new one


class DropImport(NameEdit):
    """Removes the imports of a name, where the file neither uses nor exports it."""

    kind: Literal["drop_import"] = "drop_import"


class RenameKeyword(NameEdit):
    """Renames a keyword in each call of a function."""

    kind: Literal["keyword"] = "keyword"
    old: str
    new: str


class PassByPosition(NameEdit):
    """Passes an argument of a function by position, and so also those before it."""

    kind: Literal["position"] = "position"
    old: str  # its keyword
    parameters: tuple[Parameter, ...]  # up to and with that argument's
    keywords: dict[str, int]  # the position for which each keyword stands, under its old name or its new one


class DropKeyword(NameEdit):
    """Removes a keyword from each call of a function."""

    kind: Literal["drop_keyword"] = "drop_keyword"
    old: str


class AddKeyword(NameEdit):
    """Passes an argument in each call of a function that does not yet."""

    kind: Literal["add_keyword"] = "add_keyword"
    keyword: str
    value: str | NewName  # a literal, or a name
    position: int | None = None  # at which a call may pass it without the keyword


class RenameAttribute(Model):
    """Renames an attribute of any object, at some lines alone."""

    kind: Literal["attribute"] = "attribute"
    old: str
    new: str
    places: tuple[Place, ...]


class WrapValue(Model):
    """Passes each value that a class assigns to one of its attributes through a function."""

    kind: Literal["wrap"] = "wrap"
    function: NewName
    attribute: str
    classes: tuple[str, ...]  # the names that the class may have
    places: tuple[Place, ...] = ()  # at which such an assignment counts in any class, as in a base class


class DropOption(Model):
    """Removes each statement that only sets an option, such as `jax.config.update("gone", True)`."""

    kind: Literal["option"] = "option"
    module: str  # the outermost one of the package whose option it is
    option: str


class DropFlag(Model):
    """Removes a flag from the strings that go into an environment variable."""

    kind: Literal["flag"] = "flag"
    variable: str
    flag: str  # without its dashes and its value


CallEdit = RenameKeyword | PassByPosition | DropKeyword | AddKeyword
CodeEdit = Annotated[
    ReplaceName | DropImport | CallEdit | RenameAttribute | WrapValue | DropOption | DropFlag,
    Field(discriminator="kind"),
]


class ChangedUse(Model):
    """One place at which an edit changed the code."""

    place: Place  # in the patched file: a line that runs when the use is reached
    change: str  # for people, such as "jax.tree_map → jax.tree.map"
