"""The `alembic` command, run as a developer runs it, on a copy of the repository's migrations and service."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from jaxwatch_service.store.database import SCHEMA, Database, url_of

ROOT = Path(__file__).parents[3]
NEXT_SCHEMA = f"{int(SCHEMA) + 1:04}"
NEW_TABLE = """

from jaxwatch_service.store.states import TokenScope
from jaxwatch_service.store.tables.base import EnumText, Packed
from sqlalchemy.orm import Mapped, mapped_column

class NoteRow(Table):
    __tablename__ = "notes"
    lines: Mapped[list[str]] = mapped_column(Packed(list[str]))
    audience: Mapped[TokenScope] = mapped_column(EnumText(TokenScope), index=True)
"""


@pytest.fixture
def checkout(tmp_path):
    for name in ("alembic.ini", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("alembic", "service"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def alembic(checkout, url, *arguments):
    variables = os.environ | {"JAXWATCH_DATABASE_URL": url, "PYTHONPATH": str(checkout / "service")}
    command = [sys.executable, "-m", "alembic", *arguments]
    return subprocess.run(command, cwd=checkout, env=variables, capture_output=True, text=True, check=False)


def test_a_new_table_becomes_the_next_migration(checkout):
    url = url_of(checkout / "scratch.db")
    with (checkout / "service/jaxwatch_service/store/tables/__init__.py").open("a") as tables:
        tables.write(NEW_TABLE)
    for arguments in (["upgrade", "head"], ["revision", "--autogenerate", "-m", "Add notes."], ["upgrade", "head"]):
        done = alembic(checkout, url, *arguments)
        assert done.returncode == 0, done.stderr

    migration = (checkout / f"alembic/jaxwatch_migrations/versions/{NEXT_SCHEMA}_add_notes.py").read_text()
    assert f'down_revision = "{SCHEMA}"' in migration
    assert 'sa.Column("lines", sa.LargeBinary(), nullable=False)' in migration
    assert 'sa.Column("audience", sa.Text(), nullable=False)' in migration
    assert "alter_column" not in migration, "the tables that did not change are left alone"
    with closing(Database(url)) as database:
        assert database.schema() == NEXT_SCHEMA


@pytest.mark.parametrize(
    ("url", "advice"), [("", "Set JAXWATCH_DATABASE_URL"), ("mysql://host/name", "Write sqlite:///PATH")]
)
def test_without_a_usable_url_it_says_what_to_set(checkout, url, advice):
    done = alembic(checkout, url, "upgrade", "head")
    assert done.returncode != 0
    assert advice in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
