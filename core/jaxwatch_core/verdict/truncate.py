"""What is kept of each failure, where one change breaks thousands of tests."""

from jaxwatch_core.model.results import Failure

MOST_DETAILED_FAILURES = 200


def thinned(failure: Failure, position: int) -> Failure:
    """Past the first few: no text of the traceback, and only the frames that a verdict or a signature reads."""
    if position < MOST_DETAILED_FAILURES:
        return failure
    innermost = {(frame.package, frame.function == "<module>"): at for at, frame in enumerate(failure.frames)}
    if not failure.detail and len(innermost) == len(failure.frames):
        return failure
    return failure.but(detail="", frames=tuple(failure.frames[at] for at in sorted(innermost.values())))
