"""Reads git repositories: a local one where it is, and a remote one through a mirror in the cache.

A commit is *trusted* if it is on one of the repository's own branches or tags. Any other commit, such as a pull
request's, may come from a fork, and is kept out of the mirrors that the machine's attempts share.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_core.model.base import JaxwatchError, Outage, digest
from jaxwatch_core.model.text import some_of
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import move_to_trash
from jaxwatch_worker.workspace.context import AttemptContext

# Where a mirror keeps the remote's HEAD, and the last untrusted ref that it fetched.
_DEFAULT_BRANCH_REF = "refs/jaxwatch/default"
_UNTRUSTED_REF = "refs/jaxwatch/outside"
_SUBMODULE_MODE = "160000"
_PULL_REQUEST_REF = re.compile(r"^refs/remotes/origin/(pr|pull|merge-requests)/")  # where people often fetch them to
_SETTINGS = {
    "core.quotePath": "false",
    "core.hooksPath": "/dev/null",
    "advice.detachedHead": "false",
    # For the merge of a pull request with its base.
    "user.name": "jaxwatch",
    "user.email": "jaxwatch@localhost",
    # These two give up on a transfer that has stalled.
    "http.lowSpeedLimit": "1000",
    "http.lowSpeedTime": "20",
}
_OUTAGE = re.compile(
    r"Could not resolve (host|proxy)|Failed to connect to|ssh: connect to host"
    r"|The requested URL returned error: (5|429)|Empty reply from server|Recv failure"
    r"|Operation too slow|RPC failed|early EOF"
)
_LOGIN_REFUSED = re.compile(r"could not read Username|Authentication failed|Repository not found")


def is_git_outage(output: str) -> bool:
    """Tells whether git's output says that the server was down or unreachable, and not that it refused."""
    return bool(_OUTAGE.search(output))


class GitError(JaxwatchError):
    """A git command failed, or a repository lacks a ref or a commit."""


class MergeConflict(JaxwatchError):
    """A commit cannot be merged with its base."""


class _GitOutage(GitError, Outage):
    pass


class _DamagedMirror(GitError):
    """The mirror failed `git fsck`, and has been dropped. The next fetch makes a new one."""


