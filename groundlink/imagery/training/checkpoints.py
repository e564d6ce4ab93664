"""The state from which an interrupted run goes on."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from types import FrameType

import torch
from torch import Tensor, nn

from groundlink.core.errors import ModelError


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    checks: int = 0
    best_score: float = -1.0
    best_weights: dict[str, Tensor] | None = None


@contextmanager
def holding_interrupt() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. A second one does at once."""
    usual, held = signal.getsignal(signal.SIGINT), False
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal held
        held = True
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(signal.SIGINT, None)


def save(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, at: Progress) -> None:
    state = {
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "progress": asdict(at),
    }
    draft = path.with_suffix(".draft")
    # A purge removes the folder. It is never made again, so no later checkpoint outlives it.
    with suppress(FileNotFoundError):
        with draft.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def restore(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        return Progress(**state["progress"])
    except Exception as error:  # What the unpickler raises depends on the bytes that it meets.
        raise ModelError(
            f"{path}: the interrupted run's checkpoint is damaged, or is of another version of "
            "groundlink. Delete it, and training starts afresh."
        ) from error
