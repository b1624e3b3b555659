"""Git repositories: a local one as it is, or a remote one through a mirror in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_core.model.base import JaxwatchError, Outage, digest
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import move_to_trash
from jaxwatch_worker.workspace.context import AttemptContext

_DEFAULT_BRANCH = "refs/jaxwatch/default"
_OUTSIDE = "refs/jaxwatch/outside"
_SUBMODULE_MODE = "160000"
_PULL_REQUEST = re.compile(r"^refs/remotes/origin/(pr|pull|merge-requests)/")  # where people often fetch them to
_STALLED = {"http.lowSpeedLimit": "1000", "http.lowSpeedTime": "20"}
_OUTAGE = re.compile(
    r"Could not resolve (host|proxy)|Failed to connect to|ssh: connect to host"
    r"|The requested URL returned error: (5|429)|Empty reply from server|Recv failure"
    r"|Operation too slow|RPC failed|early EOF"
)


def is_git_outage(output: str) -> bool:
    """Whether git's output says that the server was down or unreachable, and not that it refused."""
    return bool(_OUTAGE.search(output))


class GitError(JaxwatchError):
    pass


class _GitOutage(GitError, Outage):
    pass


class _Damaged(GitError):
    pass


@dataclass
class Repository:
    context: AttemptContext
    location: str  # a folder or a URL

    def __post_init__(self) -> None:
        self.is_local = self.location.startswith("/")
        self.folder = Path(self.location) if self.is_local else self.context.cache_entry("git", digest(self.location))
        self._fetched = self.is_local

    def _variables(self) -> dict[str, str]:
        settings = {
            "core.quotePath": "false",
            "core.hooksPath": "/dev/null",
            "advice.detachedHead": "false",
            **_STALLED,
        }
        if self.is_local or self.location.startswith("file:"):
            settings["protocol.file.allow"] = "always"  # for its submodules
        if (signed := self.context.credentials.restore(self.location)) != self.location:
            # Through the environment, the password reaches neither a command line nor .git/config.
            origin, signed_origin = ("{}://{}/".format(*urlsplit(url)[:2]) for url in (self.location, signed))
            settings[f"url.{signed_origin}.insteadOf"] = origin
        found = variables.for_git() | {"GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            found |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return found

    def git(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        try:
            return self._run(*arguments, cwd=cwd)
        except GitError as error:
            if (
                self.is_local
                or self.try_git("--git-dir", self.folder, "fsck", cwd=self.context.folder.parent) is not None
            ):
                raise
            move_to_trash(self.context.cache, self.folder)
            self._fetched = False
            raise _Damaged(f"{error} The cached clone was damaged, and is dropped.") from None

    def _run(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        ending, printed = self.context.capture(
            ["git", "-C", cwd or self.folder, *arguments], self._variables(), on_host=True
        )
        if ending.code:
            said = " ".join(ending.output.split()) or str(ending)
            kind = _GitOutage if is_git_outage(said) else GitError
            command = arguments[2] if arguments[0] == "-c" else arguments[0]
            raise kind(f"git {command} failed for {self.location}: {said}")
        return printed

    def try_git(self, *arguments: str | Path, cwd: Path | None = None) -> str | None:
        """For questions to which failure means no."""
        try:
            return self._run(*arguments, cwd=cwd).rstrip("\n")
        except GitError:
            return None

    def fetch(self) -> None:
        """Takes branches and tags only, so that no pull request's code gets in."""
        if self._fetched:
            return
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if self._run("ls-remote", "--", self.location, "HEAD", cwd=self.context.folder.parent):
            refs.append(f"+HEAD:{_DEFAULT_BRANCH}")
        with self.context.lock_entry(self.folder):
            try:
                self._update(refs)
            except _Damaged:
                self._update(refs)
        self._fetched = True

    def _update(self, refs: list[str]) -> None:
        self.folder.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--bare")
        self.git("fetch", "--quiet", "--prune", "--no-auto-gc", "--", self.location, *refs)

    def find_commit(self, name: str) -> str | None:
        if not self.folder.exists():
            return None
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def require_commit(self, commit: str, fetched_as: str | None = None) -> None:
        if not self.find_commit(commit):
            self.fetch()
            # The ref may have moved on since the commit was approved, so ask for the commit itself too.
            for outside in (fetched_as, commit) if fetched_as else ():
                if not self.find_commit(commit):
                    self.fetch_untrusted_ref(outside)
            if not self.find_commit(commit):
                raise GitError(f"{self.location} no longer has commit {commit}.")

    def require_dependency(self, commit: str) -> None:
        """Fetches the commit that a trusted requirement names, which may be on no branch. No ref then leads to it."""
        if not self.find_commit(commit):
            self.fetch()
        if not self.find_commit(commit):
            self.git("fetch", "--quiet", "--no-auto-gc", "--", self.location, commit)

    def fetch_untrusted_ref(self, ref: str) -> str | None:
        """A ref that is no branch or tag, such as a pull request's. Only a distrusted job's own mirror may hold it."""
        assert not self.context.trusted
        if self.is_local:
            return self.find_commit(ref)
        self.fetch()
        fetched = self.try_git("fetch", "--quiet", "--no-auto-gc", "--", self.location, f"+{ref}:{_OUTSIDE}")
        return None if fetched is None else self.find_commit(_OUTSIDE)

    def find_trusted_commit(self, ref: str | None) -> str | None:
        """The commit that a ref names now, if that is on one of the repository's own branches or tags."""
        self.fetch()
        self.git("rev-parse", "--git-dir")
        if ref is None or ref == "HEAD":
            return self.find_commit("HEAD" if self.is_local else _DEFAULT_BRANCH)
        commit = self.find_commit(ref) or self.find_commit(f"origin/{ref}")
        own_refs = ["refs/heads", "refs/tags", "refs/remotes/origin"]
        holders = self.git("for-each-ref", "--format=%(refname)", "--contains", commit, *own_refs) if commit else ""
        return commit if any(not _PULL_REQUEST.search(holder) for holder in holders.split()) else None

    def default_branch_commit(self) -> str:
        if commit := self.find_trusted_commit(None):
            return commit
        raise self.missing_ref_error(None)

    def missing_ref_error(self, ref: str | None) -> GitError:
        return GitError(f"{self.location} has no branch, tag or commit '{ref or 'HEAD'}'.")

    @property
    def prefix(self) -> str:
        """Where the location lies within its repository."""
        return self.git("rev-parse", "--show-prefix").rstrip("\n") if self.is_local else ""

    def clone_into(self, target: Path) -> None:
        common = self.git("rev-parse", "--path-format=absolute", "--git-common-dir").rstrip("\n")
        # A container cannot see the mirror, and must not be able to write to it through a hard link.
        sharing = "--no-hardlinks" if self.context.executor.image else "--shared"
        self.git("clone", "--quiet", sharing, "--no-checkout", "--", common, target)

    def _require_own_settings(self, commit: str) -> None:
        """A fork could otherwise have the worker ask, with its credentials, any server that it names."""
        for file in (".gitmodules", ".lfsconfig"):
            theirs = self.try_git("rev-parse", f"{commit}:{file}")
            if theirs and theirs != self.try_git("rev-parse", f"{self.default_branch_commit()}:{file}"):
                raise Unavailable(f"This commit changes {file}, which only the repository's own branches may do.")

    def _moves_a_submodule(self, commit: str) -> bool:
        changes = self.git("diff-tree", "-r", "--ignore-submodules=none", self.default_branch_commit(), commit)
        return bool(re.search(rf"(?m)^:\d+ {_SUBMODULE_MODE} ", changes))

    def _update_submodules(self, commit: str, target: Path, is_outside: bool) -> None:
        origin = self.try_git("remote", "get-url", "origin") if self.is_local else self.location
        if origin:
            self.git("remote", "set-url", "origin", origin, cwd=target)  # relative submodule URLs start here
        update = ["submodule", "update", "--quiet", "--init", "--recursive"]
        if self.context.executor.image or is_outside:
            # A clone by path would share files with that repository, and hold commits that are on no branch.
            update = ["-c", "url.file:///.insteadOf=/", *update]
        if not (is_outside and self._moves_a_submodule(commit)):
            self.git(*update, cwd=target)
            return
        # Only what a clone has. Any other commit may be a fork's too, with a .gitmodules of its own.
        try:
            self.git(*update, "--no-fetch", "--no-recommend-shallow", cwd=target)
        except (_GitOutage, _Damaged):
            raise
        except GitError as error:
            raise Unavailable(f"This commit may move a submodule only along its branches and tags. {error}") from None

    def check_out(self, commit: str, target: Path, fetched_as: str | None = None) -> Path:
        """Returns the location's own folder within the checkout."""
        self.require_commit(commit, fetched_as)
        if fetched_as:
            self._require_own_settings(commit)
        self.clone_into(target)
        self.git("checkout", "--quiet", "--detach", commit, cwd=target)
        if (target / ".gitmodules").exists():
            self._update_submodules(commit, target, is_outside=bool(fetched_as))
        return target / self.prefix
