"""The bodies of the requests that start a run or a search."""

from typing import Annotated

from pydantic import Field

from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import Model
from jaxwatch_core.search.spec import DEFAULT_BUDGET, Depth


class RunOptions(Model):
    fresh: bool = False
    bisect: bool = True
    advise: bool = False  # also search for bounds and first releases
    depth: Depth | None = None  # None: the service's
    budget: Annotated[int, Field(ge=1, le=10_000)] = DEFAULT_BUDGET


class RunRequest(Selection, RunOptions):
    project: str

    @property
    def selection(self) -> Selection:
        return Selection.model_construct(**{name: getattr(self, name) for name in Selection.model_fields})


class EndRequest(Model):
    pins: dict[v.Package, v.Choice] = {}
    date: v.Day | None = None


class SearchRequest(RunRequest):
    good: EndRequest | None = None
    bad: EndRequest = EndRequest()
    fixed: EndRequest | None = None
