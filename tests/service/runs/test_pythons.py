"""A run's cells on other versions of Python serve as good ends."""

from support.service_harness import FRAGILE, GONE, STEADY, has_the_change, report
from support.workspace import releases_blamed

TWO_PYTHONS = "projects: {app: {source: app, matrix: {python: [3.10, 3.12], packages: {jax: 0.5.0}}}}"
FLOOR_AND_LATEST = """
projects:
  app:
    source: app
    matrix: {python: 3.10, packages: {jax: 0.4.0}, include: [{python: 3.12, jax: 0.6.2}]}
"""


def fails_if(condition):
    return lambda task, lock: report([STEADY], [GONE]) if condition(task, lock) else report([STEADY, FRAGILE])


def test_python_is_the_culprit_and_its_search_is_not_repeated(new_harness):
    harness = new_harness(TWO_PYTHONS)
    harness.suite = fails_if(lambda task, lock: task.recipe.python == "3.12")
    first = harness.api(f"/runs/{harness.run()}")
    assert releases_blamed(first) == [("python", "3.11", "3.12")]
    assert "whatsnew/3.12.html" in harness.page(f"/runs/{first['id']}")
    second = harness.api(f"/runs/{harness.run()}")
    assert second["culprits"] == first["culprits"]

    harness.suite = fails_if(lambda task, lock: False)
    assert len(harness.api(f"/runs/{harness.run()}")["fixed"]) == 1


def test_an_older_python_is_the_culprit_if_the_same_packages_pass_on_a_newer_one(new_harness):
    harness = new_harness(TWO_PYTHONS)
    harness.suite = fails_if(lambda task, lock: task.recipe.python == "3.10")
    assert releases_blamed(harness.api(f"/runs/{harness.run()}")) == [("python", "3.11", "3.10")]


def test_a_floor_on_an_older_python_is_the_good_end_for_a_package(new_harness):
    harness = new_harness(FLOOR_AND_LATEST)
    assert releases_blamed(harness.api(f"/runs/{harness.run()}")) == [("jax", "0.5.3", "0.6.0")]


def test_a_failing_floor_beside_a_newer_python_and_release_is_just_too_old(new_harness):
    harness = new_harness(FLOOR_AND_LATEST)
    harness.suite = fails_if(lambda task, lock: not has_the_change(lock))
    assert harness.api(f"/runs/{harness.run()}")["searches"] == []
