"""How each regression ended, and what an upstream's pull request left out."""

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
