"""A GitHub on loopback: its REST API with the documented limits, real git over HTTP, and signed webhooks."""

import base64
import contextlib
import copy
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
NO_COMMIT = "0" * 40
APP_USER, TOKEN_USER = {"login": "jaxwatch[bot]", "type": "Bot"}, {"login": "ci-account", "type": "User"}
CONCLUSIONS = {"success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"}


def _label(head):
    return f"{head['repo']['full_name'].partition('/')[0]}:{head['ref']}"


def _as_listed(pull):
    """Returns a pull request as a listing has it: with `merged_at`, but without `merged`."""
    return {key: value for key, value in pull.items() if key != "merged"}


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
        self._announced = {}  # for each branch, its commit as of the last push
        self._queue = {}  # for each pull request in the merge queue, its merge group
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
            "html_url": f"{self.origin}/{self.name}",
            "default_branch": "main",
            "pushed_at": int(self._clock.timestamp()),
        }
        sender = {"login": "maintainer", "type": "User"}
        payload = copy.deepcopy({"repository": repository, "sender": sender} | fields)
        if send and self.hook:
            with contextlib.suppress(httpx.TransportError):  # the webhook is lost: GitHub does not try again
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

    def announce_push(self, send=True, branch="main"):
        """Pushes what a branch now points to, or its deletion. `before` is the commit that was last pushed to it."""
        self._tick()
        before, after = self._announced.get(branch, NO_COMMIT), self.data.branch(branch) or NO_COMMIT
        self._announced[branch] = after
        return self._event(
            send,
            ref=f"refs/heads/{branch}",
            before=before,
            after=after,
            created=before == NO_COMMIT,
            deleted=after == NO_COMMIT,
            head_commit=None if after == NO_COMMIT else {"id": after},
        )

    def push_to_pull(self, number, files, fork=False, send=True, base="main", author="contributor", draft=False):
        """Commits to a pull request's branch, `topic-NUMBER`. The first call opens it, and sets its properties."""
        is_new = number not in self.pulls
        if is_new:
            self.pulls[number] = self._new_pull(number, {"login": author, "type": "User"}, base, fork) | {
                "title": f"Topic {number}",
                "draft": draft,
            }
        pull = self.pulls[number]
        before = None if is_new else pull["head"]["sha"]
        self.git.git("checkout", "--detach", before or base)
        sha = self.git.commit(f"Change {next(self._ids)}", files)
        self.git.git("update-ref", f"refs/pull/{number}/head", sha)
        if not pull["fork"]:
            self.git.git("update-ref", f"refs/heads/topic-{number}", sha)
        self.git.git("checkout", "main")
        pull["updated_at"] = self._tick()
        pull.setdefault("created_at", pull["updated_at"])
        pull["head"] = {
            "sha": sha,
            "ref": f"topic-{number}",
            "repo": {"full_name": "stranger/app" if pull["fork"] else self.name, "pushed_at": pull["updated_at"]},
        }
        pull["base"]["sha"] = self.data.branch(pull["base"]["ref"])
        change = {"action": "opened"} if is_new else {"action": "synchronize", "before": before, "after": sha}
        return self._event(send, **change, number=number, pull_request=pull)

    def _new_pull(self, number, user, base, fork=False):
        return {
            "number": number,
            "state": "open",
            "html_url": f"{self.origin}/{self.name}/pull/{number}",
            "user": user,
            "draft": False,
            "merged": False,
            "merged_at": None,
            "merge_commit_sha": None,
            "fork": fork,
            "base": {"ref": base, "sha": self.data.branch(base)},
        }

    def close_pull(self, number, merge=False, send=True):
        """Closes a pull request. With `merge`, its base gets a merge commit, which is pushed."""
        base = self.pulls[number]["base"]["ref"]
        return self._close(number, self._merge(number, onto=base) if merge else None, send)

    def _merge(self, number, onto):
        """Returns a new merge of a pull request into a commit, which is on no branch yet."""
        pull = self.pulls[number]
        head = pull["head"]["sha"] if pull["fork"] else pull["head"]["ref"]
        self.git.git("checkout", "--detach", onto)
        self.git.git("merge", "--no-ff", "--message", f"Merge pull request #{number}", head)
        merge = self.git.git("rev-parse", "HEAD")
        self.git.git("checkout", "main")
        return merge

    def _close(self, number, merge, send):
        pull, now = self.pulls[number], self._tick()
        pull |= {"state": "closed", "updated_at": now, "closed_at": now}
        if merge:
            pull |= {"merged": True, "merged_at": now, "merge_commit_sha": merge}
            self.git.git("checkout", pull["base"]["ref"])
            self.git.git("merge", "--ff-only", merge)
            self.git.git("checkout", "main")
        closed = self._event(send, action="closed", number=number, pull_request=pull)
        if merge:
            self.announce_push(send, pull["base"]["ref"])
        return closed

    def enqueue(self, number, send=True):
        """Adds a pull request to its base's merge queue, behind those that are there. Returns the commit to test."""
        base = self.pulls[number]["base"]["ref"]
        ahead = [group["head_sha"] for group in self._queue.values() if group["base_ref"] == f"refs/heads/{base}"]
        parent = ahead[-1] if ahead else self.data.branch(base)
        branch, merge = f"gh-readonly-queue/{base}/pr-{number}-{parent}", self._merge(number, onto=parent)
        self.git.git("update-ref", f"refs/heads/{branch}", merge)
        self._queue[number] = {
            "head_sha": merge,
            "head_ref": f"refs/heads/{branch}",
            "base_sha": parent,
            "base_ref": f"refs/heads/{base}",
            "head_commit": {"id": merge, "message": f"Merge pull request #{number}", "timestamp": self._tick()},
        }
        self._event(send, action="checks_requested", merge_group=self._queue[number])
        self.announce_push(send, branch)
        return merge

    def dequeue(self, number, merge=False, send=True):
        """Takes a pull request out of the merge queue. With `merge`, its base moves to the commit that was tested."""
        group = self._queue.pop(number)
        self.git.git("update-ref", "-d", group["head_ref"])
        destroyed = self._event(send, action="destroyed", reason="merged" if merge else "dequeued", merge_group=group)
        self.announce_push(send, group["head_ref"].removeprefix("refs/heads/"))
        if merge:
            self._close(number, group["head_sha"], send)
        return destroyed

    def say(self, number, body, login="maintainer", send=True, action="created", kind="User"):
        user = {"login": login, "type": kind}
        comment = self._add_comment(number, {"body": body}, user, self._tick())
        return self._event(send, action=action, issue=self._issue(number), comment=comment, sender=user)

    def edit_comment(self, said, body, send=True):
        """Changes the comment of a payload that `say` returned."""
        comment = self._edit(self.comments, "id", str(said["comment"]["id"]), {"body": body})
        comment["updated_at"] = self._tick()
        return self._event(send, action="edited", issue=said["issue"], comment=comment)

    def _issue(self, number):
        """Returns an issue, or a pull request as GitHub's issues API describes one."""
        pull = {"number": number, "pull_request": {"url": ""}}
        return next((issue for issue in self.issues if issue["number"] == number), pull)

    def _add_comment(self, number, body, user, now):
        comment = self._create(self.comments, body, number=number, user=user, created_at=now, updated_at=now)
        page = "pull" if "pull_request" in self._issue(number) else "issues"
        comment["html_url"] = f"{self.origin}/{self.name}/{page}/{number}#issuecomment-{comment['id']}"
        comment["issue_url"] = f"{self.origin}/api/v3/repos/{self.name}/issues/{number}"
        return comment

    def click_rerun(self, check):
        return self._event(
            True, action="rerequested", check_run={key: check[key] for key in ("id", "name", "head_sha", "external_id")}
        )

    # What people see.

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
        user = TOKEN_USER if token == TOKEN else APP_USER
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
                return self._open_pull(body, user)
            case "PATCH", "pulls", number:
                return self._edit_pull(self.pulls[int(number)], body)
            case "GET", "collaborators", login, "permission":
                return {"permission": "write" if login in self.writers else "read"}
            case "GET", "pulls", number:
                return self.pulls[int(number)]
            case "GET", "commits", sha, "pulls":
                return self._pulls_with(sha)
            case "GET", "contents", *names:
                return self.data.contents("/".join(names), query.get("ref", ["main"])[0])
            case "GET", "compare", ends:
                return {"merge_base_commit": {"sha": self.git.git("merge-base", *ends.split("..."))}}
            case "POST", "issues", "comments", comment, "reactions":
                self.reactions.append((int(comment), body["content"]))
                return {}
            case "GET", "issues", number, "comments":
                return [comment for comment in self.comments if comment["number"] == int(number)]
            case "POST", "issues", number, "comments":
                return self._add_comment(int(number), body, user, self._clock.isoformat())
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
        state, head = query.get("state", ["open"])[0], query.get("head", [""])[0]
        listed = [pull for pull in self.pulls.values() if state in ("all", pull["state"])]
        if ":" in head:  # GitHub ignores a `head` without its owner
            listed = [pull for pull in listed if _label(pull["head"]) == head]
        return [_as_listed(pull) for pull in reversed(listed)]

    def _pulls_with(self, sha):
        """Returns the merged pull request that brought a commit to main, or else the open ones that hold it."""
        require(self.data.has_commit(sha), f"No commit found for SHA: {sha}")

        def holds(pull):
            base, tip = pull["base"]["sha"], pull["head"]["sha"]
            return sha == pull["merge_commit_sha"] or sha in self.git.git("rev-list", f"{base}..{tip}").split()

        is_on_main = sha in self.git.git("rev-list", "main").split()
        candidates = [
            pull for pull in self.pulls.values() if (pull["merged"] if is_on_main else pull["state"] == "open")
        ]
        return [_as_listed(pull) for pull in candidates if holds(pull)]

    def _open_pull(self, body, user):
        head, base = (self.data.branch(body[end]) for end in ("head", "base"))
        require(head and base and body["title"], "Validation Failed")
        require(self.git.git("rev-list", f"{base}..{head}"), "No commits between base and head")
        is_taken = any((pull["state"], pull["head"]["ref"]) == ("open", body["head"]) for pull in self.opened)
        require(not is_taken, "A pull request already exists")
        number = 700 + len(self.pulls)
        self.pulls[number] = body | self._new_pull(number, user, body["base"])
        self.pulls[number]["head"] = {"ref": body["head"], "sha": head, "repo": {"full_name": self.name}}
        self.pulls[number]["created_at"] = self.pulls[number]["updated_at"] = self._clock.isoformat()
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
