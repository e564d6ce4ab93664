"""Chooses what runs the networks on a scene's windows."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from groundlink.encoders.devices import choose_devices, gpu_precision
from groundlink.encoders.spec import Precision
from groundlink.encoders.workers.jobs import Seat
from groundlink.imagery.model import RunnableModel
from groundlink.imagery.runtimes.base import Batch, Probabilities, Runtime, average

if TYPE_CHECKING:
    from groundlink.imagery.networks.base import DamageNetwork

SPECIALISE_FROM_PIXELS = 4_000_000  # For less work, it takes longer than it saves.
GPU_WINDOWS = 4  # In one pass, if the card has room. Each is 35 MB on the host.

_CPU_THREADS = 2  # Each holds half a gigabyte of activations, and a scene must fit in 3 GB.
_CARD_THREADS = 3  # One has the card while the others read windows and average results.


@dataclass(frozen=True)
class Engine:
    """The job of mapping: from a batch of windows, before and after, to their probabilities."""

    networks: Sequence["bytes | DamageNetwork"]  # Bytes are an ONNX graph.
    tta: bool
    device: str
    precision: Precision
    lone_window: bool

    @property
    def name(self) -> str:
        libraries = ("onnxruntime" if isinstance(n, bytes) else "pytorch" for n in self.networks)
        return ", ".join(f"{x} {self.precision} on {self.device}" for x in dict.fromkeys(libraries))

    @property
    def batch_size(self) -> int:
        return 1 if self.device == "cpu" else GPU_WINDOWS

    def threads(self, seat: Seat) -> int:
        """Windows side by side keep cores busier than threads within one. The rest join a pool."""
        if self.lone_window:
            return 1
        return min(seat.cores, _CPU_THREADS) if self.device == "cpu" else _CARD_THREADS

    def start(self, seat: Seat) -> Callable[[tuple[Batch, Batch]], Probabilities]:
        runtimes = [self._load(network, seat) for network in self.networks]
        return lambda pair: average(runtimes, *pair, self.tta)

    def _load(self, network: "bytes | DamageNetwork", seat: Seat) -> Runtime:
        if isinstance(network, bytes):
            from groundlink.imagery.runtimes.onnx_cpu import OnnxRuntime

            return OnnxRuntime(network, seat.cores - self.threads(seat) + 1)
        from groundlink.encoders.runtimes.passes import loading_onto
        from groundlink.imagery.runtimes.pytorch import TorchRuntime

        with loading_onto(seat.device):
            return TorchRuntime(deepcopy(network).to(seat.device).eval(), self.precision == "bf16")


def choose_engine(
    models: Sequence[RunnableModel], window: tuple[int, int], windows: int, tta: bool, device: str
) -> Engine:
    """The fastest way to run each model on each view of each window."""
    device = choose_devices(device)
    if device != "cpu":
        networks = [model.network for model in models]
        return Engine(networks, tta, device, gpu_precision(device), windows == 1)
    from groundlink.imagery.runtimes.onnx_cpu import specialised

    pixels = windows * (4 if tta else 1) * window[0] * window[1]

    def on_cpu(model: RunnableModel) -> "bytes | DamageNetwork":
        if (graph := model.graph()) is None:
            return model.network
        return specialised(graph, window) if pixels >= SPECIALISE_FROM_PIXELS else graph

    return Engine([on_cpu(model) for model in models], tta, device, "fp32", windows == 1)
