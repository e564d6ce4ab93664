"""Running a stranger's SQL in other processes, which are ended if it passes a limit.

DuckDB neither counts the memory of a value that a function is making, nor can be interrupted in
one, so `repeat` or `levenshtein` with huge arguments would escape its own limits.
"""

import gc
import multiprocessing
import queue
import signal
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import psutil
import pyarrow as pa

from groundlink.api.base import At
from groundlink.core.errors import GroundlinkError, StoreError, UsageError
from groundlink.store.store import Store

_WORKERS = 2  # So that one slow query holds up no other.
_WAIT_SECONDS = 60.0
_IDLE_SECONDS = 30.0
_WATCH_SECONDS = 0.02
_UNCOUNTED_BYTES = 500e6  # Lance's buffers and the answer lie outside DuckDB's limit.


@dataclass(frozen=True)
class Limits:
    seconds: float
    gigabytes: float  # Of working memory.
    answer_bytes: int
    rows: int | None = None


class ConfinedSql:
    """Many threads may share one. A process starts when it is first needed."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._free: queue.LifoQueue[_Worker | None] = queue.LifoQueue()
        for _ in range(_WORKERS):
            self._free.put(None)

    def run(self, query: str, snapshot: At, limits: Limits) -> pa.Table:
        try:
            worker = self._free.get(timeout=_WAIT_SECONDS)
        except queue.Empty as error:
            raise UsageError("Other queries are running. Try again when they are done.") from error
        try:
            if worker is None or not worker.process.is_alive():
                worker = _Worker(self._address)
            return worker.run(query, snapshot, limits)
        finally:
            self._free.put(worker)

    def close(self) -> None:
        """End the processes that are free. A busy one ends when this process does."""
        with suppress(queue.Empty):
            while True:
                if worker := self._free.get_nowait():
                    worker.end()


class _Worker:
    def __init__(self, address: str) -> None:
        context = multiprocessing.get_context("spawn")  # Lance and DuckDB do not survive a fork.
        self._line, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, address), daemon=True)
        with theirs:
            self.process.start()

    def run(self, query: str, snapshot: At, limits: Limits) -> pa.Table:
        try:
            self._line.send((query, snapshot, limits))
            self._receive()
            self._watch_memory(limits.gigabytes)
            return self._receive()
        except (EOFError, OSError, psutil.Error) as error:
            self.end()
            if self.process.exitcode == -signal.SIGALRM:
                reason = f"The query ran for over {limits.seconds:g} s. Ask for less."
                raise UsageError(reason) from error
            raise StoreError("The query's process ended early. See the server's log.") from error

    def _receive(self) -> pa.Table:
        if isinstance(answer := self._line.recv(), GroundlinkError):
            raise answer
        return answer

    def _watch_memory(self, gigabytes: float) -> None:
        memory = psutil.Process(self.process.pid).memory_info
        most = memory().rss + gigabytes * 1e9 + _UNCOUNTED_BYTES
        while not self._line.poll(_WATCH_SECONDS):
            if memory().rss > most:
                self.end()
                raise UsageError(f"The query needs over {gigabytes:g} GB. Ask for less.")

    def end(self) -> None:
        self.process.kill()
        self.process.join()


def _serve(line: Connection, address: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with suppress(EOFError, ConnectionError):
        while True:
            line.poll(None)
            _answer_until_idle(line, address)
            gc.collect()  # An open store would keep old files from being cleaned up.


def _answer_until_idle(line: Connection, address: str) -> None:
    store = None
    while line.poll(_IDLE_SECONDS):
        query, snapshot, limits = line.recv()
        try:
            store = store or Store(address)
            line.send(_answer(line, store, query, snapshot, limits))
        except GroundlinkError as error:
            line.send(error)


def _answer(line: Connection, store: Store, query: str, snapshot: At, limits: Limits) -> pa.Table:
    database = store.snapshot(snapshot).database
    database.prepare(query, limits.gigabytes)
    line.send(None)  # The limits count from here.
    signal.setitimer(signal.ITIMER_REAL, limits.seconds)  # It ends even an orphaned process.
    try:
        rows = database.user_query(query, limits.gigabytes, limits.rows)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if rows.nbytes > limits.answer_bytes:
        raise UsageError(f"The answer is over {limits.answer_bytes >> 20} MiB. Select less.")
    return rows