@dataclass
class Repository:
    """One attempt's access to a git repository. Git always runs on the worker itself, never in a container."""

    context: AttemptContext
    location: str  # a folder or a URL
    settings: Mapping[str, str] = field(default_factory=dict)  # more of git's own

    def __post_init__(self) -> None:
        self.is_local = self.location.startswith("/")
        self.folder = Path(self.location) if self.is_local else self.context.cache_entry("git", digest(self.location))
        self._is_up_to_date = self.is_local
        login = self.context.source_login
        self._login = login if login and login.location == self.location else None

    def git(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        """Runs git, in the repository unless `cwd` is given, and returns what it prints.

        A failure raises GitError. If the mirror then proves to be damaged, it is dropped.
        """
        try:
            return self._run(*arguments, cwd=cwd)
        except GitError as error:
            if self.is_local or self._is_mirror_intact():
                raise
            move_to_trash(self.context.cache, self.folder)
            self._is_up_to_date = False
            raise _DamagedMirror(f"{error} The cached clone was damaged, and is dropped.") from None

    def try_git(self, *arguments: str | Path, cwd: Path | None = None) -> str | None:
        """Runs a git command whose failure is an answer too. Returns what it prints, or None if it fails."""
        try:
            return self._run(*arguments, cwd=cwd).rstrip("\n")
        except GitError:
            return None

    def git_in(self, folder: Path, *arguments: str | Path) -> str:
        """Runs git in a folder of the caller's, with this repository's logins and with no use of its mirror."""
        return self._run(*arguments, cwd=folder)

    def _is_mirror_intact(self) -> bool:
        return self.try_git("--git-dir", self.folder, "fsck", cwd=self.context.folder.parent) is not None

    def _run(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        argv: list[str | Path] = ["git", "-C", cwd or self.folder, *arguments]
        exited, stdout = self.context.capture(argv, self._variables(), on_host=True)
        if exited.code:
            message = " ".join(exited.output.split()) or str(exited)
            error_type = _GitOutage if is_git_outage(message) else GitError
            if self._login and _LOGIN_REFUSED.search(message) and "submodule" not in arguments:
                # The next attempt's lease has another token.
                why = (
                    "The GitHub App's token was refused." if self._login.token else "GitHub gave the service no token."
                )
                error_type, message = _GitOutage, f"{why} {message}"
            subcommand = arguments[2] if arguments[0] == "-c" else arguments[0]
            raise error_type(f"git {subcommand} failed for {self.location}: {message}")
        return stdout

    def _variables(self) -> dict[str, str]:
        """Returns git's variables. Given this way, a password reaches neither a command line nor .git/config."""
        settings = {**_SETTINGS, **self.settings}
        if self.is_local or self.location.startswith("file:"):
            settings["protocol.file.allow"] = "always"  # for its submodules
        with_password = self.context.credentials.restore(self.location)
        if with_password != self.location:
            settings[f"url.{_server_of(with_password)}.insteadOf"] = _server_of(self.location)
        pairs = [*variables.git_settings(), *settings.items()]
        if self._login and self._login.token:
            # Git sends it only to this repository. The empty value drops any header with a login of the worker's own.
            header = f"http.{self.location}.extraHeader"
            pairs += [(header, ""), (header, f"Authorization: Basic {self._login.basic_credentials}")]
        git_variables = variables.for_git() | {"GIT_CONFIG_COUNT": str(len(pairs))}
        for index, (key, value) in enumerate(pairs):
            git_variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return git_variables

    def fetch(self) -> None:
        """Brings the mirror up to date, once. It takes only branches and tags, so no pull request's code gets in."""
        if self._is_up_to_date:
            return
        refspecs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if self._run("ls-remote", "--", self.location, "HEAD", cwd=self.context.folder.parent):
            refspecs.append(f"+HEAD:{_DEFAULT_BRANCH_REF}")
        with self.context.lock_entry(self.folder):
            try:
                self._update_mirror(refspecs)
            except _DamagedMirror:
                self._update_mirror(refspecs)
        self._is_up_to_date = True

    def _update_mirror(self, refspecs: list[str]) -> None:
        self.folder.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--bare")
        self.git("fetch", "--quiet", "--prune", "--no-auto-gc", "--", self.location, *refspecs)

    def fetch_untrusted_ref(self, ref: str) -> str | None:
        """Fetches a ref that is no branch or tag, such as a pull request's. Returns its commit, or None.

        The attempt must be untrusted, so that the commit goes into a mirror of the attempt's own.
        """
        assert not self.context.trusted
        if self.is_local:
            return self.find_commit(ref)
        self.fetch()
        if self.try_git("fetch", "--quiet", "--no-auto-gc", "--", self.location, f"+{ref}:{_UNTRUSTED_REF}") is None:
            return None
        return self.find_commit(_UNTRUSTED_REF)

    def find_commit(self, name: str) -> str | None:
        """Returns the commit that a ref or an id names, or None. It does not fetch."""
        if not self.folder.exists():
            return None
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def find_trusted_commit(self, ref: str | None) -> str | None:
        """Fetches, and returns the commit that a ref names, if that commit is trusted. No ref means HEAD."""
        self.fetch()
        self.git("rev-parse", "--git-dir")  # raises, with git's own reason, if this is no repository
        if ref is None or ref == "HEAD":
            return self.find_commit("HEAD" if self.is_local else _DEFAULT_BRANCH_REF)
        commit = self.find_commit(ref) or self.find_commit(f"origin/{ref}")
        if not commit:
            return None
        own_refs = ["refs/heads", "refs/tags", "refs/remotes/origin"]
        containing_refs = self.git("for-each-ref", "--format=%(refname)", "--contains", commit, *own_refs).split()
        is_trusted = any(not _PULL_REQUEST_REF.search(name) for name in containing_refs)
        return commit if is_trusted else None

    def default_branch_commit(self) -> str:
        if commit := self.find_trusted_commit(None):
            return commit
        raise self.missing_ref_error(None)

    def missing_ref_error(self, ref: str | None) -> GitError:
        return GitError(f"{self.location} has no branch, tag or commit '{ref or 'HEAD'}'.")

    def require_commit(self, commit: str, fetched_as: str | None = None) -> None:
        """Fetches a commit if it is missing, or raises. `fetched_as` is the ref that led to an untrusted commit."""
        if self.find_commit(commit):
            return
        self.fetch()
        if fetched_as:
            # The ref may have moved on since the commit was approved, so ask for the commit itself too.
            for ref in (fetched_as, commit):
                if not self.find_commit(commit):
                    self.fetch_untrusted_ref(ref)
        if not self.find_commit(commit):
            raise GitError(f"{self.location} no longer has commit {commit}.")

    def require_dependency(self, commit: str) -> None:
        """Fetches the commit that a trusted requirement names, even if it is on no branch.

        No ref then leads to such a commit, so `find_trusted_commit` still rejects it.
        """
        if not self.find_commit(commit):
            self.fetch()
        if not self.find_commit(commit):
            self.git("fetch", "--quiet", "--no-auto-gc", "--", self.location, commit)

    def clone_into(self, target: Path) -> None:
        """Clones the repository, without checking out any files."""
        git_dir = self.git("rev-parse", "--path-format=absolute", "--git-common-dir").rstrip("\n")
        # A container cannot see the mirror, and must not be able to write to it through a hard link.
        sharing = "--no-hardlinks" if self.context.executor.image else "--shared"
        self.git("clone", "--quiet", sharing, "--no-checkout", "--", git_dir, target)

    def check_out(
        self, commit: str, target: Path, fetched_as: str | None = None, merged_with: str | None = None
    ) -> Path:
        """Checks out a commit and its submodules into `target`. `fetched_as` is the ref of an untrusted commit.

        Returns `target`, or the matching folder inside it if the location is a subfolder of a local repository.
        """
        root = self.check_out_own_files(commit, target, fetched_as, merged_with)
        if (target / ".gitmodules").exists():
            self._update_submodules(commit, target, is_untrusted=bool(fetched_as))
        return root

    def check_out_own_files(self, commit: str, target: Path, fetched_as: str | None, merged_with: str | None) -> Path:
        """Does what `check_out` does, but leaves out the submodules."""
        self.require_commit(commit, fetched_as)
        if merged_with:
            self.require_commit(merged_with)
        if fetched_as:
            self._refuse_changed_remotes(commit)
        self.clone_into(target)
        self.git("checkout", "--quiet", "--detach", commit, cwd=target)
        if merged_with:
            self._merge(merged_with, target)
        return self._root_in(target)

    def check_out_file(self, commit: str, path: str, target: Path) -> Path:
        """Checks out one file of a trusted commit if it has that, and returns the same folder as `check_out`."""
        self.clone_into(target)
        root = self._root_in(target)
        self.try_git("checkout", "--quiet", commit, "--", f":(literal){root.relative_to(target) / path}", cwd=target)
        return root

    def _root_in(self, clone: Path) -> Path:
        return clone / self.git("rev-parse", "--show-prefix").rstrip("\n") if self.is_local else clone

    def _merge(self, base: str, clone: Path) -> None:
        try:
            self.git_in(clone, "merge", "--quiet", "--no-ff", "--no-edit", "--no-gpg-sign", base)
        except GitError:
            paths = self.git_in(clone, "diff", "--name-only", "--diff-filter=U").splitlines()
            if not paths:
                raise
            raise MergeConflict(
                f"This commit conflicts with its base, {base[:10]}, in {some_of(paths)}. Merge the base, or rebase."
            ) from None

    def _refuse_changed_remotes(self, commit: str) -> None:
        """Raises if an untrusted commit changes a file that tells git where to fetch from.

        A fork could otherwise have the worker ask, with the worker's credentials, any server that the fork names.
        """
        for file in (".gitmodules", ".lfsconfig"):
            blob = self.try_git("rev-parse", f"{commit}:{file}")
            if blob and blob != self.try_git("rev-parse", f"{self.default_branch_commit()}:{file}"):
                raise Unavailable(f"This commit changes {file}, which only the repository's own branches may do.")

    def _moves_a_submodule(self, commit: str) -> bool:
        changes = self.git("diff-tree", "-r", "--ignore-submodules=none", self.default_branch_commit(), commit)
        return bool(re.search(rf"(?m)^:\d+ {_SUBMODULE_MODE} ", changes))

    def _update_submodules(self, commit: str, target: Path, is_untrusted: bool) -> None:
        """Checks out a commit's submodules. A fork that moves one gets only the commits that a plain clone has."""
        origin = self.try_git("remote", "get-url", "origin") if self.is_local else self.location
        if origin:
            self.git("remote", "set-url", "origin", origin, cwd=target)  # relative submodule URLs start here
        update = ["submodule", "update", "--quiet", "--init", "--recursive"]
        if self.context.executor.image or is_untrusted:
            # A clone by path would share files with that repository, and hold commits that are on no branch.
            update = ["-c", "url.file:///.insteadOf=/", *update]
        if not (is_untrusted and self._moves_a_submodule(commit)):
            self.git(*update, cwd=target)
            return
        # Take only what a plain clone has. Any other commit may be a fork's too, with a .gitmodules of its own.
        try:
            self.git(*update, "--no-fetch", "--no-recommend-shallow", cwd=target)
        except (_GitOutage, _DamagedMirror):
            raise
        except GitError as error:
            raise Unavailable(f"This commit may move a submodule only along its branches and tags. {error}") from None


def _server_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/"
