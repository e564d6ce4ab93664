"""Ray actors that run a job's batch function, and are replaced when they die.

Ray retries nothing here. A batch's result is taken once, from the attempt that returned it.
"""

import hashlib
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version
from queue import Empty, SimpleQueue
from typing import Any, Generic

import ray
from cachetools import LRUCache
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from groundlink.core.errors import GroundlinkError, ModelError, UsageError
from groundlink.core.progress import log
from groundlink.encoders.workers.jobs import Batch, Job, Result, Seat, WorkerLostError

PATIENCE_SECONDS = 600  # With no actor running, on a cluster that is full or has lost its nodes.
_NOTICE_SECONDS = 20
_POLL_SECONDS = 0.5
_START_ATTEMPTS = 3
_JOBS_KEPT = 2  # Choosing segments goes back and forth between two encoders.
_MOST_THREADS = 64


class _Worker:
    """The actor's side."""

    def __init__(self, device: str, cores: int) -> None:
        self._seat = Seat(device, cores)
        self._functions: LRUCache[str, Callable[[Any], Any]] = LRUCache(_JOBS_KEPT)
        self._guard = threading.Lock()

    def version(self) -> str:
        return version("groundlink")

    def start(self, key: str, pickled: bytes) -> None:
        with self._guard:
            if self._functions.get(key):
                return
            try:
                job = pickle.loads(pickled)
            except Exception as error:  # Unpickling imports the user's modules.
                raise ModelError(
                    f"A Ray worker cannot load the encoder or network ({error!r}). "
                    "Install its module on each node, or define it in the script that you run."
                ) from error
            self._functions[key] = job.start(self._seat)

    def run(self, key: str, batch: Any) -> Any:
        with self._guard:
            function = self._functions[key]
        return function(batch)


_RemoteWorker: Any = ray.remote(_Worker)


class _Actor:
    """The driver's side."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.version = handle.version.remote()
        self.placed = self.version.future()  # Done once the cluster has found room for it.
        self.job: str | None = None


class Staff:
    """Actors of one size."""

    def __init__(self, cpus: int, gpus: int) -> None:
        self.gpus = gpus
        # Ray shows an actor its own card alone.
        self.seat = Seat("cuda:0" if gpus else "cpu", max(1, cpus))
        self.actors: set[_Actor] = set()
        self._kind = _RemoteWorker.options(
            num_cpus=cpus, num_gpus=gpus, max_concurrency=_MOST_THREADS if gpus else 1
        )

    def add(self) -> _Actor:
        actor = _Actor(self._kind.remote(self.seat.device, self.seat.cores))
        self.actors.add(actor)
        return actor

    def remove(self, actor: _Actor) -> None:
        self.actors.remove(actor)
        ray.kill(actor.handle)

    def dismiss(self) -> None:
        for actor in list(self.actors):
            self.remove(actor)


class Crew(Generic[Batch, Result]):
    """One job's use of the staff. Only an actor that is running is given a batch."""

    def __init__(
        self, staff: Staff, job: Job[Batch, Result], room: int, most: int, stop: threading.Event
    ) -> None:
        self._staff, self._stop = staff, stop
        pickled = _pickled(job)
        self._key, self._job = hashlib.sha256(pickled).hexdigest(), ray.put(pickled)
        self._threads = job.threads(staff.seat)
        self._idle: SimpleQueue[_Actor] = SimpleQueue()
        self._guard = threading.Lock()
        while len(staff.actors) < min(room, most):
            staff.add()
        for actor in staff.actors:
            self._enlist(actor)
        self.count = min(most, len(staff.actors) * self._threads)

    def run(self, batch: Batch) -> Result:
        actor = self._started_actor()
        result: Result = self._get(actor, actor.handle.run.remote(self._key, batch), release=True)
        return result

    def _started_actor(self) -> _Actor:
        """A death while the models load is no batch's fault."""
        for _ in range(_START_ATTEMPTS):
            actor = self._idle_actor()
            try:
                if actor.job != self._key:
                    _require_our_version(self._get(actor, actor.version))
                    self._get(actor, actor.handle.start.remote(self._key, self._job))
                    actor.job = self._key
                return actor
            except WorkerLostError as error:
                cause = error
        raise ModelError(
            f"Ray workers keep dying as they start ({cause}). Check that each node has "
            "groundlink[ray] installed, and enough memory for a model on each core."
        )

    def _idle_actor(self) -> _Actor:
        since, noticed = time.monotonic(), False
        while not self._stop.is_set():
            with suppress(Empty):
                actor = self._idle.get(timeout=_POLL_SECONDS)
                if actor in self._staff.actors:
                    return actor
            with self._guard:
                if any(actor.placed.done() for actor in self._staff.actors):
                    since = time.monotonic()
            waited = time.monotonic() - since
            if waited > PATIENCE_SECONDS:
                raise UsageError(
                    f"The Ray cluster has had no room for a worker for {waited:.0f} s. "
                    "Free some of it or add a node, and run this again."
                )
            if waited > _NOTICE_SECONDS and not noticed:
                noticed = True
                log.info("Waiting for room on the Ray cluster")
        raise CancelledError

    def _get(self, actor: _Actor, answer: Any, release: bool = False) -> Any:
        try:
            while not self._stop.is_set():
                with suppress(GetTimeoutError):
                    value = ray.get(answer, timeout=_POLL_SECONDS)
                    if release:
                        self._idle.put(actor)
                    return value
        except RayTaskError as error:
            self._idle.put(actor)
            if isinstance(error.cause, GroundlinkError | WorkerLostError):
                raise error.cause from None
            raise
        except RayError as error:
            self._replace(actor)
            raise WorkerLostError(last_line(error)) from error
        raise CancelledError

    def _replace(self, actor: _Actor) -> None:
        with self._guard:
            if actor in self._staff.actors:  # Its other threads report it too.
                self._staff.remove(actor)
                self._enlist(self._staff.add())

    def _enlist(self, actor: _Actor) -> None:
        for _ in range(self._threads):
            actor.placed.add_done_callback(lambda _, idle=self._idle: idle.put(actor))


def last_line(error: Exception) -> str:
    """Ray's messages end with the cause, after a traceback."""
    return str(error).strip().rpartition("\n")[2]


def _pickled(job: object) -> bytes:
    try:
        return bytes(ray.cloudpickle.dumps(job))
    except Exception as error:  # A user's object may refuse in any way.
        raise ModelError(
            f"The encoder or network cannot be sent to Ray workers ({error}). Load locks, files "
            "and sessions inside its function, or run without Ray."
        ) from error


def _require_our_version(theirs: str) -> None:
    if theirs != (ours := version("groundlink")):
        raise UsageError(
            f"A Ray worker has groundlink {theirs}, and this is {ours}. Their results may differ: "
            "install the same version on each node."
        )
