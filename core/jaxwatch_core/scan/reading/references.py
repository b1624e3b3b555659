"""Reads the names in a file: variables, chains of attributes, and the targets of assignments."""

import ast
import builtins
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from jaxwatch_core.scan.conditions import ALWAYS
from jaxwatch_core.scan.reading import release_tests
from jaxwatch_core.scan.reading.recorder import Failure, Mention, Recorder
from jaxwatch_core.scan.reading.values import (
    EITHER,
    ORDINARY,
    Function,
    Imported,
    Members,
    OwnModule,
    Scope,
    Value,
    VersionOf,
    just,
    one_of,
    only,
    truth_of,
)


class Project(Protocol):
    """What the reader of one file needs to know of the others."""

    assigned: set[str]  # upstream names that the project sets itself, as in `jax.tree_map = jax.tree.map`

    def locate(self, module: str, level: int, importer: str) -> OwnModule | None: ...

    def member(self, module: OwnModule, name: str) -> Value: ...

    def members(self, module: OwnModule) -> dict[str, Value]: ...

    def note_import(self, module: OwnModule, mention: Mention) -> None: ...


def last_name(node: ast.expr) -> str:
    """Returns the `skip` of `pytest.skip` or of `skip`, and nothing for another kind of expression."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class ReferenceReader(ABC):
    """The state of one file's reading. Its subclasses add calls, other expressions, branches and statements in turn."""

    def __init__(self, project: Project, file: str) -> None:
        self.project = project
        self.file = file
        self.scope = Scope()
        self.recorder = Recorder()
        self.starred: list[Imported] = []  # the modules of `from ... import *`
        # The flags and private methods of the file's own objects, by name, for `self.is_new` and `self._old_way()`.
        self.own_attributes: dict[str, Value] = {}

    @abstractmethod
    def evaluate(self, node: ast.AST | None) -> Value:
        """Records the uses in an expression, and returns what it may stand for."""

    def assign(self, target: ast.expr, value: Value) -> None:
        """Binds the target of an assignment, a loop or a `with`."""
        if isinstance(target, ast.Name):
            self.scope.bind(target.id, value)
            if self.scope.is_class:
                self._note_flag(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            version = only(value)
            for position, element in enumerate(target.elts):
                number = release_tests.number_of(version, position) if isinstance(version, VersionOf) else None
                self.assign(element, just(number))
        elif isinstance(target, ast.Starred):
            self.assign(target.value, ORDINARY)
        elif isinstance(target, ast.Attribute):
            self._note_assigned(self.evaluate(target.value), target.attr)
            self._note_flag(target.attr, value)
        else:
            self.evaluate(target)

    def _note_flag(self, attribute: str, value: Value) -> None:
        """Remembers an attribute that holds the outcome of a test, unless the file also sets it to something else."""
        is_flag = truth_of(value) != EITHER
        self.own_attributes[attribute] = value if is_flag and attribute not in self.own_attributes else ORDINARY

    def _note_assigned(self, owner: Value, attribute: str) -> None:
        self.project.assigned |= {
            meaning.child(attribute).dotted for meaning, _ in owner if isinstance(meaning, Imported)
        }

    def _name(self, node: ast.Name) -> Value:
        value = self.scope.find(node.id)
        if value is None:
            return self._unbound_name(node)
        self._note_mention(value)
        return value

    def _note_mention(self, value: Value) -> None:
        for meaning, _ in value:
            if isinstance(meaning, Function):
                meaning.mentions.append(self.recorder.mention())

    def _unbound_name(self, node: ast.Name) -> Value:
        if len(self.starred) != 1 or hasattr(builtins, node.id):
            return ORDINARY
        (module,) = self.starred
        name = module.child(node.id)
        self.recorder.record(name.lookup, module.steps, Failure.ATTRIBUTE, node.lineno, is_ambiguous=True)
        return just(name)

    def _attribute(self, node: ast.Attribute) -> Value:
        attributes = []
        base: ast.expr = node
        while isinstance(base, ast.Attribute):
            attributes.append(base.attr)
            base = base.value
        if owner := self.evaluate(base):
            return self._attributes_of(owner, attributes[::-1], node.lineno)
        value = self.own_attributes.get(node.attr, ORDINARY)
        self._note_mention(value)
        return value

    def _attributes_of(self, owner: Value, attributes: Sequence[str], line: int) -> Value:
        """Returns the value of `owner.a.b`, and records it as a use if the owner is an upstream's."""
        if not owner or not attributes:
            return owner
        # `xp = jnp if on_device else numpy` does not say which of the two a later line means.
        is_ambiguous = len(owner) > 1 and any(guard is ALWAYS for _, guard in owner)
        branches = []
        for meaning, guard in owner:
            value = ORDINARY
            if isinstance(meaning, Imported):
                name, value = _follow(meaning, attributes)
                self.recorder.record(name.lookup, meaning.steps, Failure.ATTRIBUTE, line, guard, is_ambiguous)
            elif isinstance(meaning, OwnModule):
                with self.recorder.under(guard):
                    member = self.project.member(meaning, attributes[0])
                    self._note_mention(member)
                    value = self._attributes_of(member, attributes[1:], line)
            elif isinstance(meaning, VersionOf):
                value = just(release_tests.attribute_of_version(meaning, attributes[-1]))
            elif isinstance(meaning, Members):  # `signature(f).parameters`
                value = just(meaning)
            branches.append((value, guard))
        return branches[0][0] if len(branches) == 1 else one_of(branches)


def _follow(owner: Imported, attributes: Sequence[str]) -> tuple[Imported, Value]:
    """Returns the upstream name that a chain of attributes uses, and the value of the whole chain."""
    for attribute in attributes:
        if attribute == "__dict__":
            return owner, just(Members(owner))
        owner = owner.child(attribute)
        if version := release_tests.version_in(owner):
            return owner, just(release_tests.attribute_of_version(version, attributes[-1]))
    return owner, just(owner)
