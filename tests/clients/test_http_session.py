"""What the GitHub client sends when it is redirected, and when the machine has a .netrc."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxwatch_clients.http_session import HttpSession
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.settings import GitHubSettings


class Echo(BaseHTTPRequestHandler):
    """Gives the server's scripted answer for a path, or else describes the request."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, headers = self.server.scripted.get(self.path, (200, {}))
        seen = {"method": self.command, "body": body, "authorization": self.headers["Authorization"]}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if not self.path.endswith("/cut-short"):
            self.wfile.write(json.dumps(seen).encode())

    do_GET = do_POST = do_PATCH = answer


@pytest.fixture
def new_server(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login from password netrc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    servers = []

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
        server.scripted = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.github = GitHub(GitHubSettings(api_url=server.url, token="secret"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(("method", "status"), [("PATCH", 301), ("PATCH", 307), ("POST", 307)])
def test_a_write_to_a_moved_repository_keeps_its_body_and_its_token(new_server, method, status):
    server = new_server()
    server.scripted["/repos/a/old/issues"] = (status, {"Location": "/repos/a/new/issues"})
    seen = server.github.call(method, "a/old", "/issues", {"title": "x"})
    assert seen == {"method": method, "body": '{"title": "x"}', "authorization": "Bearer secret"}


def test_a_redirect_to_another_origin_carries_no_credentials(new_server):
    server, elsewhere = new_server(), new_server()
    server.scripted["/repos/a/b/issues"] = (302, {"Location": elsewhere.url})
    assert server.github.call("GET", "a/b", "/issues")["authorization"] is None


def test_an_answer_that_is_cut_short_is_worth_another_try(new_server):
    with pytest.raises(GitHubError, match="cut short") as raised:
        new_server().github.call("GET", "a/b", "/cut-short")
    assert not raised.value.is_refusal


def test_a_password_in_a_webhooks_url_is_sent(new_server):
    with HttpSession() as session:
        seen = session.post(new_server().url.replace("://", "://me:pw@")).json()
    assert seen["authorization"] == "Basic bWU6cHc="
