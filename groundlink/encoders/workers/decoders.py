"""Processes that decode for a card, which takes inputs faster than threads can make them.

They are plain child processes. Those of `multiprocessing` would run the user's script again.
"""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from groundlink.core.errors import EvidenceError, GroundlinkError, ModelError
from groundlink.encoders.items import Item, read_inputs
from groundlink.encoders.spec import FunctionTower, NetworkTower
from groundlink.encoders.workers.jobs import WorkerLostError

Tower = NetworkTower | FunctionTower
Decoded = Generator[tuple[int, Any], None, None]

_PIPE_BYTES = 1 << 20  # The most that Linux gives any user.

_idle: list["subprocess.Popen[bytes]"] = []


def decode_here(items: Mapping[int, Item], tower: Tower) -> Decoded:
    """Each item's index with each of its inputs, or with the EvidenceError that ended them."""
    for index, item in items.items():
        try:
            for content in read_inputs(item, tower):
                yield index, content
        except EvidenceError as error:
            yield index, error


def decode_apart(items: Mapping[int, Item], tower: Tower) -> Decoded:
    """The same from a process, which is kept for the next call unless this one is cut short."""
    try:
        decoder = _idle.pop()
    except IndexError:
        decoder = _start()
    try:
        for message in _ask(decoder, (items, tower)):
            if isinstance(message, GroundlinkError):
                raise message
            yield message
    except BaseException:
        _end(decoder)
        raise
    _idle.append(decoder)


def _ask(decoder: Any, request: object) -> Iterator[Any]:
    try:
        _send(decoder.stdin, [request])
        while (message := pickle.load(decoder.stdout)) is not None:
            yield message
    except (EOFError, OSError, pickle.UnpicklingError) as error:
        raise WorkerLostError("its decoder stopped") from error


def _send(pipe: IO[bytes], messages: Iterable[object]) -> None:
    for message in messages:
        pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _start() -> "subprocess.Popen[bytes]":
    decoder = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is the parent's to handle.
        pipesize=_PIPE_BYTES,
    )
    try:
        list(_ask(decoder, ({}, None)))  # So that no file is blamed if it cannot start.
    except WorkerLostError as error:
        _end(decoder)
        raise ModelError(
            f"A decoding process of {sys.executable} stopped as it started. "
            "Free some memory, or use device cpu."
        ) from error
    return decoder


def _end(decoder: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), decoder:
        decoder.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())


def _serve() -> None:
    """It ends when the parent does, however that ends."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.
    with suppress(EOFError, BrokenPipeError):
        while True:
            try:
                _send(answers, decode_here(*pickle.load(sys.stdin.buffer)))
            except GroundlinkError as error:
                _send(answers, [error])
            _send(answers, [None])


if __name__ == "__main__":
    _serve()
