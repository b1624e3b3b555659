"""Git repositories: a local one as it is, or a remote one through a mirror in the cache."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_core.base import JaxwatchError, digest
from jaxwatch_worker import variables
from jaxwatch_worker.job import Job, Unavailable

_DEFAULT_BRANCH = "refs/jaxwatch/default"
_STALLED = {"http.lowSpeedLimit": "1000", "http.lowSpeedTime": "20"}


class GitError(JaxwatchError):
    pass


@dataclass
class Repository:
    job: Job
    location: str  # a folder or a URL

    def __post_init__(self) -> None:
        self.is_local = self.location.startswith("/")
        self.folder = Path(self.location) if self.is_local else self.job.cached("git", digest(self.location))
        self._fetched = self.is_local

    def _variables(self) -> dict[str, str]:
        settings = {"core.quotePath": "false", "advice.detachedHead": "false", **_STALLED}
        if self.is_local or self.location.startswith("file:"):
            settings["protocol.file.allow"] = "always"  # for its submodules
        if (signed := self.job.credentials.restore(self.location)) != self.location:
            # Through the environment, the password reaches neither a command line nor .git/config.
            origin, signed_origin = ("{}://{}/".format(*urlsplit(url)[:2]) for url in (self.location, signed))
            settings[f"url.{signed_origin}.insteadOf"] = origin
        found = variables.for_git() | {"GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            found |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return found

    def git(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        ending, printed = self.job.read(["git", "-C", cwd or self.folder, *arguments], self._variables())
        if ending.code:
            said = " ".join(ending.output.split()) or str(ending)
            raise GitError(f"git {arguments[0]} failed for {self.location}: {said}")
        return printed

    def ask(self, *arguments: str | Path, cwd: Path | None = None) -> str | None:
        """For questions to which failure means no."""
        try:
            return self.git(*arguments, cwd=cwd).rstrip("\n")
        except GitError:
            return None

    def fetch(self) -> None:
        """Takes branches and tags only, so that no pull request's code gets in."""
        if self._fetched:
            return
        with self.job.holding(self.folder):
            self.folder.mkdir(exist_ok=True)
            self.git("init", "--quiet", "--bare")
            refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
            if self.git("ls-remote", "--", self.location, "HEAD"):
                refs.append(f"+HEAD:{_DEFAULT_BRANCH}")
            self.git("fetch", "--quiet", "--prune", "--no-auto-gc", "--", self.location, *refs)
        self._fetched = True

    def find(self, name: str) -> str | None:
        if not self.folder.exists():
            return None
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def require(self, commit: str) -> None:
        if not self.find(commit):
            self.fetch()
            if not self.find(commit):
                raise GitError(f"{self.location} no longer has commit {commit}.")

    def resolve(self, ref: str | None) -> str:
        """The commit that a ref names now."""
        self.fetch()
        self.git("rev-parse", "--git-dir")
        if ref in (None, "HEAD"):
            commit = self.find("HEAD" if self.is_local else _DEFAULT_BRANCH)
        else:
            commit = self.find(ref) or self.find(f"origin/{ref}")
        own_refs = ("refs/heads", "refs/tags", "refs/remotes")
        if commit and (ref in (None, "HEAD") or self.git("for-each-ref", "--count=1", "--contains", commit, *own_refs)):
            return commit
        if commit or (ref or "").removeprefix("refs/").startswith(("pull/", "merge-requests/")):
            raise Unavailable(f"'{ref}' is on no branch or tag of {self.location}. Such code runs only in a container.")
        raise GitError(f"{self.location} has no branch, tag or commit '{ref or 'HEAD'}'.")

    @property
    def prefix(self) -> str:
        """Where the location lies within its repository."""
        return self.git("rev-parse", "--show-prefix").rstrip("\n") if self.is_local else ""

    def clone_into(self, target: Path) -> None:
        common = self.git("rev-parse", "--path-format=absolute", "--git-common-dir").rstrip("\n")
        self.git("clone", "--quiet", "--shared", "--no-checkout", "--", common, target)

    def check_out(self, commit: str, target: Path) -> Path:
        """Returns the location's own folder within the checkout."""
        self.require(commit)
        self.clone_into(target)
        self.git("checkout", "--quiet", "--detach", commit, cwd=target)
        if (target / ".gitmodules").exists():
            origin = self.ask("remote", "get-url", "origin") if self.is_local else self.location
            if origin:
                self.git("remote", "set-url", "origin", origin, cwd=target)  # relative submodule URLs start here
            self.git("submodule", "update", "--quiet", "--init", "--recursive", cwd=target)
        return target / self.prefix
