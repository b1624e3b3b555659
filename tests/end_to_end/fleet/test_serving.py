"""What an operator does to a long-running service."""

import json
import logging
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest
from sqlalchemy import select

from jaxwatch_cli.client import Client
from jaxwatch_cli.output import logs
from jaxwatch_cli.reloading import Reloader
from jaxwatch_clients.service import Connection
from jaxwatch_core.model.base import Model, UsageError
from jaxwatch_service.store.tables import LaunchRow
from support.workspace import eventually


@pytest.mark.slow
def test_edits_tokens_backups_and_an_upgrade_by_another_replica(jaxwatch):
    jaxwatch.write({"matrix.yaml": "projects: {one: .}"})
    assert jaxwatch("backup", "early.db").code == 2
    server, url = jaxwatch.serve("--no-workers", JAXWATCH_LOG_FORMAT="json")
    old, new = (jaxwatch("token", "create", "me").out.strip() for _ in range(2))

    def start(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(f"{url}/api/v1/runs", json={"project": "two"}, headers=headers).status_code

    jaxwatch.write({"matrix.yaml": "projects: {one: ., two: .}"})
    eventually(lambda: start(old) == 201)
    jaxwatch.write({"matrix.yaml": "projects: {one: {source: ., extars: a}}"})
    eventually(lambda: "\njaxwatch_matrix_refused 1" in httpx.get(f"{url}/metrics").text)
    assert "was refused" in httpx.get(url).text
    assert jaxwatch("token", "revoke", "#1").out == "Revoked 1 token.\n"
    assert start(old) == 401
    assert start(new) == 201
    assert jaxwatch("prune", "--days", "1").out.startswith("Deleted 0 runs")

    second_home = "a%20b?c"
    assert jaxwatch("backup", "backup.db").code == jaxwatch("restore", "backup.db", JAXWATCH_HOME=second_home).code == 0
    assert [token["id"] for token in jaxwatch("token", "list", "--json", JAXWATCH_HOME=second_home).json["tokens"]] == [
        2
    ]

    with closing(sqlite3.connect(jaxwatch.folder / ".jaxwatch/jaxwatch.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    ended = jaxwatch.finish(server)
    *lines, last = ended.err.splitlines()
    assert ended.code == 2
    assert "newer jaxwatch" in last
    events = {event.get("action"): event for event in map(json.loads, lines)}
    assert "matrix.yaml:1: projects.one.extars" in events["matrix.refused"]["message"]
    assert events["api.write"]["token"] == "me"
    assert events["matrix.reloaded"]["level"] == "info"


def test_only_a_settled_and_sound_edit_is_taken(new_harness, tmp_path):
    service, file = new_harness().service, tmp_path / "matrix.yaml"
    reloader = Reloader(service, file, b"")

    def after(text, looks=2):
        file.write_text(text) if text else file.unlink()
        for _ in range(looks):
            reloader.look()
        return list(service.project_configs), service.has_refused_an_edit

    assert after("projects:\n  a: .\n", looks=1) == (["app"], False)
    assert after("projects:\n  a: .\n  b: .\n") == (["a", "b"], False)
    assert after("projects: {c: {source: ., matrix: {packages: {mine: 'git:main'}}}}") == (["a", "b"], True)
    assert after("projects: {c: .}") == (["c"], False)
    assert after(None) == (["c"], True)


def test_a_launcher_comes_and_goes_with_an_edit(new_harness, tmp_path, monkeypatch):
    for name in ("sbatch", "squeue"):
        (tmp_path / name).write_text("#!/bin/sh\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    harness, file = new_harness(), tmp_path / "matrix.yaml"
    reloader = Reloader(harness.service, file, b"")

    def edit(launchers):
        file.write_text(f"launchers: {{{launchers}}}\nprojects: {{app: .}}")
        reloader.look()
        reloader.look()

    def launched():
        with harness.database.reading() as session:
            return session.execute(select(LaunchRow.launcher, LaunchRow.state).order_by(LaunchRow.id)).all()

    try:
        edit("old: {kind: slurm, server: 'http://ci.invalid'}")
        first = harness.start()
        eventually(launched)
        edit("new: {kind: slurm, server: 'http://ci.invalid'}")
        harness.post(f"/runs/{first}/cancel", 200)
        harness.start()
        eventually(lambda: launched() == [("old", "over"), ("new", "open")])
    finally:
        harness.service.closing.set()


def test_an_answer_with_fields_that_this_version_lacks_is_explained(new_harness):
    class OlderProject(Model):
        name: str

    with new_harness().served() as url, pytest.raises(UsageError, match="install the same jaxwatch"):
        Client(Connection(url, None)).get(list[OlderProject], "/projects")


def test_a_message_is_one_event_without_passwords_or_escape_codes():
    try:
        raise ValueError("https://me:hunter2@index.test")
    except ValueError:
        record = {"msg": "a\x1b[31m\n2027 INFO forged https://me:hunter2@index.test", "exc_info": sys.exc_info()}
    text = logs._TextFormatter().format(logging.makeLogRecord(record | {"levelname": "INFO"}))
    line = logs._JsonFormatter().format(logging.makeLogRecord(record | {"levelname": "INFO"}))
    assert all(rest.startswith("    ") for rest in text.splitlines()[1:])
    assert "ValueError" in json.loads(line)["traceback"]
    assert "\n" not in line
    assert not any(sign in text + line for sign in ("\x1b", "hunter2"))
