"""Work is counted in SQLite's own steps and in bytes, so that nothing here depends on a clock."""

from sqlalchemy import event, text

from support.bulk_history import MATRIX, Project, calls, fill, repeat_regressions

SMALL = Project("small", tests=20, cells=4)


def steps_of_each_call(harness):
    steps = []

    @event.listens_for(harness.database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(None), 20)

    counted = {}
    for name, path in calls(harness, [SMALL]).items():
        steps.clear()
        harness.get(path)
        counted[name] = 20 * len(steps)
    return counted


def test_no_page_or_list_reads_more_as_history_grows(new_harness, monkeypatch):
    monkeypatch.setattr("support.bulk_history.RUNS_PER_REGRESSION", 1)
    counts = []
    for runs in (55, 165):
        harness = new_harness(MATRIX)
        fill(harness, SMALL, runs * SMALL.tests * SMALL.cells)
        repeat_regressions(harness)
        counts.append(steps_of_each_call(harness))
    fewer, more = counts
    assert fewer["/"] > 0
    assert {name: (fewer[name], more[name]) for name in more if more[name] > 1.2 * fewer[name] + 200} == {}


def test_a_stored_pass_costs_less_than_20_bytes(new_harness):
    harness, passes = new_harness(MATRIX), 100_000
    size = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    with harness.database.reading() as session:
        before = session.scalar(size)
    fill(harness, Project("large", tests=2000, cells=2), passes)
    with harness.database.reading() as session:
        assert 1 < (session.scalar(size) - before) / passes <= 20
