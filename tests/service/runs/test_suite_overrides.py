"""The options of `jaxwatch bisect` that change a suite travel in its request, which only its own service accepts."""

import zlib

import pytest
from sqlalchemy import select, text

from jaxwatch_cli.embedded import embedded_service, open_database
from jaxwatch_cli.settings import Settings
from jaxwatch_clients.service import Connection
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.views.requests import SearchRequest
from jaxwatch_service.context import SERVER_OWNER
from jaxwatch_service.store import tokens
from jaxwatch_service.store.tables import SearchRow
from support.service_harness import PUBLIC

MATRIX = """
projects:
  app:
    source: app
    requirements: [absl-py]
    matrix: {env: {KEPT: a, CHANGED: [b, c]}}
    suites: {tests: {pytest: tests}, script: {run: ./test.sh}}
"""
OVERRIDES = {
    "requirements": ["numpy[fast]<2", "extra @ https://me:hunter2@files.invalid/extra.whl"],
    "env": {"CHANGED": "d"},
    "extras": ["test"],
    "pytest": ["-k", "a or b"],
    "timeout": "10m",
    "parse_absl_flags": True,
}
REQUEST = {"project": "app", "suites": ["tests"], "good": {"pins": {"jax": "0.5.0"}}, "overrides": OVERRIDES}


@pytest.fixture
def embedded_harness(new_harness):
    harness = new_harness(MATRIX)
    harness.service.owner = "a command"
    return harness


def test_the_search_runs_the_suite_with_the_overrides(embedded_harness):
    embedded_harness.post("/searches", **REQUEST)
    embedded_harness.work(jobs=1)
    with embedded_harness.database.reading() as session:
        recipe = session.scalar(select(SearchRow.question)).recipe
        stored = session.execute(text("SELECT request, plan_inputs FROM runs")).one()
    assert recipe.requirements == ("absl-py", "numpy[fast]<2", "extra @ https://files.invalid/extra.whl")
    assert recipe.constraints == ("numpy<2",)
    assert recipe.env == {"KEPT": "a", "CHANGED": "d"}
    assert recipe.extras == ("test",)
    assert recipe.pytest == "-k 'a or b'"
    assert recipe.timeout == 600
    assert recipe.parse_absl_flags
    assert b"hunter2" not in b"".join(map(zlib.decompress, stored))


def test_arguments_for_pytest_are_refused_for_a_suite_that_runs_a_script(embedded_harness):
    refusal = embedded_harness.post("/searches", 400, **REQUEST | {"suites": ["script"]})
    assert "A suite takes `pytest` or `run`" in refusal["error"]["message"]


def test_a_server_refuses_overrides_from_any_token(new_harness):
    harness = new_harness(MATRIX)
    for token in (harness.token, PUBLIC.own_token):
        harness.token = token
        refusal = harness.post("/searches", 403, **REQUEST)
        assert "only as its matrix.yaml gives them" in refusal["error"]["message"]
    assert harness.api("/runs") == []


def test_a_server_refuses_to_repeat_a_search_that_had_overrides(embedded_harness):
    run = embedded_harness.post("/searches", **REQUEST)["id"]
    embedded_harness.service.owner = SERVER_OWNER
    embedded_harness.post(f"/runs/{run}/rerun", 403)
    assert len(embedded_harness.api("/runs")) == 1


def test_a_command_accepts_no_token_but_its_own(tmp_path):
    settings = Settings(home=tmp_path, database_url=None)
    with open_database(settings, None) as database, database.writing() as session:
        stored_token = tokens.create_token(session, "maintainer", "user")
    with embedded_service(settings, None, None, None) as (_, connection):
        with pytest.raises(JaxwatchError, match="The token is unknown"):
            Connection(connection.url, stored_token).request("POST", "/searches", SearchRequest(**REQUEST))
        with pytest.raises(JaxwatchError, match="There is no project"):  # so the overrides were let through
            connection.request("POST", "/searches", SearchRequest(**REQUEST))
