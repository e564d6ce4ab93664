"""Any damage network, run by PyTorch on the device that holds its weights."""

import torch

from groundlink.encoders.runtimes.passes import Passes
from groundlink.imagery.networks.base import DamageNetwork, as_input
from groundlink.imagery.runtimes.base import Batch, Probabilities


class TorchRuntime:
    def __init__(self, network: DamageNetwork, bf16: bool = False) -> None:
        self._network = network
        self._bf16 = bf16
        self._device = next(network.parameters(), torch.empty(0)).device
        self._passes = Passes(self._device)

    def __call__(self, before: Batch, after: Batch) -> Probabilities:
        # A network that is being trained is handed back as it came, frozen layers included.
        learning = [module for module in self._network.modules() if module.training]
        self._network.eval()
        try:
            return self._passes.run(self._forward, before, after)
        finally:
            for module in learning:
                module.training = True

    def _forward(self, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            logits = self._network(as_input(before), as_input(after)).damage
        return logits.float().contiguous().softmax(1)
