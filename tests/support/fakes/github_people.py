"""What people do on the fake GitHub, and the webhooks that it sends for that."""

import copy
import hashlib
import hmac
import itertools
import json
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import httpx

from support.fakes.git_data import NODE_ID, GitData, Refusal
from support.workspace import GitRepository

SECRET = "webhook secret"
NO_COMMIT = "0" * 40
MAINTAINER = {"login": "maintainer", "type": "User"}
_EVENT_NAMES = {
    "comment": "issue_comment",
    "pull_request": "pull_request",
    "merge_group": "merge_group",
    "check_run": "check_run",
}


class HostedRepository:
    """One repository, with its pull requests, issues and comments.

    Each action returns its webhook's payload, and sends that to `hook` unless told to hold it back. A webhook that is
    held back leaves no trace. One that cannot reach `hook` is lost, and is in `deliveries` as failed.
    """

    def __init__(self, folder, name, origin):
        self.name, self.origin, self.clone_url = name, origin, f"{origin}/{name}.git"
        self.git = GitRepository(folder)
        self.data = GitData(self.git.folder)
        self.hook = None
        self.pulls = {}  # by number
        self.comments, self.issues = [], []
        self.activity, self.issue_events, self.deliveries = [], [], []  # each oldest first
        self._announced = {}  # for each branch, its commit as of the last push
        self._queue = {}  # for each pull request in the merge queue, its merge group
        self._ids, self._clock = itertools.count(1000), datetime(2027, 1, 1, tzinfo=UTC)

    def _tick(self):
        self._clock += timedelta(seconds=5)
        return self._clock.isoformat()

    def _repository(self):
        return {
            "node_id": NODE_ID,
            "full_name": self.name,
            "clone_url": self.clone_url,
            "html_url": f"{self.origin}/{self.name}",
            "default_branch": "main",
            "pushed_at": self._clock.isoformat(),
        }

    def _event(self, send, **fields):
        repository = self._repository()
        if "ref" in fields:  # a push has this time as a number
            repository["pushed_at"] = int(self._clock.timestamp())
        payload = copy.deepcopy({"repository": repository, "sender": MAINTAINER} | fields)
        if send and self.hook:
            self._send(payload)
        return payload

    def _send(self, payload):
        guid = str(uuid.uuid4())
        try:
            status = self.deliver(payload, guid=guid).status_code
        except httpx.TransportError:
            status = 0  # the webhook is lost: GitHub does not try again
        assert status in (0, 202)
        delivery = {
            "guid": guid,
            "delivered_at": self._clock.isoformat(),
            "status_code": status,
            "event": next((name for key, name in _EVENT_NAMES.items() if key in payload), "push"),
            "action": payload.get("action"),
            "request": {"payload": payload},
        }
        self._create(self.deliveries, delivery)

    def deliver(self, payload, secret=SECRET, form=False, guid=None):
        body = (
            urlencode({"payload": json.dumps(payload, ensure_ascii=False)}) if form else json.dumps(payload)
        ).encode()
        signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        return httpx.post(
            self.hook,
            content=body,
            headers={"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": guid or str(uuid.uuid4())},
        )

    def announce_push(self, send=True, branch="main"):
        """Pushes what a branch now points to, or its deletion. `before` is the commit that was last pushed to it."""
        now = self._tick()
        before, after = self._announced.get(branch, NO_COMMIT), self.data.branch(branch) or NO_COMMIT
        self._announced[branch] = after
        change = {"ref": f"refs/heads/{branch}", "before": before, "after": after}
        self._create(self.activity, change, timestamp=now, actor=MAINTAINER)
        return self._event(
            send,
            **change,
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
            "base": {"ref": base, "sha": self.data.branch(base), "repo": {"full_name": self.name}},
        }

    def close_pull(self, number, merge=False, send=True):
        """Closes a pull request. With `merge`, its base gets a merge commit, which is pushed."""
        base = self.pulls[number]["base"]["ref"]
        return self._close(number, self._merge(number, onto=base) if merge else None, send)

    def reopen_pull(self, number, send=True):
        return self._change_pull(number, "reopened", {"state": "open", "closed_at": None}, send)

    def mark_ready(self, number, send=True):
        return self._change_pull(number, "ready_for_review", {"draft": False}, send)

    def _change_pull(self, number, action, changes, send):
        self.pulls[number] |= changes | {"updated_at": (now := self._tick())}
        self._create(self.issue_events, {"event": action, "issue": self._issue(number), "created_at": now})
        return self._event(send, action=action, number=number, pull_request=self.pulls[number])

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
        if action == "edited":
            comment["updated_at"] = self._tick()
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
        if number in self.pulls:
            self.pulls[number]["updated_at"] = now
        page = "pull" if "pull_request" in self._issue(number) else "issues"
        comment["html_url"] = f"{self.origin}/{self.name}/{page}/{number}#issuecomment-{comment['id']}"
        comment["issue_url"] = f"{self.origin}/api/v3/repos/{self.name}/issues/{number}"
        return comment

    def click_rerun(self, check):
        return self._event(
            True, action="rerequested", check_run={key: check[key] for key in ("id", "name", "head_sha", "external_id")}
        )

    def _create(self, records, body, **more):
        records.append({"id": next(self._ids), **body, **more})
        return records[-1]

    def _find(self, records, key, value):
        if (found := next((record for record in records if str(record[key]) == value), None)) is None:
            raise Refusal(404, "Not Found")
        return found

    def _edit(self, records, key, value, body):
        edited = self._find(records, key, value)
        edited |= body
        return edited
