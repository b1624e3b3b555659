"""Gives each kind of search its function. Importing this module imports NumPy."""

from typing import NamedTuple, assert_never

from jaxwatch_core.advice.probe_results import FindBounds
from jaxwatch_core.advice.probing.find_bounds import find_bounds
from jaxwatch_core.fix.find_fix import find_fix
from jaxwatch_core.fix.spec import FindFix
from jaxwatch_core.scan.findings import ScanSpec
from jaxwatch_core.scan.scan_source import scan_source
from jaxwatch_core.search.find_culprit import find_culprit, find_slowdown
from jaxwatch_core.search.spec import FindCulprit, FindSlowdown
from jaxwatch_core.search.state import Replay
from jaxwatch_core.search_kinds.stored import AnySpec


class SearchKind(NamedTuple):
    """How the service drives one kind of search."""

    replay: Replay
    is_urgent: bool  # someone waits for it, so it is replayed and looks ahead while some of its jobs are still running


def kind_of(spec: AnySpec) -> SearchKind:
    match spec:
        case FindCulprit():
            return SearchKind(find_culprit, is_urgent=True)
        case FindSlowdown():
            return SearchKind(find_slowdown, is_urgent=True)
        case FindBounds():
            return SearchKind(find_bounds, is_urgent=False)
        case ScanSpec():
            return SearchKind(scan_source, is_urgent=False)
        case FindFix():
            return SearchKind(find_fix, is_urgent=False)
        case _:
            assert_never(spec)
