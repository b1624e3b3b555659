"""Migrations and backups on filled databases.

released.db.gz is what version 0.1.0 stored for `play_history`. all_called_fixed.db.gz, of schema 0005, has five
regressions that were all stored as fixed, each in a project named for what happened. Never write either with newer code.
"""

import gzip
import os
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, select, text
from sqlalchemy.orm import undefer

from jaxwatch_core.model.base import UsageError
from jaxwatch_service.queue import job_queue
from jaxwatch_service.store import backups
from jaxwatch_service.store.database import SCHEMA, Database
from jaxwatch_service.store.results import load_task_result
from jaxwatch_service.store.tables import CellRow, JobRow, RunRow, Table
from support.released_history import MATRIX, play_history
from support.servers.databases import BOTH, empty_database
from support.service_harness import ServiceHarness


def unpacked(name, folder):
    file = folder / name
    file.write_bytes(gzip.decompress(Path(__file__).with_name(f"{name}.gz").read_bytes()))
    return file


@pytest.fixture
def released(tmp_path):
    return unpacked("released.db", tmp_path)


@pytest.fixture(params=BOTH)
def url(request, tmp_path):
    with empty_database(request.param, tmp_path) as url:
        yield url


def contents(database):
    with database.engine.connect() as connection:
        stored = MetaData()
        stored.reflect(connection)
        return {
            name: [row._asdict() for row in connection.execute(select(table).order_by(*table.primary_key))]
            for name, table in stored.tables.items()
        }


def fill_at(schema, url, released):
    with closing(Database(f"sqlite:///{released}")) as source, closing(Database(url)) as database:
        database.upgrade(schema)
        with database.writing() as session:
            backups.replace_rows(source, session.connection())
        return contents(database)


def carry_on(harness):
    """What was stored reads as it did, and the search that was under way comes to its end."""
    assert harness.api("/runs/3")["culprits"][0]["first_bad"] == "0.6.0"
    assert "flax" in harness.page("/jobs/2")
    assert "test_fragile" in harness.page("/regressions/1")
    harness.latest["jax"] = "0.6.2"
    harness.work()
    harness.run("app")
    blamed = [(found["cell"]["project"], found["culprits"][0]["first_bad"]) for found in harness.api("/regressions")]
    assert blamed == [("lib", "0.6.0"), ("app", "0.6.0")]


@pytest.mark.parametrize("schema", ["0001", "0002", "0003"])
def test_a_filled_database_keeps_every_value_when_replicas_migrate_it_at_once(url, released, schema):
    before = fill_at(schema, url, released)
    assert all(before.values())

    def migrate(_):
        with closing(Database(url)) as database:
            database.migrate()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(migrate, range(2)))
    with closing(Database(url)) as database, database.engine.connect() as connection:
        after = contents(database)
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []
    assert before.pop("alembic_version") == [{"version_num": schema}]
    assert after["alembic_version"] == [{"version_num": SCHEMA}]
    for name, rows in before.items():
        assert [{key: row[key] for key in rows[0]} for row in after[name]] == rows, name


def test_the_released_versions_history_is_still_understood(url, released):
    fill_at("0003", url, released)
    harness = ServiceHarness(url, MATRIX)
    with closing(harness.database):
        with harness.database.reading() as session:
            for mapper in Table.registry.mappers:
                session.scalars(select(mapper).options(undefer("*"))).all()
            # History is found by these digests, so they must come out as they did.
            assert all((row.key, row.row) == (row.cell.key, row.cell.row) for row in session.scalars(select(CellRow)))
            for job in session.scalars(select(JobRow)):
                assert job.context is None or job.context == job_queue.context_of(job.task.recipe, job.task.revision)
                if job.result:
                    assert load_task_result(session, job.result, job.task).kind in (job.kind, "not_done")
            assert session.scalars(select(RunRow.id).where(RunRow.is_repeat)).all() == [5]
        carry_on(harness)


