"""Run a network in PyTorch, for the predictor."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from taxoseg.card import Card
from taxoseg.nn.hardware import Hardware
from taxoseg.nn.network import Network


class TorchEngine:
    """Holds its own copy of the network, cast once to the precision that it runs in."""

    def __init__(self, network: Network, card: Card, hardware: Hardware) -> None:
        self.card, self.hardware = card, hardware
        self.network = hardware.place(copy.deepcopy(network)).eval().requires_grad_(False)
        for module in self.network.modules():
            if not isinstance(module, nn.BatchNorm2d):  # which takes bf16 inputs with fp32 statistics
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.to(hardware.dtype)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        with self.hardware.inference():
            return _to_host(self.network(self._to_device(pixels)).logits).float().numpy()

    def taps(self, pixels: np.ndarray) -> list[Tensor]:
        """The backbone's maps for one image, each (h, w, channels)."""
        with self.hardware.inference():
            return [_to_host(x) for x in self.network.backbone(self.network.normalise(self._to_device(pixels)))]

    def _to_device(self, pixels: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(pixels)).to(self.hardware.device)[None].permute(0, 3, 1, 2)


def _to_host(maps: Tensor) -> Tensor:
    return maps[0].permute(1, 2, 0).contiguous().cpu()
