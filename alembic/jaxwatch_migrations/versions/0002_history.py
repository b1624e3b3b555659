"""Tests' durations, and the indexes that keep pages flat in cost."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
INDEXES = (
    ("runs", "project", "ref", "id"),
    ("runs", "project", "ref", "trigger", "id"),
    ("runs", "project", "state", "id"),
    ("runs", "state", "id"),
    ("runs", "trigger", "id"),
    ("jobs", "state", "id"),
    ("regressions", "project", "id"),
    ("regressions", "state", "id"),
    ("regressions", "search_id"),
    ("sightings", "regression_id", "run_id"),
)


def upgrade() -> None:
    op.create_table(
        "durations",
        sa.Column("id", ID, nullable=False),
        sa.Column("result_id", ID, nullable=False),
        sa.Column("steps", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("fk_durations_result_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_durations")),
        sa.UniqueConstraint("result_id", name=op.f("uq_durations_result_id")),
    )
    for table, *columns in INDEXES:
        op.create_index(op.f(f"ix_{table}_{'_'.join(columns)}"), table, columns)
