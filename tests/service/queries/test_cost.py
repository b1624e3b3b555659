"""Work is counted in SQLite's own steps and in bytes, so that nothing here depends on a clock."""

from sqlalchemy import event, text

from support.bulk_history import MATRIX, Project, calls, fill, repeat_regressions

SMALL = Project("small", tests=20, cells=4)


def steps_of_each_call(stage):
    steps = []

    @event.listens_for(stage.database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(None), 20)

    counted = {}
    for name, path in calls(stage, [SMALL]).items():
        steps.clear()
        stage.get(path)
        counted[name] = 20 * len(steps)
    return counted


def test_no_page_or_list_reads_more_as_history_grows(new_stage, monkeypatch):
    monkeypatch.setattr("web.bulk.RUNS_PER_REGRESSION", 1)
    counts = []
    for runs in (55, 165):
        stage = new_stage(MATRIX)
        fill(stage, SMALL, runs * SMALL.tests * SMALL.cells)
        repeat_regressions(stage)
        counts.append(steps_of_each_call(stage))
    fewer, more = counts
    assert fewer["/"] > 0
    assert {name: (fewer[name], more[name]) for name in more if more[name] > 1.2 * fewer[name] + 200} == {}


def test_a_stored_pass_costs_less_than_20_bytes(new_stage):
    stage, passes = new_stage(MATRIX), 100_000
    size = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    with stage.database.reading() as session:
        before = session.scalar(size)
    fill(stage, Project("large", tests=2000, cells=2), passes)
    with stage.database.reading() as session:
        assert 1 < (session.scalar(size) - before) / passes <= 20
