"""What a worker and the service tell each other about the worker and its leases."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.devices import Device
from jaxwatch_core.protocol.results import TaggedResult
from jaxwatch_core.protocol.tasks import Task
from jaxwatch_core.redaction.credentials import Credentials, SourceLogin

PROTOCOL = 4


class WorkerState(StrEnum):
    """Whether a worker takes jobs, as the worker itself says."""

    READY = "ready"  # it takes jobs
    DRAINING = "draining"  # it finishes the jobs that it has, and takes no more
    SICK = "sick"  # it takes no jobs until the fault in `WorkerInfo.problem` is mended
    GONE = "gone"  # it is shutting down


class WorkerInfo(Model):
    """A worker's description of itself."""

    protocol: int = PROTOCOL
    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    name: Annotated[str, Field(max_length=200)]
    slots: Annotated[int, Field(ge=1, le=10_000)] = 1
    labels: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    containers: bool = False
    state: WorkerState = WorkerState.READY
    problem: str = ""
    launched: bool = False  # for one job, by a launcher
    token_id: int | None = None  # of the stored token that it last used; the service sets it
    wait: Annotated[float, Field(ge=0, le=60)] = 0


class Lease(Model):
    """A job that a worker has claimed. The claim lapses after `seconds` unless a heartbeat renews it."""

    attempt: int
    job: int
    token: str
    seconds: float
    task: Task
    credentials: Credentials = Credentials()
    source_login: SourceLogin | None = unless_set(None)


Log = Annotated[str, Field(max_length=4_000_000)]  # twice what a worker keeps


class TestTally(Model):
    """The tests of a suite that is still running."""

    total: int = 0  # that pytest has collected so far
    done: int = 0
    failed: int = 0
    running: str = ""  # the id of the test that started last, until it ends
    first_failure: str = ""


class AttemptProgress(Model):
    """What an attempt knows before it has a result. It is only shown: nothing is decided by it."""

    versions: dict[str, str] = {}  # of the chosen packages and the upstreams, once the lock is known
    tests: TestTally = TestTally()
    timing: str = ""  # if it times two environments by turns: the turns so far, in words


class Heartbeat(Model):
    """Renews a lease, and tells the service how far the attempt has got."""

    phase: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
    log: Log | None = None
    devices: tuple[str, ...] = ()  # that the job holds
    progress: AttemptProgress = AttemptProgress()


class Completion(Model):
    """A worker's last word on an attempt: its result and its whole log."""

    result: TaggedResult
    log: Log = ""
