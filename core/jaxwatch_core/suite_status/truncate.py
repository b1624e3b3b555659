"""Cuts down the failures of a result in which one change has broken thousands of tests."""

from jaxwatch_core.model.results import Failure

MOST_DETAILED_FAILURES = 200


def truncated(failure: Failure, position: int) -> Failure:
    """Returns the failure as it is stored, given its position among the result's failures.

    The first few are kept whole. The rest lose the text of their traceback, and keep only the frames that a search or a
    signature reads: each package's innermost frame, and its innermost import.
    """
    if position < MOST_DETAILED_FAILURES:
        return failure
    innermost = {(frame.package, frame.function == "<module>"): depth for depth, frame in enumerate(failure.frames)}
    if not failure.detail and len(innermost) == len(failure.frames):
        return failure
    return failure.but(detail="", frames=tuple(failure.frames[depth] for depth in sorted(innermost.values())))
