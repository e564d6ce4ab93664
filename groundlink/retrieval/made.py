"""Keeping what is costly to make, for the threads that share a snapshot."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Made:
    """Things made on first use, each once however many threads ask."""

    def __init__(self) -> None:
        self.things: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.things:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self.things:
                    self.things[key] = make()
        return self.things[key]
