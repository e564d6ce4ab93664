"""Holds that other machines can see: an empty object for each, written again while it lasts."""

import atexit
import threading
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from groundlink.core.errors import StoreError
from groundlink.store.folder import HOLDS
from groundlink.store.holds import Hold
from groundlink.store.s3.client import Client, DeniedError

SECONDS = 600.0  # By the server's clock. A beacon that is older was left by a process that died.

_RENEWAL_SECONDS = 120.0
_TICK_SECONDS = 0.5


class Beacons:
    """A thread keeps them in step with the holds, so a reader waits for no request of theirs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._names: WeakKeyDictionary[Hold, str] = WeakKeyDictionary()
        self._written: dict[str, float] = {}
        self._guard, self._asking = threading.Lock(), threading.Lock()
        self._is_running = False

    def add(self, hold: Hold, name: str) -> None:
        with self._guard:
            self._names[hold] = f"{HOLDS}/{name}"
            if not self._is_running:
                self._is_running = True
                atexit.register(self._close)
                threading.Thread(target=self._run, daemon=True).start()

    def update(self) -> None:
        with self._asking:
            wanted = self._wanted()
            for name in wanted:
                if time.monotonic() >= self._written.get(name, 0.0):
                    self._client.put(name, b"")
                    self._written[name] = time.monotonic() + _RENEWAL_SECONDS
            self._client.delete(self._written.keys() - wanted)
            self._written = {name: self._written[name] for name in wanted}

    def survey(self) -> tuple[set[str], set[str]]:
        """The names of every machine's live holds, and of the dead ones, which are removed."""
        self.update()
        found = self._client.starting_with(f"{HOLDS}/")
        dead = {name for name, at in found.items() if self._client.now - at.modified > SECONDS}
        self._client.delete(dead)
        live = found.keys() - dead
        return {n.partition("/")[2] for n in live}, {n.partition("/")[2] for n in dead}

    def _wanted(self) -> set[str]:
        with self._guard:
            return {name for hold, name in self._names.items() if hold.path.exists()}

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            try:
                self.update()
            except DeniedError:  # Such a reader moves on to the newest head if it loses its own.
                return
            except StoreError:
                time.sleep(_RENEWAL_SECONDS / 4)
            with self._guard:
                if not self._names and not self._written:
                    self._is_running = False
                    atexit.unregister(self._close)
                    return

    def _close(self) -> None:
        with self._guard:
            self._names.clear()
        with suppress(StoreError):
            self.update()
