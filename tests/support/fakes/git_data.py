"""GitHub's Git Data API and its `updateRefs` mutation, over a real repository, for the fake GitHub."""

import base64
import os
import subprocess
import tempfile

NODE_ID = "R_kgDOapp"
MODES = {"100644", "100755", "040000", "160000", "120000"}


class Refusal(Exception):
    """An error that the API answers with. Keywords are its headers."""

    def __init__(self, status, message="", **headers):
        self.answer = status, {"message": message}, {name.replace("_", "-"): value for name, value in headers.items()}


def require(condition, message):
    if not condition:
        raise Refusal(422, message)


class GitData:
    """Answers the calls under /repos/OWNER/NAME/git."""

    def __init__(self, folder):
        self.folder = folder

    def _git(self, *arguments, given=b"", status=422, **variables):
        command = ["git", "-c", "user.name=jaxwatch[bot]", "-c", "user.email=bot@example.invalid", *arguments]
        done = subprocess.run(command, cwd=self.folder, input=given, capture_output=True, env=os.environ | variables)
        if done.returncode:
            raise Refusal(status, done.stderr.decode())
        return done.stdout

    def _id(self, *arguments, **options):
        return self._git(*arguments, **options).decode().strip()

    def branch(self, name):
        """Returns a branch's commit, or nothing."""
        listed = self._id("for-each-ref", "--format=%(refname) %(objectname)", f"refs/heads/{name}")
        return dict(line.split() for line in listed.splitlines()).get(f"refs/heads/{name}")

    def has_commit(self, name):
        try:
            return bool(self._id("rev-parse", "--verify", f"{name}^{{commit}}"))
        except Refusal:
            return False

    def contents(self, path, ref):
        """Answers GET /contents: a file, or the entries of a folder. A file over 1 MB comes without its content."""
        if not self.has_commit(ref):
            raise Refusal(404, f"No commit found for the ref {ref}")
        sha = self._id("rev-parse", "--verify", f"{ref}:{path}", status=404)
        if self._id("cat-file", "-t", sha) == "tree":
            entries = self.answer("GET", ["trees", sha], {})["tree"]
            return [{"type": "dir" if entry["type"] == "tree" else "file", "name": entry["path"]} for entry in entries]
        content = self._git("cat-file", "blob", sha)
        file = {"type": "file", "name": path.rpartition("/")[2], "path": path, "sha": sha, "size": len(content)}
        if len(content) > 2**20:
            return file | {"content": "", "encoding": "none"}
        return file | {"content": base64.encodebytes(content).decode(), "encoding": "base64"}

    def answer(self, method, path, body):
        match method, *path:
            case "GET", "ref", "heads", *name if sha := self.branch("/".join(name)):
                return {"object": {"sha": sha, "type": "commit"}}
            case "GET", "commits", sha:
                tree, parents, message = self._id("show", "-s", "--format=%T%n%P%n%B", sha, status=404).split("\n", 2)
                parents = [{"sha": parent} for parent in parents.split()]
                return {"sha": sha, "tree": {"sha": tree}, "parents": parents, "message": message}
            case "GET", "trees", sha:
                lines = self._git("ls-tree", "-z", sha, status=404).decode().split("\0")[:-1]
                keys = ("mode", "type", "sha", "path")
                return {"tree": [dict(zip(keys, line.split(None, 3), strict=True)) for line in lines]}
            case "GET", "blobs", sha:
                content = base64.encodebytes(self._git("cat-file", "blob", sha, status=404))  # in lines, as GitHub's
                return {"content": content.decode(), "encoding": "base64"}
            case "POST", "trees":
                return {"sha": self._create_tree(body)}
            case "POST", "commits":
                parents = [word for parent in body.get("parents", ()) for word in ("-p", parent)]
                return {"sha": self._id("commit-tree", body["tree"], *parents, given=body["message"].encode())}
            case "POST", "refs":
                require(body["ref"].startswith("refs/") and body["ref"].count("/") >= 2, "Reference name is invalid")
                self._git("update-ref", body["ref"], body["sha"], "0" * 40)  # fails if it exists
                return {"ref": body["ref"], "object": {"sha": body["sha"]}}
        raise Refusal(404, "Not Found")

    def _create_tree(self, body):
        with tempfile.TemporaryDirectory() as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            self._git("read-tree", body.get("base_tree", "--empty"), **index)
            for entry in body["tree"]:
                require(entry.get("mode") in MODES, "Must supply a valid tree.mode")
                require(("sha" in entry) != ("content" in entry), "Must supply either tree.sha or tree.content")
                if "content" in entry:
                    sha = self._id("hash-object", "-w", "--stdin", given=entry["content"].encode())
                elif (sha := entry["sha"]) is None:
                    self._git("ls-files", "--error-unmatch", entry["path"], **index)
                    self._git("update-index", "--force-remove", entry["path"], **index)
                    continue
                self._git("update-index", "--add", "--cacheinfo", f"{entry['mode']},{sha},{entry['path']}", **index)
            return self._id("write-tree", **index)

    def update_refs(self, body, is_read_only):
        """Answers the mutation. As on GitHub, a failure is an answer with `errors`, and not an HTTP status."""
        assert "updateRefs(input: $input)" in body["query"]
        fields = body["variables"]["input"]
        (update,) = fields["refUpdates"]
        assert fields["repositoryId"] == NODE_ID
        assert update.keys() <= {"name", "afterOid", "beforeOid", "force"}
        if is_read_only:
            return {"errors": [{"type": "FORBIDDEN", "message": "Resource not accessible by integration"}]}
        try:
            if not update.get("force"):
                self._git("merge-base", "--is-ancestor", update["name"], update["afterOid"])
            self._git("update-ref", update["name"], update["afterOid"], *filter(None, [update.get("beforeOid")]))
        except Refusal:
            return {"errors": [{"message": "Something went wrong while executing your query."}]}
        return {"data": {"updateRefs": {"clientMutationId": None}}}
