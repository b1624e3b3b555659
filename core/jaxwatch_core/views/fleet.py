"""The API's documents about workers, devices and the queue."""

from datetime import datetime
from typing import Literal

from jaxwatch_core.model.base import Model
from jaxwatch_core.protocol.worker import WorkerState


class DeviceView(Model):
    """One GPU or TPU chip of a worker."""

    id: str
    kind: str
    model: str
    job: int | None  # that holds it


class WorkerView(Model):
    """A worker that has asked for jobs lately."""

    id: str
    name: str
    slots: int
    busy: int
    labels: tuple[str, ...]
    last_seen: datetime
    state: WorkerState | Literal["lost"] = WorkerState.READY  # lost: the service has not heard from it in time
    problem: str = ""  # why it is sick
    containers: bool = False
    devices: tuple[DeviceView, ...] = ()


class WaitingJob(Model):
    """A job that no worker has taken yet, with the reason."""

    id: int
    run: int
    project: str
    kind: str
    queued: datetime
    reason: str