@pytest.mark.parametrize("upgraded_by", ["starting", "restoring", "alembic"])
def test_what_an_older_version_called_fixed_is_judged_again(url, tmp_path, upgraded_by):
    old = unpacked("all_called_fixed.db", tmp_path)
    if upgraded_by == "restoring":
        with closing(Database(url)) as database:
            database.migrate()
            backups.restore(database, old)
    else:
        assert {row["state"] for row in fill_at("0005", url, old)["regressions"]} == {"fixed"}
    if upgraded_by == "alembic":
        command = [sys.executable, "-m", "alembic", "upgrade", "head"]
        subprocess.run(
            command, cwd=Path(__file__).parents[3], env=os.environ | {"JAXWATCH_DATABASE_URL": url}, check=True
        )
    harness = ServiceHarness(url, None)
    with closing(harness.database):
        regressions = {regression["cell"]["project"]: regression for regression in harness.api("/regressions")}
        assert {name: regression["state"] for name, regression in regressions.items()} == {
            "mended": "fixed",
            "skipped": "no_longer_run",
            "excused": "known",
            "capped": "capped",
            "blocked": "no_longer_run",
        }
        for regression in regressions.values():
            assert regression["summary"] in harness.page(f"/runs/{regression['closed_in']}")


def test_an_upgrade_that_fails_in_its_last_step_changes_nothing(url, tmp_path):
    fill_at("0005", url, unpacked("all_called_fixed.db", tmp_path))
    with closing(Database(url)) as database:
        with database.writing() as session:  # the last regression to be judged again cannot be read
            damage = "UPDATE regressions SET tests = :damaged WHERE id = (SELECT max(id) FROM regressions)"
            session.execute(text(damage), {"damaged": b"not compressed"})
        before = contents(database)
        with pytest.raises(zlib.error):
            database.migrate()
        assert database.schema() == "0005"
        assert contents(database) == before


def test_sqlite_is_copied_before_it_is_migrated(released):
    with closing(Database(f"sqlite:///{released}")) as database:
        before = contents(database)
        database.migrate()
    with closing(Database(f"sqlite:///{released}.0003.bak")) as copy:
        assert contents(copy) == before


def test_a_backup_from_before_an_upgrade_restores_into_either_kind(url, released, tmp_path):
    with closing(Database(f"sqlite:///{released}")) as source:
        backups.back_up(source, tmp_path / "a backup?#%20.db")
        assert source.schema() == "0003"
    with closing(Database(url)) as database:
        database.migrate()
        backups.restore(database, tmp_path / "a backup?#%20.db")
    harness = ServiceHarness(url, MATRIX)
    with closing(harness.database):
        carry_on(harness)


def test_a_backup_holds_every_row_and_overwrites_nothing(harness, tmp_path):
    harness.configure(MATRIX)
    play_history(harness)
    backups.back_up(harness.database, file := tmp_path / "backup.db")
    assert file.stat().st_mode & 0o077 == 0
    assert list(tmp_path.iterdir()) == [file]
    with pytest.raises(UsageError, match="exists already"):
        backups.back_up(harness.database, file)
    with pytest.raises(UsageError, match="already has runs"):
        backups.restore(harness.database, file)
    with closing(Database(f"sqlite:///{tmp_path / 'restored.db'}")) as restored:
        restored.migrate()
        backups.restore(restored, file)
        assert contents(restored) == contents(harness.database)
        assert contents(restored).keys() == {"alembic_version", *Table.metadata.tables}


def test_a_backup_is_one_snapshot_while_the_service_writes(harness, tmp_path, monkeypatch):
    harness.run()
    before, insert = contents(harness.database), backups.Table.insert

    def insert_after_another_run(table):
        if table.name == "runs":
            harness.run()
        return insert(table)

    monkeypatch.setattr(backups.Table, "insert", insert_after_another_run)
    backups.back_up(harness.database, tmp_path / "backup.db")
    with closing(Database(f"sqlite:///{tmp_path / 'backup.db'}")) as backup:
        assert contents(backup) == before
    assert contents(harness.database) != before


def test_what_is_no_sound_backup_restores_nothing(new_harness, released):
    database = new_harness(matrix=None).database
    with database.writing() as session:
        session.execute(text("DELETE FROM tokens"))
    whole, empty = released.read_bytes(), contents(database)
    with closing(sqlite3.connect(released)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    for content, words in (
        (released.read_bytes(), "newer jaxwatch"),
        (b"notes", "not a backup"),
        (whole[:-9000], "damaged"),
    ):
        released.write_bytes(content)
        with pytest.raises(UsageError, match=words):
            backups.restore(database, released)
    assert contents(database) == empty
