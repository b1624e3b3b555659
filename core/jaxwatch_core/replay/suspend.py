"""How a step suspends the replay, and the two ways to call a step that may suspend."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Final, NoReturn, ParamSpec, TypeVar

from jaxwatch_core.protocol.tasks import AnyTask

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Value = TypeVar("Value")


class ResultsNeeded(Exception):
    """Suspends the replay until these tasks have run. Only the function at the top of a replay catches it."""

    def __init__(self, tasks: Sequence[AnyTask]) -> None:
        self.tasks = tasks


class Pending(Enum):
    """The type of `PENDING`, which `peek` returns for a value that is not known yet."""

    PENDING = auto()


PENDING: Final = Pending.PENDING


def require(tasks: Sequence[AnyTask]) -> NoReturn:
    """Suspends the replay until these tasks have run."""
    raise ResultsNeeded(tasks)


def peek(step: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value | Pending:
    """Returns a step's value if the stored results are enough for it, and otherwise `PENDING`. It asks for no task."""
    try:
        return step(*args, **kwargs)
    except ResultsNeeded:
        return PENDING


def map_in_parallel(step: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Returns the step's value for each item. May suspend, and then asks for the tasks of all the items at once."""
    values: list[Value] = []
    missing: list[AnyTask] = []
    for item in items:
        try:
            values.append(step(item))
        except ResultsNeeded as suspended:
            missing += suspended.tasks
    if missing:
        require(missing)
    return values
