"""DependencyNet's reasoning modules (Liu, Schonfeld and Tang, CVPR 2021).

Features are split into one group of channels for each class, and one for the background.
docs/papers.md says which parts the paper's supplement states, and which we reconstructed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from taxoseg.card import Reasoning
from taxoseg.nn.layers import BatchNorm, conv_norm_relu


class Evidence(NamedTuple):
    """What the auxiliary losses read. Each value comes from its own class's group alone."""

    masks: Tensor  # (B, groups, h, w) logits, for L_seg
    presence: Tensor | None  # (B, groups) logits, for L_g


class GraphConv(nn.Conv2d):
    """gwConv: Y[i] = sum over j of e[i, j] * conv(W[i, j], X[j]), as one convolution with scaled blocks."""

    graph: Tensor

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__(groups * channels, groups * channels, 3, padding=1, bias=False)
        self.register_buffer("graph", torch.ones(groups, groups))
        self.block = channels

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self._scaled(), padding=1)

    def _scaled(self) -> Tensor:
        scale = self.graph.repeat_interleave(self.block, 0).repeat_interleave(self.block, 1)
        return self.weight * scale[..., None, None]

    def folded(self) -> nn.Conv2d:
        """The plain convolution that it amounts to, once trained."""
        conv = nn.Conv2d(self.in_channels, self.out_channels, 3, padding=1, bias=False, device="meta")
        conv.weight = nn.Parameter(self._scaled().detach())
        return conv


class Step(nn.Module):
    """A convolution with batch norm and ReLU. If residual, it starts out as the identity."""

    def __init__(self, conv: nn.Conv2d, residual: bool) -> None:
        super().__init__()
        self.conv, self.norm, self.residual = conv, BatchNorm(conv.out_channels), residual
        if residual:
            nn.init.zeros_(self.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return F.relu(x + y if self.residual else y)


class DependencyReasoning(nn.Module):
    """From a head's features to logits, by intra-class, inter-class and global reasoning."""

    def __init__(self, inputs: int, classes: int, spec: Reasoning) -> None:
        super().__init__()
        groups = classes + 1
        width = groups * spec.channels
        self.split = conv_norm_relu(inputs, width, 1)
        within = (nn.Conv2d(width, width, 3, padding=1, groups=groups, bias=False) for _ in range(2 * spec.intra))
        self.intra = nn.Sequential(*(Step(conv, spec.residual) for conv in within))
        self.inter = nn.Sequential(
            *(Step(GraphConv(groups, spec.channels), spec.residual) for _ in range(spec.gwconvs))
        )
        self.masks = nn.Conv2d(width, groups, 1, groups=groups)
        self.presence = nn.Conv2d(width, groups, 1, groups=groups) if spec.presence else None
        self.classify = nn.Conv2d(width, classes, 1)
        if self.presence and spec.residual:
            nn.init.constant_(self.presence.get_parameter("bias"), 3)  # the gate starts open

    def forward(self, features: Tensor) -> tuple[Tensor, Evidence]:
        own = self.intra(self.split(features))
        x = self.inter(own)
        presence = None
        if self.presence:
            presence = self.presence(own.mean((2, 3), keepdim=True))
            x = x * presence.sigmoid().repeat_interleave(x.shape[1] // presence.shape[1], dim=1)
            presence = presence.flatten(1)
        return self.classify(x), Evidence(self.masks(own), presence)


class PlainReasoning(nn.Module):
    """The paper's baseline: as many ordinary convolutions, as wide as gives as many weights."""

    def __init__(self, inputs: int, classes: int, spec: Reasoning) -> None:
        super().__init__()
        with torch.device("meta"):
            budget = sum(p.numel() for p in DependencyReasoning(inputs, classes, spec).parameters())
        depth = 2 * spec.intra + spec.gwconvs
        square, linear = 9 * depth, inputs + classes + 2 * (depth + 1)
        width = round(2 * budget / (linear + math.sqrt(linear**2 + 4 * square * budget)))
        steps = (Step(nn.Conv2d(width, width, 3, padding=1, bias=False), spec.residual) for _ in range(depth))
        self.layers = nn.Sequential(conv_norm_relu(inputs, width, 1), *steps, nn.Conv2d(width, classes, 1))

    def forward(self, features: Tensor) -> tuple[Tensor, None]:
        return self.layers(features), None


def default_channels(classes: int) -> int:
    """24 channels a class, as fits the paper's cost on Cityscapes; fewer with many classes, to hold that cost."""
    return next((count for count in (24, 16, 8, 4) if count * (classes + 1) <= 640), 2)
