"""The settings of a service process, which come from its JAXWATCH_ variables."""

from dataclasses import dataclass

from jaxwatch_core.search.spec import Depth


@dataclass(frozen=True)
class GitHubSettings:
    """Where GitHub is, and how the service proves itself there: as an App, or with a token."""

    api_url: str = "https://api.github.com"
    webhook_secret: str | None = None
    token: str | None = None
    app_id: str | None = None
    private_key: str | None = None

    @property
    def can_write(self) -> bool:
        return bool(self.token or self.app_id)


@dataclass(frozen=True)
class Policy:
    """The limits and defaults that the service applies to all projects."""

    depth: Depth = "commit"
    remedies: bool = True  # whether each new culprit gets a search for its remedy
    lease_seconds: float = 60
    outage_seconds: float = 600  # how long a job waits for the index or git to come back
    reuse_seconds: float = 7 * 24 * 3600
    keep_days: float | None = None  # None: nothing is ever deleted
    unmatched_seconds: float = 10  # how long a job waits for a fitting worker, while others are there
    poll_seconds: float = 300  # between looks for new releases
    catch_up_seconds: float = 300  # between looks for missed webhooks; 0 for none
    public_url: str | None = None
    github: GitHubSettings = GitHubSettings()

    def url(self, path: str | None) -> str | None:
        """Returns the address of a path on this server, or None if the server has no public address."""
        return self.public_url and path and self.public_url.rstrip("/") + path

    def run_url(self, run: int) -> str | None:
        return self.url(f"/runs/{run}")

    def regression_url(self, regression: int) -> str | None:
        return self.url(f"/regressions/{regression}")
