"""A GitHub on loopback: its REST API with the documented limits, real git over HTTP, and signed webhooks."""

import base64
import gzip
import hashlib
import hmac
import itertools
import json
import re
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import httpx
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.fakes.git_data import NODE_ID, GitData, Refusal, require
from support.workspace import GitRepository, eventually

SECRET, TOKEN = "webhook secret", "personal-token"
CONCLUSIONS = {"success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"}


class FakeGitHub:
    """Hosts one repository under an Enterprise-style base URL, and sends its webhooks to `hook`.

    Act as a person with `push_to_pull` and `say`, and read what jaxwatch did with `wait_for_answer` and
    `verdict`.

    To make a request fail once, append a tuple to `faults`. It holds a pattern for "METHOD /path", a Refusal or a
    function that returns one, and whether the request takes effect all the same.
    """

    def __init__(self, folder, name="acme/app"):
        self.name, self.git = name, GitRepository(folder)
        self.writers, self.git_password = {"maintainer"}, None
        self.pulls = {}  # by number
        self.comments, self.issues, self.checks, self.statuses, self.reactions = [], [], [], [], []
        self.slack = []  # the texts posted to /slack
        self.tokens = {TOKEN}
        self.faults = []
        self.refused = []  # each as its method, path, status, body and headers
        self.writes = []  # the time of each request that is not a GET
        self.hook = None
        self.may_write_contents = True  # a token keeps the permission that it was made with
        self._read_only_tokens = set()
        self.data = GitData(self.git.folder)
        self.is_private = {}  # for the other repositories that a token can see
        self._ids, self._clock, self._lock = itertools.count(1000), datetime(2027, 1, 1, tzinfo=UTC), threading.Lock()
        self._key = rsa.generate_private_key(65537, 2048)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.clone_url = f"{self.origin}/{name}.git"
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

    # What people do. Each returns the payload, and sends it unless told to hold it back.

    def _tick(self):
        self._clock += timedelta(seconds=5)
        return self._clock.isoformat()

    def _event(self, send, **fields):
        repository = {
            "full_name": self.name,
            "clone_url": self.clone_url,
            "default_branch": "main",
            "pushed_at": int(self._clock.timestamp()),
        }
        payload = {"repository": repository, "sender": {"login": "maintainer", "type": "User"}} | fields
        if send:
            assert self.deliver(payload).status_code == 202
        return payload

    def deliver(self, payload, secret=SECRET, form=False):
        body = (
            urlencode({"payload": json.dumps(payload, ensure_ascii=False)}) if form else json.dumps(payload)
        ).encode()
        signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        return httpx.post(
            self.hook,
            content=body,
            headers={"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": str(uuid.uuid4())},
        )

    def announce_push(self, send=True):
        self._tick()
        return self._event(send, ref="refs/heads/main", after=self.git.git("rev-parse", "main"), deleted=False)

    def push_to_pull(self, number, files, fork=False, send=True):
        is_new = number not in self.pulls
        pull = self.pulls.setdefault(number, {"number": number, "state": "open", "fork": fork})
        self.git.git("checkout", "--detach", "main" if is_new else f"refs/pull/{number}/head")
        sha = self.git.commit(f"Change {next(self._ids)}", files)
        self.git.git("update-ref", f"refs/pull/{number}/head", sha)
        if not pull["fork"]:
            self.git.git("update-ref", f"refs/heads/topic-{number}", sha)
        self.git.git("checkout", "main")
        pull["updated_at"] = self._tick()
        pull["head"] = {
            "sha": sha,
            "repo": {"full_name": "stranger/app" if pull["fork"] else self.name, "pushed_at": pull["updated_at"]},
        }
        pull["base"] = {"sha": self.git.git("rev-parse", "main"), "ref": "main"}
        return self._event(send, action="opened" if is_new else "synchronize", pull_request=dict(pull))

    def close_pull(self, number, merge=False, send=True):
        self.pulls[number] |= {"state": "closed", "merged": merge, "updated_at": self._tick()}
        self._event(send, action="closed", pull_request=self.pulls[number])
        if merge:
            self.git.git("merge", "--no-edit", self.pulls[number]["head"].get("ref", f"refs/pull/{number}/head"))
            self.announce_push(send)

    def say(self, number, body, login="maintainer", send=True, action="created", kind="User"):
        comment = {
            "id": next(self._ids),
            "number": number,
            "body": body,
            "user": {"login": login, "type": kind},
            "created_at": self._tick(),
        }
        self.comments.append(comment)
        pull = {"number": number, "pull_request": {"url": ""}}
        issue = next((issue for issue in self.issues if issue["number"] == number), pull)
        return self._event(send, action=action, issue=issue, comment=comment)

    def click_rerun(self, check):
        return self._event(
            True, action="rerequested", check_run={key: check[key] for key in ("id", "name", "head_sha", "external_id")}
        )

    # What people see.

    @property
    def opened(self):
        """The pull requests that jaxwatch has opened."""
        return [pull for pull in self.pulls.values() if "title" in pull]

    def head(self, number):
        return self.pulls[number]["head"]["sha"]

    def answers(self, number):
        """Returns the comments that jaxwatch has made on a pull request or an issue."""
        return [comment["body"] for comment in self.comments if comment["number"] == number and "user" not in comment]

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

    def _checks_named(self, sha, name):
        return [check for check in self.checks if (check["head_sha"], check["name"]) == (sha, name)]

    # The API.

    def _api(self, method, path, query, body, token):
        if path == f"/repos/{self.name}/installation" or path.startswith("/app/"):
            claims = jwt.decode(token, self._key.public_key(), algorithms=["RS256"], issuer="7")
            require(claims["exp"] <= time.time() + 600, "exp is too far ahead")
            self.tokens.add(granted := f"ghs_7_{uuid.uuid4().hex * 4}")
            self._read_only_tokens |= set() if self.may_write_contents else {granted}
            return {"id": 1, "token": granted}
        if token not in self.tokens:
            raise Refusal(401, "Bad credentials")
        if method != "GET":
            self.writes.append(time.monotonic())
            require(sum(when > time.monotonic() - 60 for when in self.writes) <= 80, "secondary rate limit")
            require(len(body.get("body", "")) <= 65_536 and len(body.get("title", "")) <= 256, "too long")
        if (repository := path.removeprefix("/repos/")) in self.is_private:
            return {"private": self.is_private[repository]}
        if repository == self.name:
            return {"node_id": NODE_ID, "default_branch": "main"}
        is_read_only = token in self._read_only_tokens
        if path == "/api/graphql":
            return self.data.update_refs(body, is_read_only)
        match method, *path.removeprefix(f"/repos/{self.name}/").split("/"):
            case _, "git", *rest:
                if method != "GET" and is_read_only:
                    raise Refusal(403, "Resource not accessible by integration")
                return self.data.answer(method, rest, body)
            case "GET", "pulls":
                return self._list_pulls(query)
            case "POST", "pulls":
                return self._open_pull(body)
            case "PATCH", "pulls", number:
                return self._edit_pull(self.pulls[int(number)], body)
            case "GET", "collaborators", login, "permission":
                return {"permission": "write" if login in self.writers else "read"}
            case "GET", "pulls", number:
                return self.pulls[int(number)]
            case "GET", "compare", ends:
                return {"merge_base_commit": {"sha": self.git.git("merge-base", *ends.split("..."))}}
            case "POST", "issues", "comments", comment, "reactions":
                self.reactions.append((int(comment), body["content"]))
                return {}
            case "GET", "issues", number, "comments":
                return [comment for comment in self.comments if comment["number"] == int(number)]
            case "POST", "issues", number, "comments":
                return self._create(self.comments, body, number=int(number))
            case "PATCH", "issues", "comments", comment:
                return self._edit(self.comments, "id", comment, body)
            case "GET", "issues":
                return self.issues
            case "POST", "issues":
                return self._create(self.issues, body, number=500 + len(self.issues), state="open")
            case "PATCH", "issues", number:
                return self._edit(self.issues, "number", number, body)
            case "GET", "commits", sha, "statuses":
                return [status for status in reversed(self.statuses) if status["sha"] == sha]
            case "POST", "statuses", sha:
                require(len(body["description"]) <= 140 and max(body["description"]) <= "\uffff", "bad description")
                require(body["state"] in ("error", "failure", "pending", "success"), "bad state")
                return self._create(self.statuses, body, sha=sha)
            case "GET", "commits", sha, "check-runs":
                return {"check_runs": self._checks_named(sha, query["check_name"][0])[::-1]}
            case ("POST", "check-runs") | ("PATCH", "check-runs", _):
                return self._check(path, body, token)
        raise Refusal(404, "Not Found")

    def _list_pulls(self, query):
        state, (owner, _, branch) = query.get("state", ["open"])[0], query["head"][0].partition(":")
        assert owner == self.name.partition("/")[0], "GitHub ignores a `head` without its owner"
        listed = [pull for pull in self.opened if pull["head"]["ref"] == branch and state in ("all", pull["state"])]
        return [{key: pull[key] for key in pull.keys() - {"merged"}} for pull in reversed(listed)]

    def _open_pull(self, body):
        head, base = (self.data.branch(body[end]) for end in ("head", "base"))
        require(head and base and body["title"], "Validation Failed")
        require(self.git.git("rev-list", f"{base}..{head}"), "No commits between base and head")
        is_taken = any((pull["state"], pull["head"]["ref"]) == ("open", body["head"]) for pull in self.opened)
        require(not is_taken, "A pull request already exists")
        number = 700 + len(self.pulls)
        self.pulls[number] = body | {"number": number, "state": "open", "merged": False, "fork": False}
        self.pulls[number]["head"] = {"ref": body["head"], "sha": head, "repo": {"full_name": self.name}}
        self.pulls[number]["base"] = {"ref": body["base"], "sha": base}
        return self.pulls[number]

    def _edit_pull(self, pull, body):
        require(body.keys() <= {"title", "body", "state", "base"}, "Invalid request")
        require(body.get("state") != "open" or pull["state"] == "open", "state cannot be changed")
        pull |= body
        return pull

    def _check(self, path, body, token):
        if not token.startswith("ghs_"):
            raise Refusal(403, "You must authenticate via a GitHub App.")
        output = body["output"]
        require(len(output["summary"].encode()) <= 65_535 and len(output["annotations"]) <= 50, "output is too large")
        require(body.get("conclusion", "success") in CONCLUSIONS, "bad conclusion")
        check = (
            self._create(self.checks, body)
            if "head_sha" in body
            else self._edit(self.checks, "id", path.rpartition("/")[2], body)
        )
        check["annotations"] = check.get("annotations", []) + output["annotations"]
        output["annotations_count"] = len(check["annotations"])
        return check

    def _create(self, records, body, **more):
        records.append({"id": next(self._ids), **body, **more})
        return records[-1]

    def _edit(self, records, key, value, body):
        if (edited := next((record for record in records if str(record[key]) == value), None)) is None:
            raise Refusal(404, "Not Found")
        edited |= body
        return edited

    def _answer(self, method, url, body, token):
        """Returns the status, body and headers that answer a request to the API."""
        parts = urlsplit(url)
        path, query = unquote(parts.path).removeprefix("/api/v3"), parse_qs(parts.query)
        if path == "/slack":
            self.slack.append(body["text"])
            return 200, {}, {}
        for fault in self.faults:
            if re.search(fault[0], f"{method} {path}"):
                return self._answer_with_fault(fault, method, path, query, body, token)
        try:
            found = self._api(method, path, query, body, token)
        except Refusal as refusal:
            self.refused.append((method, path, *refusal.answer))
            return refusal.answer
        if isinstance(found, list):
            size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
            following = f"{self.origin}{parts.path}?{urlencode(query | {'page': page + 1}, doseq=True)}"
            return (
                200,
                found[(page - 1) * size : page * size],
                {"Link": f'<{following}>; rel="next"'} if len(found) > page * size else {},
            )
        return 201 if method == "POST" and path != "/api/graphql" else 200, found, {}

    def _answer_with_fault(self, fault, *request):
        _, refusal, takes_effect = fault
        if takes_effect:
            try:
                self._api(*request)
            except Refusal as own_refusal:
                return own_refusal.answer
        self.faults.remove(fault)
        return (refusal() if callable(refusal) else refusal).answer

    def _upload_pack(self, request, body):
        login = f"Basic {base64.b64encode(f'user:{self.git_password}'.encode()).decode()}"
        if self.git_password and request.headers["Authorization"] != login:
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
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        return Handler
