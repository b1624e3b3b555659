"""The JAXWATCH_ variables."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import platformdirs
from pydantic import BeforeValidator, ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from jaxwatch_cli.matrix_file import located
from jaxwatch_cli.permissions import keep_from_other_users
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.search.spec import Depth

if TYPE_CHECKING:
    from jaxwatch_core.views.requests import RunOptions
    from jaxwatch_worker.workspace.machine import Machine


class NothingStored(UsageError):
    """A command wants to read results, and there is no store yet."""


class Settings(BaseSettings):
    """One field for each variable: `lease_seconds` is JAXWATCH_LEASE_SECONDS."""

    model_config = SettingsConfigDict(env_prefix="JAXWATCH_", env_ignore_empty=True, str_strip_whitespace=True)

    home: Path | None = None
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("jaxwatch"))
    cache_size: ByteSize | None = None
    database_url: str | None = None
    server: str | None = None
    token: str | None = None
    depth: Annotated[Depth | None, BeforeValidator(lambda value: value and value.lower())] = None
    remedies: bool | None = None
    lease_seconds: float = Field(60, ge=1)
    outage_seconds: float = Field(600, ge=0, allow_inf_nan=False)
    reuse_days: float = Field(7, ge=0)
    keep_days: float | None = Field(None, gt=0, allow_inf_nan=False)
    log_format: Annotated[Literal["text", "json"], BeforeValidator(str.lower)] = "text"
    allowed_hosts: str = ""
    public: bool = False
    sign_in_link: bool = True
    url: str | None = None
    poll_seconds: float = Field(300, gt=0)
    catch_up_seconds: float = Field(300, ge=0)
    github_api_url: str | None = None
    github_webhook_secret: str | None = None
    github_token: str | None = None
    github_app_id: str | None = None
    github_private_key: str | None = None
    executor: Literal["process", "docker"] = "process"
    image: str | None = None
    container_network: str | None = None
    container_memory: ByteSize | None = None
    container_processes: int | None = Field(None, ge=1)
    container_shared_memory: ByteSize | None = None
    device_root: Path = Path("/")

    def as_defaults_of(self, options: "RunOptions") -> "RunOptions":
        """Returns the options, with the variables' values for those that the command line left out."""
        remedies = self.remedies if options.remedies is None else options.remedies
        return options.but(depth=options.depth or self.depth, remedies=remedies)

    def _private_cache(self) -> Path:
        """Makes the cache folder, for this user alone, since it holds the projects' sources."""
        cache = self.cache.expanduser().resolve()
        with suppress(OSError):  # whatever needs the cache says why it cannot be written
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_from_other_users(cache)
        return cache

    def machine(self) -> "Machine":
        """Returns a worker's part of the settings: its cache, its hardware and how it uses containers."""
        from jaxwatch_worker.executors.base import ContainerPolicy
        from jaxwatch_worker.host.hardware import Hardware
        from jaxwatch_worker.workspace.machine import Machine

        names = ("network", "memory", "processes", "shared_memory")
        given: dict[str, Any] = {name: getattr(self, f"container_{name}") for name in names} | {"image": self.image}
        policy = ContainerPolicy(
            self.executor == "docker",
            device_root=self.device_root,
            **{name: value for name, value in given.items() if value},
        )
        limit = Machine.cache_limit if self.cache_size is None else self.cache_size
        return Machine(self._private_cache(), Hardware(self.device_root), policy, limit)

    def home_for(self, file: Path | None) -> Path:
        """Returns the folder of the store: JAXWATCH_HOME, or else .jaxwatch beside the matrix file."""
        return (self.home.expanduser() if self.home else located(file).parent / ".jaxwatch").resolve()

    def require_stored(self, file: Path | None) -> None:
        """Raises NothingStored if there is no store, so that a command that only reads creates none."""
        home = self.home_for(file)
        if not self.database_url and not (home / "jaxwatch.db").exists():
            raise NothingStored(
                f"Nothing is stored in {home} yet. Start with `jaxwatch run`, or name the matrix with --file."
            )


def load_settings() -> Settings:
    """Reads the variables. Raises a UsageError that names the first whose value is wrong."""
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"JAXWATCH_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None
