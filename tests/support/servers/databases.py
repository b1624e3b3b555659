"""An empty database of either kind."""

import os
import uuid
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

BOTH = ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]


@contextmanager
def empty_database(kind, folder):
    """Yields the URL of an empty database: "sqlite" in the folder, or "postgres" on the rig's server."""
    if kind == "sqlite":
        yield f"sqlite:///{folder / 'jaxwatch.db'}"
        return
    import psycopg

    server, name = os.environ.get("JAXWATCH_TEST_POSTGRES"), f"test_{uuid.uuid4().hex}"
    assert server, "run this under rigs/postgres"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield make_url(server).set(database=name).render_as_string(hide_password=False)
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
