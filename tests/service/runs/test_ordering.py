"""What the last run decides about the next: the order of its cells, and the tests of each shard."""

from jaxwatch_core.model.recipe import Revision
from support.service_harness import STEADY, report


def test_new_cells_go_first_and_then_the_longest(new_harness):
    harness, order = new_harness("projects: {app: {source: app, matrix: {env: {TAKES: [1, 3, 2]}}}}"), []

    def suite(task, lock):
        order.append(int(task.recipe.env["TAKES"]))
        passed = report([STEADY])
        return passed.but(report=passed.report.but(seconds=order[-1]))

    harness.suite = suite
    harness.run()
    harness.configure("projects: {app: {source: app, matrix: {env: {TAKES: [1, 3, 2, 0]}}}}")
    harness.run(fresh=True)
    assert order == [1, 3, 2, 0, 3, 2, 1]


def test_shards_are_balanced_once_the_source_changes_and_then_stay(new_harness):
    harness = new_harness("projects: {app: {source: app, shards: 2}}")
    seconds = {"t.py::a": 10, "t.py::b": 1, "t.py::c": 10, "t.py::d": 1}

    def placements(content):
        seen = []

        def suite(task, lock):
            seen.append(task.placement)
            passed = report(seconds)
            return passed.but(report=passed.report.but(durations=seconds))

        harness.suite, harness.revision = suite, Revision(content=content)
        harness.run(fresh=True)
        assert seen[0] == seen[1]
        return seen[0]

    assert placements("first") == placements("first") == {}
    balanced = placements("second")
    assert balanced["t.py::a"] != balanced["t.py::c"]
    seconds["t.py::c"] = 11
    assert placements("third") == balanced
