"""How far each attempt has got: its versions, its counts of tests and its timings."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("progress", sa.LargeBinary(), nullable=True))
