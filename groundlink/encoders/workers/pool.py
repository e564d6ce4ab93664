"""Hiring workers for a job, and streaming batches through them.

Each worker is a thread here. It calls the batch function itself, or waits for an actor that does.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue
from typing import Generic, TypeVar

from groundlink.encoders.devices import CLUSTER, cards, core_count
from groundlink.encoders.workers.jobs import Batch, Job, Result, Seat, WorkerLostError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within this, jobs run on the Ray cluster at `address`. None changes nothing."""
    if address is None:
        yield
        return
    from groundlink.encoders.workers.cluster import connect

    with connect(address) as cluster:
        token = CLUSTER.set(cluster)
        try:
            yield
        finally:
            CLUSTER.reset(token)


@dataclass(frozen=True)
class Workers(Generic[Batch, Result]):
    """They serve one stream."""

    count: int
    _call: Callable[[Batch], Result]
    _stop: threading.Event

    def run(self, batch: Batch, attempts: int) -> Result:
        """The batch function's result. WorkerLostError if a worker died on every attempt."""
        for _ in range(attempts - 1):
            with suppress(WorkerLostError):
                return self._call(batch)
        return self._call(batch)

    def stream(
        self, do: Callable[[Task], Outcome], tasks: Iterable[Task], ahead: int, *, in_order: bool
    ) -> Generator[Outcome, None, None]:
        """`do` each task, which calls `run`. At most `ahead` are begun and not yet handed over."""
        pool = ThreadPoolExecutor(self.count, thread_name_prefix="groundlink-worker")
        ready: SimpleQueue[Future[Outcome]] = SimpleQueue()
        waiting = iter(tasks)

        def submit(most: int) -> int:
            futures = [pool.submit(do, task) for task in islice(waiting, most)]
            for future in futures:
                if in_order:
                    ready.put(future)
                else:
                    future.add_done_callback(ready.put)
            return len(futures)

        try:
            pending = submit(ahead)
            while pending:
                outcome = ready.get().result()
                pending += submit(1) - 1
                yield outcome
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)


def hire(job: Job[Batch, Result], device: str, most: int) -> Workers[Batch, Result]:
    """Up to `most` workers, on a device that `choose_devices` gave."""
    stop = threading.Event()
    if cluster := CLUSTER.get():
        crew = cluster.crew(job, device, most, stop)
        return Workers(crew.count, crew.run, stop)
    devices = cards(device)[:most]
    seats = [Seat(one, max(1, core_count() // len(devices)), stop) for one in devices]
    functions = [job.start(seat) for seat in seats]
    turns = (functions * job.threads(seats[0]))[:most]
    idle: SimpleQueue[Callable[[Batch], Result]] = SimpleQueue()
    for function in turns:
        idle.put(function)

    def call(batch: Batch) -> Result:
        function = idle.get()
        try:
            return function(batch)
        finally:
            idle.put(function)

    return Workers(len(turns), call, stop)
