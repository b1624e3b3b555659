"""Projects with a matrix.yaml of their own, and what is asked and required of each commit."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "repositories",
        sa.Column("id", number, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("repository", sa.Text(), nullable=True),
        sa.Column("clone_url", sa.Text(), nullable=True),
        sa.Column("matrix_file", sa.LargeBinary(), nullable=True),
        sa.Column("read_by", number, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_repositories")),
        sa.UniqueConstraint("project", name=op.f("uq_repositories_project")),
    )
    op.add_column("commits", sa.Column("expected", sa.LargeBinary(), nullable=True))
    op.add_column("commits", sa.Column("askers", sa.LargeBinary(), nullable=True))
    op.add_column("commits", sa.Column("is_open", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_index(op.f("ix_commits_is_open"), "commits", ["is_open"])
    op.add_column("commit_runs", sa.Column("ask", sa.LargeBinary(), nullable=True))
    op.add_column("commit_runs", sa.Column("matrix", sa.LargeBinary(), nullable=True))
