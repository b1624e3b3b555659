"""How each regression ended, what an upstream's pull request left out, and what a run is planned from."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("regressions", sa.Column("ending", sa.LargeBinary(), nullable=True))
    op.add_column("regressions", sa.Column("blocked", sa.LargeBinary(), nullable=True))
    op.add_column("regressions", sa.Column("times_reopened", number, nullable=False, server_default="0"))
    op.add_column("commits", sa.Column("downstream", sa.LargeBinary(), nullable=True))
    op.add_column("runs", sa.Column("plan_inputs", sa.LargeBinary(), nullable=True))
    op.add_column("runs", sa.Column("awaits_plan", sa.Boolean(), nullable=False, server_default=sa.false()))
