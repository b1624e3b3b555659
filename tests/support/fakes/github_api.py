"""The fake GitHub's REST API, with the limits that GitHub documents."""

import re
import time
import uuid
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from support.fakes.git_data import Refusal, require
from support.fakes.github_people import HostedRepository

TOKEN = "personal-token"
APP_USER, TOKEN_USER = {"login": "jaxwatch[bot]", "type": "Bot"}, {"login": "ci-account", "type": "User"}
ACTIONS_TOKEN, ACTIONS_USER = "ghs_of_a_workflow", {"login": "github-actions[bot]", "type": "Bot"}
CONCLUSIONS = {"success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"}


def _label(head):
    return f"{head['repo']['full_name'].partition('/')[0]}:{head['ref']}"


def _without(record, key):
    return {name: value for name, value in record.items() if name != key}


def _as_listed(pull):
    """Returns a pull request as a listing has it: with `merged_at`, but without `merged`."""
    return _without(pull, "merged")


class RestApi(HostedRepository):
    """Answers the calls that are about the repository, and those that an App makes about itself."""

    def __init__(self, folder, name, origin):
        super().__init__(folder, name, origin)
        self.writers = {"maintainer"}
        self.checks, self.statuses, self.reactions = [], [], []
        self.slack = []  # the texts posted to /slack
        self.tokens = {TOKEN, ACTIONS_TOKEN}
        self.grants = {}  # for each installation token, the body of the request that it was made with
        self.is_installed = True  # the App, on this repository
        self.faults = []
        self.calls = []  # each as its method, its URL, its body and the status of its answer
        self.refused = []  # each as its method, path, status, body and headers
        self.writes = []  # the time of each request that is not a GET
        self.may_write_contents = True  # a token keeps the permission that it was made with
        self._read_only_tokens = set()
        self.is_private = {}  # for the other repositories that a token can see
        self._key = rsa.generate_private_key(65537, 2048)

    def _checks_named(self, sha, name):
        return [check for check in self.checks if (check["head_sha"], check["name"]) == (sha, name)]

    def _api(self, method, path, query, body, token):
        if path.endswith("/installation") or path.startswith("/app/"):
            return self._answer_the_app(method, path, body, token)
        if token not in self.tokens:
            raise Refusal(401, "Bad credentials")
        if method != "GET":
            self.writes.append(time.monotonic())
            require(sum(when > time.monotonic() - 60 for when in self.writes) <= 80, "secondary rate limit")
            require(len(body.get("body", "")) <= 65_536 and len(body.get("title", "")) <= 256, "too long")
        if (repository := path.removeprefix("/repos/")) in self.is_private:
            return {"private": self.is_private[repository]}
        if repository == self.name:
            return self._repository()
        user = {TOKEN: TOKEN_USER, ACTIONS_TOKEN: ACTIONS_USER}.get(token, APP_USER)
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
            case "GET", "activity":
                return self.activity[::-1]
            case "GET", "issues", "events":
                return self.issue_events[::-1]
            case "GET", "issues", "comments":
                return self.comments[:: -1 if "sort" in query and query.get("direction") == ["desc"] else 1]
            case "GET", "issues", number:
                return self._issue(int(number))
            case "GET", "issues", number, "comments":
                return [comment for comment in self.comments if comment["number"] == int(number)]
            case "POST", "issues", number, "comments":
                return self._add_comment(int(number), body, user, self._clock.isoformat())
            case "PATCH", "issues", "comments", comment:
                return self._edit(self.comments, "id", comment, body)
            case "GET", "issues":
                return self.issues
            case "POST", "issues":
                require(body.keys() <= {"title", "body", "labels", "assignees", "milestone"}, "Invalid request")
                return self._create(self.issues, body, number=500 + len(self.issues), state="open", user=user)
            case "PATCH", "issues", number:
                return self._edit(self.issues, "number", number, body)
            case "GET", "commits", sha, "statuses":
                return [status for status in reversed(self.statuses) if status["sha"] == sha]
            case "POST", "statuses", sha:
                require(len(body["description"]) <= 140 and max(body["description"]) <= "\uffff", "bad description")
                require(body["state"] in ("error", "failure", "pending", "success"), "bad state")
                return self._create(self.statuses, body, sha=sha)
            case "GET", "commits", sha, "check-runs":
                return {"check_runs": self._list_checks(sha, query)}
            case ("POST", "check-runs") | ("PATCH", "check-runs", _):
                return self._check(path, body, token)
        raise Refusal(404, "Not Found")

    def _answer_the_app(self, method, path, body, token):
        claims = jwt.decode(token, self._key.public_key(), algorithms=["RS256"], issuer="7")
        require(claims["exp"] <= time.time() + 600, "exp is too far ahead")
        match method, *path.split("/")[1:]:
            case "GET", "repos", owner, name, "installation" if self.is_installed and f"{owner}/{name}" == self.name:
                return {"id": 1}
            case "POST", "app", "installations", "1", "access_tokens":
                self.tokens.add(granted := f"ghs_7_{uuid.uuid4().hex * 4}")
                self.grants[granted] = body
                if not self.may_write_contents or body.get("permissions", {}).get("contents") == "read":
                    self._read_only_tokens.add(granted)
                return {"token": granted}
            case "GET", "app", "hook", "deliveries":
                return [_without(delivery, "request") for delivery in reversed(self.deliveries)]
            case "GET", "app", "hook", "deliveries", delivery:
                return self._find(self.deliveries, "id", delivery)
        raise Refusal(404, "Not Found")

    def _list_checks(self, sha, query):
        """Returns the check runs of one name, newest first. By default there is only the one that ended last."""
        checks = self._checks_named(sha, query["check_name"][0])[::-1]
        return checks if query.get("filter") == ["all"] else sorted(checks, key=lambda c: "conclusion" not in c)[:1]

    def _list_pulls(self, query):
        state, head = query.get("state", ["open"])[0], query.get("head", [""])[0]
        listed = [pull for pull in self.pulls.values() if state in ("all", pull["state"])]
        if ":" in head:  # GitHub ignores a `head` without its owner
            listed = [pull for pull in listed if _label(pull["head"]) == head]
        order = query.get("sort", ["created"])[0]
        listed.sort(key=lambda pull: pull[f"{order}_at"])
        if query.get("direction", ["desc" if order == "created" else "asc"]) == ["desc"]:
            listed.reverse()
        return [_as_listed(pull) for pull in listed]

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
        pull |= body | {"updated_at": self._clock.isoformat()}
        if body.get("state") == "closed":
            pull["closed_at"] = pull["updated_at"]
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
