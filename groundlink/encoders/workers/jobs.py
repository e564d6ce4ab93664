"""What a job gives its workers, wherever they are."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

Batch = TypeVar("Batch", contravariant=True)
Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Seat:
    """A device, and the cores that serve it."""

    device: str
    cores: int
    stop: threading.Event = field(default_factory=threading.Event)  # Set once nobody waits.


class Job(Protocol[Batch, Result]):
    """It is pickled for a cluster, so it holds no loaded model."""

    def threads(self, seat: Seat) -> int:
        """How many batches the seat should run at once."""

    def start(self, seat: Seat) -> Callable[[Batch], Result]:
        """Load the models, and return the batch function."""


class WorkerLostError(Exception):
    """The process that held a batch died. Another has taken its place."""
