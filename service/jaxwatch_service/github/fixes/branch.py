"""The branch of a pull request with a fix. It holds one commit: the patch, on the commit on which that was tested."""

import base64
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from jaxwatch_core.github.fix_pull_request import FixPullRequest, is_sealed, sealed
from jaxwatch_core.model.patch import StalePatch
from jaxwatch_service.github.client import GitHub, GitHubError

_PLAIN_FILE, _EXECUTABLE, _FOLDER = "100644", "100755", "040000"
# REST can only force a branch blindly. This moves it only from the expected commit, as `--force-with-lease` does.
_UPDATE_REFS = "mutation($input: UpdateRefsInput!) { updateRefs(input: $input) { clientMutationId } }"


class CannotPush(GitHubError):
    """jaxwatch itself declines to write the branch. Like a refusal by GitHub, it would do the same again."""

    def __init__(self, message: str) -> None:
        super().__init__(message, HTTPStatus.CONFLICT)


@dataclass(frozen=True)
class Head:
    """The commit at the tip of the branch."""

    sha: str
    tree: str
    parents: list[str]
    is_own: bool  # jaxwatch made it for this pull request, and nobody has amended it


class FixBranch:
    """One try's view of the branch. It moves or deletes the branch only from the commit that it has read as `head`."""

    def __init__(self, github: GitHub, repository: str, wanted: FixPullRequest, nonce: str) -> None:
        self._github, self._repository, self._wanted, self._nonce = github, repository, wanted, nonce
        self._listings: dict[str, dict[str, Any]] = {}

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        return self._github.call(method, self._repository, path, body)

    @cached_property
    def _about_the_repository(self) -> Any:
        return self._call("GET", "")

    @property
    def base(self) -> str:
        """The branch that the pull request goes into."""
        return self._wanted.base or str(self._about_the_repository["default_branch"])

    @cached_property
    def head(self) -> Head | None:
        """The branch's commit, or None if there is no such branch."""
        try:
            sha = self._call("GET", f"/git/ref/heads/{self._wanted.branch}")["object"]["sha"]
        except GitHubError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        commit = self._call("GET", f"/git/commits/{sha}")
        tree, parents = commit["tree"]["sha"], [parent["sha"] for parent in commit["parents"]]
        return Head(sha, tree, parents, is_sealed(commit["message"], self._nonce, tree, parents))

    def push(self) -> None:
        """Makes the branch hold the wanted patch on the tested commit, unless it does already."""
        wanted, head = self._wanted, self.head
        if head and not head.is_own:
            raise CannotPush(f"The branch {wanted.branch} holds a commit that is not jaxwatch's, so it is left alone.")
        compared = self._call("GET", f"/compare/{quote(self.base)}...{wanted.commit}")
        if compared["merge_base_commit"]["sha"] != wanted.commit:
            raise CannotPush(f"The tested commit {wanted.commit[:10]} is not on the branch {self.base}.")
        tree, parents = self._patched_tree(), [wanted.commit]
        if head and (head.tree, head.parents) == (tree, parents):
            return
        commit = {"message": sealed(wanted.message, self._nonce, tree, parents), "tree": tree, "parents": parents}
        sha = self._call("POST", "/git/commits", commit)["sha"]
        if head:
            self._move(head.sha, sha)
        else:
            self._call("POST", "/git/refs", {"ref": f"refs/heads/{wanted.branch}", "sha": sha})

    def delete(self) -> None:
        """Deletes the branch, if it holds nothing but jaxwatch's own commit."""
        if self.head and self.head.is_own:
            self._move(self.head.sha, "0" * len(self.head.sha))

    def _move(self, before: str, after: str) -> None:
        update = {"name": f"refs/heads/{self._wanted.branch}", "beforeOid": before, "afterOid": after, "force": True}
        fields = {"repositoryId": self._about_the_repository["node_id"], "refUpdates": [update]}
        self._github.graphql(self._repository, _UPDATE_REFS, {"input": fields})

    def _patched_tree(self) -> str:
        """Creates the tested commit's tree with the patch applied, and returns its id. Each file keeps its mode."""
        root = self._call("GET", f"/git/commits/{self._wanted.commit}")["tree"]["sha"]
        entries = []
        for change in self._wanted.patch.files:
            old = self._entry(root, change.path)
            try:
                text = change.applied_to(self._text_of(old) if old else None)
            except (StalePatch, UnicodeDecodeError):
                raise CannotPush(
                    f"{change.path} is not stored in git as it was tested. Does .gitattributes convert it?"
                ) from None
            content = {"sha": None} if text is None else {"content": text}
            entries.append({"path": change.path, "mode": old["mode"] if old else _PLAIN_FILE, "type": "blob"} | content)
        return str(self._call("POST", "/git/trees", {"base_tree": root, "tree": entries})["sha"])

    def _entry(self, root: str, path: str) -> Any:
        """Returns a file's entry in a tree, or None. It lists each folder, since GitHub cuts a recursive listing."""
        entry: Any = {"sha": root}
        names = path.split("/")
        for depth, name in enumerate(names, 1):
            if (tree := entry["sha"]) not in self._listings:
                self._listings[tree] = {item["path"]: item for item in self._call("GET", f"/git/trees/{tree}")["tree"]}
            if (entry := self._listings[tree].get(name)) is None:
                return None
            if entry["mode"] not in ((_PLAIN_FILE, _EXECUTABLE) if depth == len(names) else (_FOLDER,)):
                raise CannotPush(f"{path} is a link or lies in a submodule, so a commit here cannot change it.")
        return entry

    def _text_of(self, entry: Any) -> str:
        return base64.b64decode(self._call("GET", f"/git/blobs/{entry['sha']}")["content"]).decode()
