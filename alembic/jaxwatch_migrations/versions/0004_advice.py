"""Results' remarks and metrics, and each run's advice."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "remarks",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("remarks", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_remarks")),
        sa.UniqueConstraint("digest", name=op.f("uq_remarks_digest")),
    )
    op.create_table(
        "observations",
        sa.Column("id", ID, nullable=False),
        sa.Column("result_id", ID, nullable=False),
        sa.Column("remarks_id", ID, nullable=False),
        sa.Column("metrics", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("fk_observations_result_id")),
        sa.ForeignKeyConstraint(["remarks_id"], ["remarks.id"], name=op.f("fk_observations_remarks_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_observations")),
        sa.UniqueConstraint("result_id", name=op.f("uq_observations_result_id")),
    )
    op.create_index(op.f("ix_observations_remarks_id"), "observations", ["remarks_id"])
    op.create_table(
        "advice",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("ref", sa.Text(), nullable=False),
        sa.Column("is_searched", sa.Boolean(), nullable=False),
        sa.Column("advice", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_advice_run_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_advice")),
        sa.UniqueConstraint("run_id", name=op.f("uq_advice_run_id")),
    )
    op.create_index(
        op.f("ix_advice_project_ref_is_searched_run_id"), "advice", ["project", "ref", "is_searched", "run_id"]
    )
