from hypothesis import given
from hypothesis import strategies as st

from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Failure
from jaxwatch_core.suite_status.truncate import MOST_DETAILED_FAILURES, truncated

PACKAGES = (None, "jax", "flax")
FRAMES = st.builds(
    Frame,
    path=st.sampled_from(["a.py", "b.py"]),
    line=st.integers(1, 3),
    function=st.sampled_from(["<module>", "f", "g"]),
    package=st.sampled_from(PACKAGES),
)


@given(st.lists(FRAMES, max_size=20))
def test_a_shortened_failure_keeps_what_verdicts_and_reports_read(frames):
    def read(failure):
        outside = [[frame for frame in failure.frames if frame.package != package][-1:] for package in PACKAGES]
        return failure.signature, failure.project_frame, outside, list(map(failure.is_in_an_import, PACKAGES))

    whole = Failure(test="t", kind="E", message="m", frames=tuple(frames), detail="Traceback")
    shortened = truncated(whole, MOST_DETAILED_FAILURES)
    assert read(shortened) == read(whole)
    assert shortened.detail == ""
    assert len(shortened.frames) <= 2 * len(PACKAGES)
    assert truncated(whole, MOST_DETAILED_FAILURES - 1) == whole
