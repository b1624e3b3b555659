from contextlib import closing, contextmanager

import pytest
from hypothesis import settings

from support.databases import empty_database
from support.index import Index
from support.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    @contextmanager
    def make():
        folder = tmp_path_factory.mktemp("work") / "a folder"
        folder.mkdir()
        with closing(Index()) as index, closing(Workspace(folder, index, cache)) as workspace:
            yield workspace

    return make


@pytest.fixture
def jaxwatch(new_workspace):
    with new_workspace() as workspace:
        yield workspace


@pytest.fixture
def on_postgres(jaxwatch):
    """Gives the workspace a database of its own, which is dropped only once its servers have stopped."""
    with empty_database("postgres", jaxwatch.folder) as url:
        jaxwatch.variables["JAXWATCH_DATABASE_URL"] = url
        yield url
        jaxwatch.stop_all()


@pytest.fixture
def index(jaxwatch):
    return jaxwatch.index
