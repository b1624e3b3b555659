"""What a variable may stand for while a file is read, and the scopes that hold variables."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from jaxwatch_core.model.import_names import is_standard
from jaxwatch_core.model.names import Condition
from jaxwatch_core.scan.conditions import ALWAYS, NEVER, UNDECIDED, all_of, any_of
from jaxwatch_core.scan.reading.recorder import Mention

_MOST_OPTIONS = 8


@dataclass(frozen=True)
class Imported:
    """A module from outside the project, or something reached through its attributes."""

    module: str
    attributes: tuple[str, ...] = ()

    @property
    def lookup(self) -> str:
        return f"{self.module}:{'.'.join(self.attributes)}"

    @property
    def dotted(self) -> str:
        return ".".join((self.module, *self.attributes))

    @property
    def steps(self) -> int:
        return self.module.count(".") + 1 + len(self.attributes)

    @property
    def is_upstream(self) -> bool:
        return not is_standard(self.module.partition(".")[0])

    def child(self, *attributes: str) -> "Imported":
        return Imported(self.module, (*self.attributes, *attributes))


@dataclass(frozen=True)
class OwnModule:
    """A module or a package of the project, by its path without `.py` or `/__init__.py`."""

    path: str


@dataclass(frozen=True)
class Constant:
    """None, a boolean, a number, a string, or a tuple of numbers."""

    value: object


@dataclass(frozen=True)
class VersionOf:
    """The version of a package or of Python: as text, or as its numbers from `start` to `stop`."""

    subject: str
    as_text: bool = False
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True)
class Members:
    """What `in` can search for a name: `dir(owner)`, or with `are_keywords` the parameters of its signature."""

    owner: Imported
    are_keywords: bool = False


@dataclass(frozen=True)
class Computed:
    """What a call of an upstream's function returned. Its attributes depend on the release, and cannot be looked up."""


@dataclass(frozen=True)
class Truth:
    """The outcome of a test: when it can be true, and when it can be false. For an ordinary test, both are always."""

    if_true: Condition = ALWAYS
    if_false: Condition = ALWAYS

    @property
    def opposite(self) -> "Truth":
        return Truth(self.if_false, self.if_true)

    def and_(self, other: "Truth") -> "Truth":
        return Truth(all_of(self.if_true, other.if_true), any_of(self.if_false, other.if_false))


@dataclass(eq=False)
class Function:
    """A function of the project."""

    # Works out what a call returns. Only a short function that seems to test a release has this.
    call: Callable[[Sequence["Value"]], "Value"] | None = None
    mentions: list[Mention] = field(default_factory=list)


# None stands for anything else.
Meaning = Imported | OwnModule | Constant | VersionOf | Members | Computed | Truth | Function | None


class Option(NamedTuple):
    """One thing that an expression may stand for, and when it does."""

    meaning: Meaning
    guard: Condition = ALWAYS


Value = tuple[Option, ...]
ORDINARY: Final[Value] = ()  # nothing that a scan follows
COMPUTED: Final = Computed()
EITHER: Final = Truth()
UNTOLD: Final = Truth(UNDECIDED, UNDECIDED)


def just(meaning: Meaning) -> Value:
    return ORDINARY if meaning is None or meaning == EITHER else (Option(meaning),)


def only(value: Value) -> Meaning:
    """Returns what a value stands for, if that is one thing."""
    return value[0].meaning if len(value) == 1 else None


def text_of(value: Value) -> str | None:
    meaning = only(value)
    return meaning.value if isinstance(meaning, Constant) and isinstance(meaning.value, str) else None


def one_of(branches: Iterable[tuple[Value, Condition]]) -> Value:
    """Returns the value that is each of several values under its own condition."""
    guards: dict[Meaning, Condition] = {}
    for value, condition in branches:
        for meaning, guard in value or (Option(None),):
            guards[meaning] = any_of(guards.get(meaning, NEVER), all_of(condition, guard))
    if COMPUTED in guards and len(guards) > 1:  # it is worth following only while it is all that a value can be
        guards[None] = any_of(guards.get(None, NEVER), guards.pop(COMPUTED))
    options = tuple(Option(meaning, guard) for meaning, guard in guards.items() if guard is not NEVER)
    if len(options) == 1:
        return just(options[0].meaning)
    return options if len(options) <= _MOST_OPTIONS else ORDINARY


def truth_of(value: Value, test: Callable[[Meaning], Truth] | None = None) -> Truth:
    """Returns when a value is true and when it is false, or when it passes and fails another `test`.

    A constant that no condition chose says nothing: a loop or another module may change it.
    """
    if not value:
        return EITHER
    if_true, if_false = [], []
    for meaning, guard in value:
        if guard is ALWAYS and isinstance(meaning, Constant):
            truth = EITHER
        elif test:
            truth = test(meaning)
        elif guard is not ALWAYS and isinstance(meaning, Imported | OwnModule):
            truth = known(True)  # as opposed to the None that stands in for a missing name
        else:
            truth = _truth(meaning)
        if_true.append(all_of(guard, truth.if_true))
        if_false.append(all_of(guard, truth.if_false))
    return Truth(any_of(*if_true), any_of(*if_false))


def known(is_true: bool) -> Truth:
    return Truth(ALWAYS, NEVER) if is_true else Truth(NEVER, ALWAYS)


def _truth(meaning: Meaning) -> Truth:
    match meaning:
        case Truth():
            return meaning
        case Constant():
            return known(bool(meaning.value))
        case VersionOf():
            return UNTOLD  # such as the result of `is_new(jax.__version__)`
        case Imported(attributes=(*_, "TYPE_CHECKING")):
            return known(False)
        case _:
            return EITHER


class Scope:
    """The variables of a module, a class or a function. Each branch that is being read writes to a layer of its own."""

    def __init__(self, parent: "Scope | None" = None, is_class: bool = False) -> None:
        # A class's variables are not visible from the functions inside it.
        self.parent: Scope | None = parent.parent if parent and parent.is_class else parent
        self.is_class: bool = is_class
        self.layers: list[dict[str, Value]] = [{}]
        self.globals: set[str] = set()

    def own(self, name: str) -> Value | None:
        for layer in reversed(self.layers):
            if name in layer:
                return layer[name]
        return None

    def find(self, name: str) -> Value | None:
        """Returns a variable's value, from this scope or one around it, or None if nothing has bound it."""
        value = self.own(name)
        return self.parent.find(name) if value is None and self.parent else value

    def bind(self, name: str, value: Value) -> None:
        self.layers[-1][name] = value

    def bind_parameters(self, parameters: ast.arguments) -> list[str]:
        """Binds a function's parameters to ordinary values, and returns their names in order."""
        listed = [
            *parameters.posonlyargs,
            *parameters.args,
            *parameters.kwonlyargs,
            parameters.vararg,
            parameters.kwarg,
        ]
        names = [parameter.arg for parameter in listed if parameter]
        self.layers[-1] |= dict.fromkeys(names, ORDINARY)
        return names

    def merge(self, branches: Sequence[tuple[dict[str, Value], Condition]]) -> None:
        """Takes in the layers of the branches from which execution goes on, each with the condition for it."""
        for name in dict.fromkeys(name for layer, _ in branches for name in layer):
            before = self.own(name)
            values = [(layer.get(name, before), condition) for layer, condition in branches]
            self.bind(name, one_of((value, condition) for value, condition in values if value is not None))
