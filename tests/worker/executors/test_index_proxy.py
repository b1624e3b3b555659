"""The worker's end of a fork's way to the package index, with raw requests as hostile code would send them."""

import base64
import socket
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pypi_simple import RepositoryPage

from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials
from jaxwatch_worker.executors.index_proxy import IndexProxy
from support.servers.index import make_wheel
from support.servers.web_server import WebServer

WHEEL_NAME, WHEEL = make_wheel("lib", "1.0", {})
METADATA = b"Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n"
LOGIN = f"Basic {base64.b64encode(b'me:hunter2222').decode()}"


class ProxyHarness:
    """An index with a password, another host, and a proxy for that index."""

    def __init__(self, folder, stack):
        self.index, self.other_host = (stack.enter_context(closing(WebServer())) for _ in range(2))
        self.logged = []
        url = f"{self.index.url}/simple"
        credentials = Credentials(by_url={url: "me:hunter2222", f"{self.other_host.url}/app.git": "git-token-1234"})
        self.proxy = stack.enter_context(closing(IndexProxy(folder, Indexes(url=url), credentials, self.logged.append)))

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(30)
        connection.connect(self.proxy.socket.name)
        return connection

    def request(self, path, method="GET", headers=""):
        """Sends a raw request to the proxy, and returns the status and the whole answer."""
        with self.connect() as connection, connection.makefile("rb") as incoming:
            connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode())
            answer = incoming.read()
        assert b"hunter2222" not in answer
        return int(answer.split()[1]), answer

    def links(self, path="/simple/lib/"):
        return RepositoryPage.from_html(self.request(path)[1].partition(b"\r\n\r\n")[2]).links

    def list_file(self, url, attributes=""):
        """Lists a file on the index, and returns its path at the proxy."""
        self.index.answers["/simple/lib/"] = f'<a href="{url}" {attributes}>file</a>'.encode()
        return self.links()[0].url.partition("#")[0]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    (parent := tmp_path / ("too long for a socket " * 6)).mkdir()
    with ExitStack() as stack:
        harness = ProxyHarness(parent / "index", stack)
        monkeypatch.chdir(harness.proxy.socket.parent)
        yield harness


def test_a_page_keeps_what_a_resolver_needs_and_nothing_else(harness):
    attributes = {
        "data-requires-python": ">=3.9",
        "data-yanked": "broken",
        "data-upload-time": "2020-01-01T00:00:00+00:00",
        "data-core-metadata": "sha256=cd",
    }
    written = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    page = f'private <a href="/admin">admin</a><a href="file:///{WHEEL_NAME}">x</a><a href="/f/{WHEEL_NAME}?sig=private#sha256=ab" {written}>x</a>'
    harness.index.answers["/simple/my-lib/"] = page.encode()
    (link,) = harness.links("/simple/My_Lib/")
    assert link.attrs == {"href": f"/files/0/{WHEEL_NAME}#sha256=ab", **attributes}
    assert b"private" not in harness.request("/simple/my-lib/")[1]
    assert harness.request("/simple/absent/")[0] == 404


def test_files_come_from_any_host_but_the_password_goes_only_to_the_index(harness):
    harness.other_host.answers |= {f"/cdn/{WHEEL_NAME}": WHEEL, f"/cdn/{WHEEL_NAME}.metadata": METADATA}
    harness.index.redirect(f"/f/{WHEEL_NAME}", f"{harness.other_host.url}/cdn/{WHEEL_NAME}")
    assert harness.request(harness.list_file(f"../../f/{WHEEL_NAME}"))[1].endswith(WHEEL)
    path = harness.list_file(f"{harness.other_host.url}/cdn/{WHEEL_NAME}")
    assert harness.request(f"{path}.metadata")[1].endswith(METADATA)
    assert harness.request(path, "HEAD")[1].endswith(b"\r\n\r\n")
    status, answer = harness.request(path, headers="Range: bytes=10-19\r\nCookie: mine\r\n")
    assert status == 206
    assert answer.partition(b"\r\n\r\n")[2] == WHEEL[10:20]
    assert {headers.get("Authorization") for _, _, headers in harness.index.requests} == {LOGIN}
    assert not any({"Authorization", "Cookie"} & headers.keys() for _, _, headers in harness.other_host.requests)


