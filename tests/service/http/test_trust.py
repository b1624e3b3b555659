"""Who may read and write, and users' text staying text."""

import re
from xml.etree import ElementTree

import pytest

from jaxwatch_core.model.results import Failure
from jaxwatch_service.http.access import session_cookie
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.store import tokens
from support.service_harness import HOSTILE, HOSTILE_TEST, SHOWN, STEADY, play_hostile, report

PAGES = ("/", "/runs", "/runs/1", "/jobs/1", "/regressions", "/regressions/1", "/searches/1", "/workers", "/compare")
PAGES += ("/ecosystem",)
OPEN_TO_ALL = {("get", "/healthz"), ("delete", "/api/v1/session")}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def operations(client):
    """Returns the calls that need a stored token. An attempt has a token of its own, and a webhook a signature."""
    paths = client.get("/openapi.json").json()["paths"]
    every = {(method, re.sub("{.*?}", "1", path)) for path in paths for method in paths[path]}
    return {
        (method, path)
        for method, path in every - OPEN_TO_ALL
        if not path.startswith(("/api/v1/attempts/", "/webhooks/"))
    }


@pytest.mark.parametrize(("on_loopback", "host"), [(True, "127.0.0.1:8000"), (False, "ci.test")])
def test_everything_needs_a_token_and_a_signed_in_browser_can_only_read(new_harness, on_loopback, host):
    harness = new_harness()
    harness.break_it()
    client = harness.client(Access(on_loopback), host)
    calls = operations(client) | {("get", path) for path in (*PAGES, "/projects/app", "/projects/app/test")}
    assert {client.request(method, path).status_code for method, path in calls} == {401}
    assert "Sign in to see this" in client.get("/", headers={"Accept": "text/html"}).text
    assert client.post("/api/v1/session", headers=bearer(harness.new_token("w", "worker"))).status_code == 403

    response = client.post("/api/v1/session", headers=bearer(harness.token))
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert harness.token not in cookie
    assert tokens.hash_of(harness.token) not in cookie
    assert {client.get(path).status_code for path in PAGES} == {200}
    assert {client.request(method, path).status_code for method, path in calls if method != "get"} == {401}

    assert {client.get(path).headers["cache-control"] for method, path in calls if "/events" not in path} == {
        "no-store"
    }

    ((name, value),) = client.cookies.items()
    id, expires, signature = value.split(".", 2)
    client.cookies.clear()

    def status_with(value):
        return client.get("/runs", headers={"Cookie": f"{name}={value}"}).status_code

    assert [status_with(sent) for sent in (value, f"{id}.{int(expires) + 1}.{signature}", "1")] == [200, 401, 401]
    with harness.database.writing() as session:
        tokens.revoke_tokens(session, "maintainer")
    assert status_with(value) == 401


def test_a_session_cookie_expires(new_harness, monkeypatch):
    harness = new_harness(matrix=None)
    with harness.database.reading() as session:
        holder = tokens.holder_of(session, harness.token)
        assert session_cookie.holder_of(session, session_cookie.issue(session, holder)) is holder
        monkeypatch.setattr(session_cookie, "SECONDS", -1)
        assert session_cookie.holder_of(session, session_cookie.issue(session, holder)) is None


def test_on_a_public_server_writes_still_need_a_token(new_harness):
    harness = new_harness()
    for client in (harness.local, harness.client(Access(on_loopback=False, public=True), host="ci.test")):
        assert client.get("/badges/app.svg").status_code == 200
        assert {client.request(*call).status_code for call in operations(client) if call[0] != "get"} == {401}
    assert harness.local.get("/", headers={"Host": "elsewhere.test"}).status_code == 400


def test_markup_and_escape_codes_show_as_text_on_every_page(harness):
    play_hostile(harness)
    failing_job = harness.api("/regressions/1")["job"]
    with_the_text = ["/", "/projects/app", "/runs/2", f"/jobs/{failing_job}", "/regressions", "/regressions/1"]
    with_the_text += ["/searches/1", "/workers", "/compare?base=1&head=2"]
    queries = [("/projects/app/test", {"id": HOSTILE_TEST}), ("/projects/app", {"q": HOSTILE, "python": HOSTILE})]
    for path, query in [*((path, {}) for path in with_the_text), *queries, ("/runs", {"project": HOSTILE})]:
        response, page = harness.get(path, **query), harness.page(path, **query)
        assert SHOWN in page, path
        assert page.tags.isdisjoint({"marquee", "@onerror", "@onclick"}), path
        assert not re.search("[\x00-\x08\x1b\u202e]", response.text), path
        assert "script-src 'self';" in response.headers["content-security-policy"]
    assert SHOWN in harness.page("/projects/app/test", 404, id=HOSTILE)
    log = harness.get(f"/api/v1/jobs/{failing_job}/log")
    assert SHOWN in log.text
    assert log.headers["x-content-type-options"] == "nosniff"


def test_markup_and_escape_codes_stay_text_in_xml(new_harness):
    harness = new_harness()
    failure = Failure(test=f"t.py::test[{HOSTILE}]", kind="E", message=HOSTILE, detail=f"]]>\uffff\x00{HOSTILE}")
    harness.suite = lambda task, lock: report([STEADY], [failure])
    harness.run(bisect=False)
    (element,) = ElementTree.fromstring(harness.get("/api/v1/runs/1/junit").content).iter("failure")
    assert element.get("message") == f"E: {SHOWN}"
    assert element.text == f"]]>{SHOWN}"
    badge = ElementTree.fromstring(harness.get("/badges/app.svg", jax='"><a>\x1b\uffff').content)
    assert badge.get("aria-label") == 'jax "><a>: never run'
