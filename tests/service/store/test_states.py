"""States and kinds are enums in Python, and plain text in the database."""

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import StatementError

from jaxwatch_core.model.runs import RunState
from jaxwatch_core.regressions.states import RegressionKind
from jaxwatch_service.store.tables import RegressionRow, RunRow


def test_a_state_is_stored_as_its_value_and_a_misspelt_one_is_refused(harness):
    harness.run()
    with harness.database.reading() as session:
        assert session.scalar(text("SELECT state FROM runs")) == "finished"
        assert session.scalar(select(RunRow.state)) is RunState.FINISHED
        with pytest.raises(StatementError, match="not a valid RunState"):
            session.scalar(select(RunRow).filter_by(state="finnished"))


def test_asking_for_the_runs_of_an_unknown_trigger_finds_none(harness):
    run = harness.run()
    assert [found["id"] for found in harness.api("/runs", trigger="manual")] == [run]
    assert harness.api("/runs", trigger="nightly") == []


@pytest.mark.parametrize(
    ("signature", "kind"), [("1:ab", RegressionKind.FAILURE), ("slowdown:ab", RegressionKind.SLOWDOWN)]
)
def test_a_regressions_kind_is_the_same_in_python_and_in_a_query(harness, signature, kind):
    harness.break_it()
    with harness.database.writing() as session:
        regression = session.scalars(select(RegressionRow)).one()
        regression.signature = signature
        assert regression.kind is kind
        assert session.scalars(select(RegressionRow.kind)).all() == [kind]
