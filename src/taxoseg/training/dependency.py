"""DependencyNet's two auxiliary losses, L_seg and L_g. The modules themselves are in `nn/dependency.py`.

Both are binary cross-entropies, one for each class, so that no class's loss reaches another's group.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from taxoseg.training.augment import PADDING
from taxoseg.training.losses import masked_mean, node_table
from taxoseg.training.method import Losses, Pass, Setup


class DependencyLosses(nn.Module):
    certain: Tensor  # for each label, the channel group that it certainly is; void is the background
    possible: Tensor  # those that it may be, which for a coarse label are all the classes below it
    settled: Tensor  # those that it certainly is, or certainly isn't

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.options = setup.settings.dependency
        classes, members = len(setup.taxonomy), setup.taxonomy.members()
        possible = np.pad(members, ((0, 0), (0, 1))).astype(np.float32)
        certain = possible * (np.arange(len(members)) < classes)[:, None].astype(np.float32)
        background = np.arange(classes + 1) == classes
        self.register_buffer("certain", node_table(certain, background, 0))
        self.register_buffer("possible", node_table(possible, background, 0))
        self.register_buffer("settled", node_table(certain == possible, background, False))

    def forward(self, step: Pass) -> Losses:
        evidence = step.output.evidence
        if evidence is None:  # the baseline of plain convolutions
            return {}
        masks = evidence.masks.float().permute(0, 2, 3, 1)
        labels = step.labels_at(masks.shape[1:3])
        each = bce(masks, self.certain[labels], reduction="none")
        losses = {"seg": self.options.seg_weight * masked_mean(each, self.settled[labels])}
        if evidence.presence is not None:
            seen = torch.zeros(len(labels), len(self.certain), device=labels.device)
            seen = seen.scatter_(1, step.points.flatten(1) - PADDING, 1).roll(PADDING, 1)
            present, perhaps = seen @ self.certain > 0, seen @ self.possible > 0
            each = bce(evidence.presence.float(), present.float(), reduction="none")
            losses["presence"] = self.options.presence_weight * masked_mean(each, present == perhaps)
        return losses
