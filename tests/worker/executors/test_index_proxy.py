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


class Scene:
    """An index with a password, another host, and a proxy for that index."""

    def __init__(self, folder, stack):
        self.index, self.other = (stack.enter_context(closing(WebServer())) for _ in range(2))
        self.said = []
        url = f"{self.index.url}/simple"
        credentials = Credentials(by_url={url: "me:hunter2222", f"{self.other.url}/app.git": "git-token-1234"})
        self.proxy = stack.enter_context(closing(IndexProxy(folder, Indexes(url=url), credentials, self.said.append)))

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(30)
        connection.connect(self.proxy.socket.name)
        return connection

    def ask(self, path, method="GET", headers=""):
        """The status, and all of the answer."""
        with self.connect() as connection, connection.makefile("rb") as incoming:
            connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode())
            answer = incoming.read()
        assert b"hunter2222" not in answer
        return int(answer.split()[1]), answer

    def links(self, path="/simple/lib/"):
        return RepositoryPage.from_html(self.ask(path)[1].partition(b"\r\n\r\n")[2]).links

    def offer(self, url, attributes=""):
        """Lists a file on the index, and returns its path at the proxy."""
        self.index.answers["/simple/lib/"] = f'<a href="{url}" {attributes}>file</a>'.encode()
        return self.links()[0].url.partition("#")[0]


@pytest.fixture
def scene(tmp_path, monkeypatch):
    (parent := tmp_path / ("too long for a socket " * 6)).mkdir()
    with ExitStack() as stack:
        made = Scene(parent / "index", stack)
        monkeypatch.chdir(made.proxy.socket.parent)
        yield made


def test_a_page_keeps_what_a_resolver_needs_and_nothing_else(scene):
    attributes = {
        "data-requires-python": ">=3.9",
        "data-yanked": "broken",
        "data-upload-time": "2020-01-01T00:00:00+00:00",
        "data-core-metadata": "sha256=cd",
    }
    written = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    page = f'private <a href="/admin">admin</a><a href="file:///{WHEEL_NAME}">x</a><a href="/f/{WHEEL_NAME}?sig=private#sha256=ab" {written}>x</a>'
    scene.index.answers["/simple/my-lib/"] = page.encode()
    (link,) = scene.links("/simple/My_Lib/")
    assert link.attrs == {"href": f"/files/0/{WHEEL_NAME}#sha256=ab", **attributes}
    assert b"private" not in scene.ask("/simple/my-lib/")[1]
    assert scene.ask("/simple/absent/")[0] == 404


def test_files_come_from_any_host_but_the_password_goes_only_to_the_index(scene):
    scene.other.answers |= {f"/cdn/{WHEEL_NAME}": WHEEL, f"/cdn/{WHEEL_NAME}.metadata": METADATA}
    scene.index.redirect(f"/f/{WHEEL_NAME}", f"{scene.other.url}/cdn/{WHEEL_NAME}")
    assert scene.ask(scene.offer(f"../../f/{WHEEL_NAME}"))[1].endswith(WHEEL)
    path = scene.offer(f"{scene.other.url}/cdn/{WHEEL_NAME}")
    assert scene.ask(f"{path}.metadata")[1].endswith(METADATA)
    assert scene.ask(path, "HEAD")[1].endswith(b"\r\n\r\n")
    status, answer = scene.ask(path, headers="Range: bytes=10-19\r\nCookie: mine\r\n")
    assert (status, answer.partition(b"\r\n\r\n")[2]) == (206, WHEEL[10:20])
    assert {headers.get("Authorization") for _, _, headers in scene.index.requests} == {LOGIN}
    assert not any({"Authorization", "Cookie"} & headers.keys() for _, _, headers in scene.other.requests)


def test_no_other_request_is_passed_on(scene):
    path = scene.offer(f"/f/{WHEEL_NAME}")
    scene.index.requests.clear()
    paths = ["/", "/admin", "/simple/", "/simple/../admin", "/simple/%2e%2e/", "/simple/../", "/simple/lib/?to=x"]
    paths += ["/simple/lib/1.0/", "/simple/lib%2f..%2f../", "/simple/a@b/", "/files/7/a.whl", f"{path}/../../x"]
    paths += [f"{path}?x", "/links/0/", f"{scene.other.url}/simple/lib/", f"//127.0.0.1:{scene.other.port}/"]
    assert {path: scene.ask(path)[0] for path in paths} == dict.fromkeys(paths, 403)
    assert {scene.ask("/simple/lib/", method)[0] for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {501}
    assert scene.ask(f"127.0.0.1:{scene.other.port}", "CONNECT")[0] == 501
    assert scene.index.requests == scene.other.requests == []


def test_a_projects_page_may_move_only_to_that_projects_page(scene):
    scene.other.answers |= {"/simple/lib/": f'<a href="{WHEEL_NAME}">x</a>'.encode(), "/private": b"private"}
    scene.index.redirect("/simple/lib/", f"{scene.other.url}/simple/lib/")
    scene.index.redirect("/simple/away/", f"{scene.other.url}/private")
    assert [link.text for link in scene.links()] == [WHEEL_NAME]
    assert (scene.ask("/simple/away/")[0], scene.other.paths) == (403, ["/simple/lib/"])


def test_a_link_that_leads_to_no_distribution_shows_nothing(scene):
    scene.other.answers["/private"] = b"a private page"
    for suffix in ("", ".metadata"):
        scene.index.redirect(f"/f/{WHEEL_NAME}{suffix}", f"{scene.other.url}/private")
    path = scene.offer(f"/f/{WHEEL_NAME}")
    for status, answer in (
        scene.ask(path),
        scene.ask(f"{path}.metadata"),
        scene.ask(path, "GET", "Range: bytes=2-9\r\n"),
    ):
        assert status == 403 and b"private" not in answer


def test_a_find_links_page_is_served_once_the_worker_opens_it(scene):
    scene.other.answers |= {"/all.html": f'<a href="w/{WHEEL_NAME}">x</a>'.encode(), f"/w/{WHEEL_NAME}": WHEEL}
    (link,) = scene.links(urlsplit(scene.proxy.open_links(f"{scene.other.url}/all.html")).path)
    assert scene.ask(link.url)[1].endswith(WHEEL)


@pytest.mark.parametrize(("upstream", "status", "is_outage"), [(401, 403, False), (503, 502, True)])
def test_a_refusal_is_told_from_an_outage(scene, upstream, status, is_outage):
    scene.index.answers["/simple/lib/"] = (upstream, {})
    assert (scene.ask("/simple/lib/")[0], bool(scene.proxy.take_outage())) == (status, is_outage)
    assert str(upstream) in scene.said[0] and "hunter2222" not in scene.said[0]


def test_the_index_is_reached_through_the_workers_own_proxy(scene, monkeypatch):
    monkeypatch.setenv("http_proxy", scene.other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    scene.other.answers[f"{scene.index.url}/simple/lib/"] = f'<a href="{WHEEL_NAME}">x</a>'.encode()
    assert ([link.text for link in scene.links()], scene.index.requests) == ([WHEEL_NAME], [])


def test_idle_connections_do_not_use_up_the_workers_threads(scene):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    before = threads()
    with ExitStack() as stack:
        for _ in range(100):
            last = stack.enter_context(scene.connect())
        last.sendall(b"GET / HTTP/1.1\r\n\r\n")
        last.settimeout(0.5)
        with pytest.raises(TimeoutError):
            last.recv(1)
        assert threads() - before <= 64
    assert scene.ask("/")[0] == 403
