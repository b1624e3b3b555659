"""The two ways in which a search gives up: on one failure, or altogether."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxwatch_core.search.report import SearchVerdict

# What to do about a test that fails where it used to pass.
LOOK_OUTSIDE = "It passed there before, so look for a cause outside the packages, such as a download or the machine."


class NoCulprit(Exception):
    """Gives up on one failure. The message tells people why, and the search goes on to its other failures."""

    def __init__(self, reason: str, verdict: SearchVerdict = SearchVerdict.INCONCLUSIVE) -> None:
        super().__init__(reason)
        self.verdict = verdict


class SearchAborted(NoCulprit):
    """Ends the whole search, for a reason that a later search may not meet, such as an outage or a spent budget."""


@contextmanager
def may_give_up(on_giving_up: Callable[[NoCulprit], object] = lambda reason: None) -> Iterator[None]:
    """Lets the block give up with `NoCulprit`, and carries on after the block. `SearchAborted` goes through."""
    try:
        yield
    except SearchAborted:
        raise
    except NoCulprit as reason:
        on_giving_up(reason)
