"""Run a network in PyTorch, for the predictor."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from taxoseg.common.console import say
from taxoseg.common.errors import InputError
from taxoseg.data.pixels.geotiff import Shape
from taxoseg.inference.batching import Answer
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.inference.model import Model
from taxoseg.methods.dependency import GraphConv
from taxoseg.models.custom import PlainModule
from taxoseg.models.folding import folded
from taxoseg.models.layers import resize
from taxoseg.models.network import Network, Output
from taxoseg.runtime.cpu import two_at_a_time
from taxoseg.runtime.hardware import Hardware

_MOST_LOGITS = 1 << 27  # at an image's full size, on the device; the host's way needs no such room
_MOST_PAIRED = 1 << 20  # pixels


class TorchEngine:
    """Holds its own copy of the network, folded, and cast once to the precision that it runs in."""

    on_gpu = False  # whether `start` is worth using

    def __init__(self, network: Network, metadata: ModelMetadata, hardware: Hardware) -> None:
        self.metadata, self.original, self.on_gpu = metadata, network, not hardware.is_cpu
        self.graph = next((m.graph.cpu().numpy() for m in network.modules() if isinstance(m, GraphConv)), None)
        self._move_to(hardware)

    def _move_to(self, hardware: Hardware) -> None:
        self.hardware, self.network = hardware, hardware.place(folded(self.original))
        for module in () if self.network.custom else self.network.modules():
            if not isinstance(module, nn.BatchNorm2d):  # which takes 16-bit inputs with fp32 statistics
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.to(hardware.dtype)

    def module(self) -> nn.Module:
        return PlainModule(self.original, self.metadata.bands, self.metadata.preprocessing.multiple)

    def output(self, pixels: np.ndarray) -> Output:
        with self.hardware.inference():
            image = self._to_device(pixels)
            return self.network(image, self.run_backbone(pixels, image))

    def run_backbone(self, pixels: np.ndarray, image: Tensor) -> list[Tensor] | None:
        """The backbone's maps, in an engine that keeps them. None leaves them to the network."""
        return None

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        with self.hardware.alone():
            logits = _to_host(self.output(pixels).logits).float().numpy()
            return self.logits(pixels) if self._overflowed(logits) else logits

    def can_pair(self, shape: Shape) -> bool:
        """Other heads, and larger inputs, would take too much memory for two passes at once."""
        return self.hardware.is_cpu and self.metadata.architecture.head == "light" and math.prod(shape) <= _MOST_PAIRED

    def in_pairs[A, B](self, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        return two_at_a_time(function, items)

    def stage(self, pixels: np.ndarray) -> Tensor:
        return self.hardware.staged(torch.from_numpy(np.array(pixels)))

    def start(self, staged: Sequence[Tensor], shapes: Sequence[Shape]) -> Callable[[], list[Answer]]:
        """Nothing here waits for the device, not even the copies."""
        hardware, labels = self.hardware, list[Tensor | None]()
        with hardware.inference():
            maps = self.network(hardware.as_maps(torch.stack(list(map(hardware.upload, staged))))).logits.float()
            logits = hardware.download(maps.permute(0, 2, 3, 1).contiguous())
            for own, shape in zip(maps.split(1), shapes):
                fits = own.shape[1] * math.prod(shape) <= _MOST_LOGITS
                labels.append(hardware.download(resize(own, shape)[0].argmax(0).short()) if fits else None)

        def answers() -> list[Answer]:
            hardware.wait()
            if self._overflowed(logits.numpy()):
                return self.start(staged, shapes)()
            return [Answer(x.numpy(), None if own is None else own.numpy()) for x, own in zip(logits, labels)]

        return answers

    def _overflowed(self, logits: np.ndarray) -> bool:
        """A network that was trained in a wider type may not fit fp16's range. It then runs in fp32 from here on."""
        if not (self.on_gpu and self.hardware.fp16) or np.isfinite(logits).all():
            return False
        say("This model's values are too large for fp16, so it runs in fp32.")
        self._move_to(dataclasses.replace(self.hardware, fp16=False))
        return True

    def logits_and_features(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and the backbone's deepest map."""
        with self.hardware.alone():
            output = self.output(pixels)
            return _to_host(output.logits).float().numpy(), _to_host(output.deep).float().numpy()

    def feature_maps(self, pixels: np.ndarray) -> list[Tensor]:
        """The backbone's maps for one image, each (h, w, channels)."""
        with self.hardware.inference():
            return [_to_host(x) for x in self.network.backbone(self.network.normalise(self._to_device(pixels)))]

    def logits_from(self, pixels: np.ndarray, feature_maps: list[Tensor]) -> np.ndarray:
        """The logits of an image whose `feature_maps` are at hand."""
        hardware = self.hardware
        with hardware.inference():
            maps = [hardware.as_maps(x.to(hardware.device, hardware.dtype)[None]) for x in feature_maps]
            return _to_host(self.network(self._to_device(pixels), maps).logits).float().numpy()

    def _to_device(self, pixels: np.ndarray) -> Tensor:
        return self.hardware.as_maps(torch.from_numpy(np.array(pixels)).to(self.hardware.device)[None])


def torch_engine(model: Model) -> TorchEngine:
    if not isinstance(model.engine, TorchEngine):
        raise InputError("This model is an export, which can only predict. Give the run that it was made from.")
    return model.engine


def _to_host(maps: Tensor) -> Tensor:
    return maps[0].permute(1, 2, 0).contiguous().cpu()
