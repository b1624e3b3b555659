from contextlib import closing

import httpx
import pytest

from support.github import FakeGitHub


@pytest.fixture
def github(jaxwatch):
    with closing(FakeGitHub(jaxwatch.folder / "hosted")) as fake:
        yield fake
        assert [one for one in fake.refused if one[2] == 422] == []


@pytest.fixture
def serve(jaxwatch, github):
    """Starts the service that the fake's webhooks go to."""

    def start(*arguments, as_app=True, **variables):
        start.process, start.url = jaxwatch.serve(*arguments, **github.variables(as_app), **variables)
        github.hook = f"{start.url}/webhooks/github"

    start.get = lambda path: httpx.get(f"{start.url}/api/v1{path}").json()
    return start
