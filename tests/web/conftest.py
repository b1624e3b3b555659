import shutil
from contextlib import ExitStack, closing

import pytest

from jaxwatch_service.store.database import Database
from support.databases import BOTH, empty_database
from web.stage import Stage

MATRIX = "projects: {app: {source: app, matrix: {packages: {jax: latest}}}}"


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    """Copying it is quicker than migrating."""
    file = tmp_path_factory.mktemp("migrated") / "jaxwatch.db"
    with closing(Database(f"sqlite:///{file}")) as database:
        database.migrate()
    return file


@pytest.fixture
def new_stage(tmp_path_factory, migrated_file):
    with ExitStack() as stack:

        def make(matrix=MATRIX, kind="sqlite", **options):
            folder = tmp_path_factory.mktemp("db")
            shutil.copy(migrated_file, folder)
            stage = Stage(stack.enter_context(empty_database(kind, folder)), matrix, **options)
            stack.enter_context(closing(stage.database))
            return stage

        yield make


@pytest.fixture(params=BOTH)
def stage(new_stage, request):
    return new_stage(kind=request.param)
