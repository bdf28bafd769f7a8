"""The `tree` method: the main loss again on each level, where a group's probability is its classes' sum."""

import torch
from torch import Tensor, nn

from taxoseg.taxonomy import Taxonomy
from taxoseg.training.losses import ClassLoss, log_sums
from taxoseg.training.method import Losses, Pass, Setup


class Level(nn.Module):
    members: Tensor

    def __init__(self, taxonomy: Taxonomy, level: int, jaccard: float) -> None:
        super().__init__()
        self.loss = ClassLoss(taxonomy, level, jaccard)
        nodes = [taxonomy.index[name] for name in self.loss.taxonomy]
        self.register_buffer("members", torch.from_numpy(taxonomy.members()[nodes]).float())

    def forward(self, p: Tensor, labels: Tensor) -> Tensor:
        return self.loss(log_sums(p, self.members), labels)


class TreeLosses(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.weight = setup.settings.tree_weight
        levels = range(1, setup.taxonomy.depth)
        self.levels = nn.ModuleList(Level(setup.taxonomy, level, setup.settings.jaccard) for level in levels)

    def forward(self, step: Pass) -> Losses:
        p = step.log_p.exp()
        return {f"level{i}": self.weight * level(p, step.points) for i, level in enumerate(self.levels, 1)}
