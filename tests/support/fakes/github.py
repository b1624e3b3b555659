"""A GitHub on loopback: its REST API with the documented limits, real git over HTTP, and signed webhooks."""

import base64
import gzip
import hashlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import serialization

from support.fakes.git_data import Refusal
from support.fakes.github_api import ACTIONS_TOKEN, APP_USER, TOKEN, TOKEN_USER, RestApi
from support.fakes.github_people import SECRET
from support.workspace import eventually

__all__ = ["ACTIONS_TOKEN", "SECRET", "TOKEN", "FakeGitHub", "Refusal"]


class FakeGitHub(RestApi):
    """Hosts one repository under an Enterprise-style base URL, and sends its webhooks to `hook`.

    Act as a person with `push_to_pull` and `say`, and read what jaxwatch did with `wait_for_answer` and
    `verdict`.

    To make a request fail once, append a tuple to `faults`. It holds a pattern for "METHOD /path", a Refusal or a
    function that returns one, and whether the request takes effect all the same.
    """

    def __init__(self, folder, name="acme/app"):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        super().__init__(folder, name, f"http://127.0.0.1:{self._server.server_port}")
        self.git_password = None  # with one, the repository is private, and git needs that or an installation token
        self.git_logins = []  # the password of each request from git that had one
        self._lock = threading.Lock()
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def variables(self, as_app):
        """Returns the variables with which jaxwatch logs in here, as a GitHub App or with a personal token."""
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        login = (
            {"JAXWATCH_GITHUB_APP_ID": "7", "JAXWATCH_GITHUB_PRIVATE_KEY": pem.decode()}
            if as_app
            else {"JAXWATCH_GITHUB_TOKEN": TOKEN}
        )
        return login | {"JAXWATCH_GITHUB_API_URL": f"{self.origin}/api/v3", "JAXWATCH_GITHUB_WEBHOOK_SECRET": SECRET}

    @property
    def opened(self):
        """The pull requests that jaxwatch has opened."""
        return [pull for pull in self.pulls.values() if pull["user"] in (APP_USER, TOKEN_USER)]

    def head(self, number):
        return self.pulls[number]["head"]["sha"]

    def answers(self, number):
        """Returns the comments that jaxwatch has made on a pull request or an issue."""
        own = [comment for comment in self.comments if comment["user"] in (APP_USER, TOKEN_USER)]
        return [comment["body"] for comment in own if comment["number"] == number]

    def wait_for_answer(self, number, words, seconds=300):
        try:
            return eventually(lambda: next((body for body in self.answers(number) if words in body), None), seconds)
        except AssertionError:
            raise AssertionError(
                f"no answer with {words!r} in {self.answers(number)}; refused: {self.refused}"
            ) from None

    def reaction_to(self, event):
        return eventually(
            lambda: next((content for comment, content in self.reactions if comment == event["comment"]["id"]), None)
        )

    def verdict(self, sha, name="jaxwatch"):
        """Returns the conclusion of the commit's latest check or status with this name, or None."""
        checks = [check.get("conclusion") for check in self._checks_named(sha, name)]
        states = [status["state"] for status in self.statuses if (status["sha"], status["context"]) == (sha, name)]
        verdicts = checks + states
        return verdicts[-1] if verdicts else None

    def _upload_pack(self, request, body):
        login = base64.b64decode((request.headers["Authorization"] or "").removeprefix("Basic ")).decode()
        password = login.partition(":")[2]
        self.git_logins += [password] if password else []
        is_installation = login.startswith("x-access-token:") and password in self.grants.keys() & self.tokens
        if self.git_password and login != f"user:{self.git_password}" and not is_installation:
            return 401, b"", {"WWW-Authenticate": "Basic"}
        is_listing = request.command == "GET"
        options = ["--advertise-refs"] if is_listing else []
        command = ["git", "upload-pack", "--stateless-rpc", *options, self.git.folder]
        sent = gzip.decompress(body) if request.headers["Content-Encoding"] == "gzip" else body
        packed = subprocess.run(
            command,
            input=sent,
            capture_output=True,
            env={"GIT_PROTOCOL": "version=2", "PATH": "/usr/bin:/bin"},
            check=False,
        ).stdout
        return (
            200,
            packed,
            {"Content-Type": f"application/x-git-upload-pack-{'advertisement' if is_listing else 'result'}"},
        )

    def _handler(github):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                if ".git/" in self.path:
                    status, content, headers = github._upload_pack(self, body)
                else:
                    with github._lock:
                        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
                        status, answer, headers = github._answer(
                            self.command, self.path, json.loads(body or "{}"), token
                        )
                        content = json.dumps(answer).encode()
                        if (self.command, status) == ("GET", 200):
                            headers = headers | {"ETag": f'W/"{hashlib.sha256(token.encode() + content).hexdigest()}"'}
                            if self.headers["If-None-Match"] == headers["ETag"]:
                                status, content = 304, b""
                        github.calls.append((self.command, self.path, json.loads(body or "null"), status))
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        return Handler
