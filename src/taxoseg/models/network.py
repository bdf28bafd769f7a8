"""The network that is stored and deployed. It never sees labels, and holds no loss."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from taxoseg.data.pixels.images import Bands
from taxoseg.experiments.variants.dependency import AblatedDependencyHead, PlainHead
from taxoseg.inference.metadata import Architecture, Reasoning
from taxoseg.methods import DependencyHead, Evidence, SiblingGate
from taxoseg.models.backbone import Backbone
from taxoseg.models.custom import CustomModule, input_scale
from taxoseg.models.heads.ccnet import CrissCross
from taxoseg.models.heads.fcn import Convolutions
from taxoseg.models.heads.light import Detail, Light
from taxoseg.models.heads.psp import PyramidPooling
from taxoseg.models.heads.unet import UNet
from taxoseg.models.kernels import choose_kernels
from taxoseg.models.layers import conv_norm_relu

HEADS: dict[str, Callable[[list[int], int], nn.Module]] = {
    "light": Light,
    "psp": PyramidPooling,
    "ccnet": CrissCross,
    "fcn": Convolutions,
}


def dependency_head(width: int, classes: int, spec: Reasoning) -> nn.Module:
    """DependencyNet's head or an ablated one. Its graph is all ones until training or loading fills it in."""
    graph = torch.ones(classes + 1, classes + 1)
    options: dict[str, Any] = {"channels": spec.channels, "gwconvs": spec.gwconvs, "residual": spec.residual}
    if spec.intra and spec.presence and (spec.classifier, spec.pooling) == ("dense", "mean"):
        head = DependencyHead(width, graph, **options)
    else:
        changes = {name: getattr(spec, name) for name in ("intra", "presence", "classifier", "pooling")}
        head = AblatedDependencyHead(width, graph, **changes, **options)
    return PlainHead(head, spec.residual) if spec.plain else head


class Output(NamedTuple):
    logits: Tensor  # (B, classes, H / stride, W / stride)
    middle: Tensor  # the first feature map or, with a bottleneck, the coarse logits in it
    deep: Tensor  # the last feature map
    evidence: Evidence | None


class _Pass(threading.local):
    """The bottleneck of the network that this thread is running, and its coarse logits."""

    bottleneck: nn.Sequential | None = None
    coarse: Tensor | None = None


_PASS = _Pass()


def _through_bottleneck(_module: nn.Module, _inputs: object, x: Tensor) -> Tensor:
    """timm's backbones run as a whole, so the bottleneck is a hook. It holds no state that threads would share."""
    if _PASS.bottleneck is None:
        return x
    narrow, widen = _PASS.bottleneck
    _PASS.coarse = narrow(x)
    return widen(_PASS.coarse)


class Network(nn.Module):
    """A backbone, a head and a classifier. A user's `module` takes the backbone's place, and needs neither other."""

    mean: Tensor
    std: Tensor
    backbone: Any  # A Backbone or a CustomModule.

    def __init__(
        self,
        spec: Architecture,
        classes: int,
        bands: Bands,
        weights: Path | None = None,
        module: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.custom = module is not None
        scale = input_scale(bands) if self.custom else (torch.tensor(bands.mean), torch.tensor(bands.std))
        for name, values in zip(("mean", "std"), scale):
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        self.detail: Detail | UNet | None = None
        self.bottleneck: nn.Sequential | None = None
        if module is None:
            self._build(spec, classes, bands, weights)
        else:
            self.backbone, self.width = CustomModule(module, len(bands.mean), classes), 0
        self.stride: int = self.detail.stride if self.detail else self.backbone.strides[-1]

    def _build(self, spec: Architecture, classes: int, bands: Bands, weights: Path | None) -> None:
        self.backbone = Backbone(spec.backbone, len(bands.mean), spec.output_stride, weights, spec.attention_window)
        channels, strides = self.backbone.channels, self.backbone.strides
        width = spec.width or {"light": 192, "fcn": 256}.get(spec.head, min(max(channels[-1] // 32 * 8, 128), 512))
        self.head = HEADS[spec.head](channels, width)
        self.classify: nn.Module = nn.Conv2d(width, classes, 1)
        if spec.reasoning:
            self.classify = dependency_head(width, classes, spec.reasoning)
        if spec.head == "light":
            sizes = len(bands.mean), width, strides[0], classes
            self.detail = Detail(*sizes) if spec.detail == "shallow" else UNet(*sizes, fine=spec.detail == "fine")
        self.gate = SiblingGate(spec.gate.groups, spec.gate.power) if spec.gate else nn.Identity()
        if spec.bottleneck:
            self.backbone.middle().register_forward_hook(_through_bottleneck)
            narrow = nn.Conv2d(channels[0], spec.bottleneck, 1)
            self.bottleneck = nn.Sequential(narrow, conv_norm_relu(spec.bottleneck, channels[0], 1))
        choose_kernels(self)
        self.width = width

    def scorers(self) -> list[nn.Module]:
        """The layers that have a row for each class: the last of the classifier, and of the detail branch."""
        return [] if self.custom else [[*part.modules()][-1] for part in (self.classify, self.detail) if part]

    def output_layers(self) -> list[nn.Module]:
        """Every layer whose result is logits: the scorers, and those that feed an auxiliary loss."""
        layers = self.scorers()
        if self.bottleneck:
            layers.append(self.bottleneck[0])
        if not self.custom and isinstance(self.classify, DependencyHead):
            layers += filter(None, [self.classify.masks, self.classify.presence])
        return layers

    def normalise(self, pixels: Tensor) -> Tensor:
        """The constants are spread along a row, since a CPU is slow to loop over the few bands of each pixel."""
        mean, std = (x.flatten().repeat(pixels.shape[3], 1).T[:, None] for x in (self.mean, self.std))
        return pixels.to(mean.dtype, copy=True).sub_(mean).div_(std)

    def forward(self, pixels: Tensor, feature_maps: list[Tensor] | None = None) -> Output:
        """`pixels` is (B, bands, H, W) as read. `feature_maps` stands in for the backbone, if it has been run."""
        image = self.normalise(pixels)
        coarse = None
        if self.bottleneck:
            _PASS.bottleneck = self.bottleneck
            try:
                feature_maps, coarse = self.backbone(image), _PASS.coarse
            finally:
                _PASS.bottleneck = _PASS.coarse = None
        feature_maps = feature_maps or self.backbone(image)
        if self.custom:
            return Output(feature_maps[0], feature_maps[0], feature_maps[0], None)
        features = self.head(feature_maps)
        classified = self.classify(features)
        logits, evidence = classified if isinstance(classified, tuple) else (classified, None)
        if self.detail:
            logits = self.detail(image, features, logits)
        return Output(self.gate(logits), feature_maps[0] if coarse is None else coarse, feature_maps[-1], evidence)
