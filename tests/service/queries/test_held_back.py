"""A green cell whose `latest` is not the newest release says so wherever its result is summed up."""

from jaxwatch_core.model.held_back import HeldBack, HoldCause

HELD = HeldBack(
    package="jax", version="0.5.3", newest="0.6.3", cause=HoldCause.PYTHON, by="3.11.7", reason="needs Python >=3.12"
)


def test_the_pages_warn_of_a_latest_that_is_held_back(new_harness):
    harness = new_harness("projects: {app: {source: ., matrix: {packages: {jax: latest}}}}")
    harness.held_back = (HELD,)
    run = harness.run()
    assert "jax is held back at 0.5.3: 0.6.3 needs Python >=3.12" in harness.page(f"/runs/{run}")
    assert str(HELD) in harness.page("/projects/app")
    assert "Everything passes, but a newest release is held back" in harness.page("/")
    harness.held_back = ()
    harness.run()
    assert "held back" not in harness.page("/")