def test_no_other_request_is_passed_on(harness):
    path = harness.list_file(f"/f/{WHEEL_NAME}")
    harness.index.requests.clear()
    paths = ["/", "/admin", "/simple/", "/simple/../admin", "/simple/%2e%2e/", "/simple/../", "/simple/lib/?to=x"]
    paths += ["/simple/lib/1.0/", "/simple/lib%2f..%2f../", "/simple/a@b/", "/files/7/a.whl", f"{path}/../../x"]
    paths += [
        f"{path}?x",
        "/links/0/",
        f"{harness.other_host.url}/simple/lib/",
        f"//127.0.0.1:{harness.other_host.port}/",
    ]
    assert {path: harness.request(path)[0] for path in paths} == dict.fromkeys(paths, 403)
    assert {harness.request("/simple/lib/", method)[0] for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {501}
    assert harness.request(f"127.0.0.1:{harness.other_host.port}", "CONNECT")[0] == 501
    assert harness.index.requests == harness.other_host.requests == []


def test_a_projects_page_may_move_only_to_that_projects_page(harness):
    harness.other_host.answers |= {"/simple/lib/": f'<a href="{WHEEL_NAME}">x</a>'.encode(), "/private": b"private"}
    harness.index.redirect("/simple/lib/", f"{harness.other_host.url}/simple/lib/")
    harness.index.redirect("/simple/away/", f"{harness.other_host.url}/private")
    assert [link.text for link in harness.links()] == [WHEEL_NAME]
    assert harness.request("/simple/away/")[0] == 403
    assert harness.other_host.paths == ["/simple/lib/"]


def test_a_link_that_leads_to_no_distribution_shows_nothing(harness):
    harness.other_host.answers["/private"] = b"a private page"
    for suffix in ("", ".metadata"):
        harness.index.redirect(f"/f/{WHEEL_NAME}{suffix}", f"{harness.other_host.url}/private")
    path = harness.list_file(f"/f/{WHEEL_NAME}")
    for status, answer in (
        harness.request(path),
        harness.request(f"{path}.metadata"),
        harness.request(path, "GET", "Range: bytes=2-9\r\n"),
    ):
        assert status == 403
        assert b"private" not in answer


def test_a_find_links_page_is_served_once_the_worker_opens_it(harness):
    harness.other_host.answers |= {"/all.html": f'<a href="w/{WHEEL_NAME}">x</a>'.encode(), f"/w/{WHEEL_NAME}": WHEEL}
    (link,) = harness.links(urlsplit(harness.proxy.open_links(f"{harness.other_host.url}/all.html")).path)
    assert harness.request(link.url)[1].endswith(WHEEL)


@pytest.mark.parametrize(("upstream", "status", "is_outage"), [(401, 403, False), (503, 502, True)])
def test_a_refusal_is_told_from_an_outage(harness, upstream, status, is_outage):
    harness.index.answers["/simple/lib/"] = (upstream, {})
    assert harness.request("/simple/lib/")[0] == status
    assert bool(harness.proxy.take_outage()) == is_outage
    assert str(upstream) in harness.logged[0]
    assert "hunter2222" not in harness.logged[0]


def test_the_index_is_reached_through_the_workers_own_proxy(harness, monkeypatch):
    monkeypatch.setenv("http_proxy", harness.other_host.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    harness.other_host.answers[f"{harness.index.url}/simple/lib/"] = f'<a href="{WHEEL_NAME}">x</a>'.encode()
    assert [link.text for link in harness.links()] == [WHEEL_NAME]
    assert harness.index.requests == []


def test_idle_connections_do_not_use_up_the_workers_threads(harness):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    before = threads()
    with ExitStack() as stack:
        for _ in range(100):
            last = stack.enter_context(harness.connect())
        last.sendall(b"GET / HTTP/1.1\r\n\r\n")
        last.settimeout(0.5)
        with pytest.raises(TimeoutError):
            last.recv(1)
        assert threads() - before <= 64
    assert harness.request("/")[0] == 403
