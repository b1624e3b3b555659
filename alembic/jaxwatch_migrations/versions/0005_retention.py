"""The indexes that deleting needs, and a mark on the runs that repeat part of another."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INDEXES = (
    ("attempts", "result_id"),
    ("cells", "result_id"),
    ("jobs", "result_id"),
    ("launches", "attempt_id"),
    ("regressions", "cell_id"),
    ("results", "lock_id"),
    ("results", "roster_id"),
    ("searches", "continues_id"),
    ("sightings", "search_id"),
)


def upgrade() -> None:
    for table, column in INDEXES:
        op.create_index(op.f(f"ix_{table}_{column}"), table, [column])
    op.add_column("runs", sa.Column("is_repeat", sa.Boolean(), nullable=False, server_default=sa.false()))
    # Until now, a repeat was told by an earlier run of its project at the same commit.
    op.execute(
        """
        UPDATE runs SET is_repeat = true WHERE EXISTS (
            SELECT 1 FROM commit_runs AS own
            JOIN commit_runs AS earlier ON earlier.commit_id = own.commit_id AND earlier.run_id < own.run_id
            JOIN runs AS other ON other.id = earlier.run_id
            WHERE own.run_id = runs.id AND other.project = runs.project
        )
        """
    )
