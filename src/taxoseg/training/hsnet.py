"""HSNet (Tan et al., The Visual Computer, 2023): match features across two levels of the class tree.

h_c are coarse logits from the middle of the backbone, and h_f the network's own fine logits. C2F turns
h_c into fine features, F2C turns h_f into coarse ones, and each side is matched with the other's.
All of it lives here, in the objective, so none of it reaches the stored model.
"""

import torch
from torch import Tensor, nn

from taxoseg.nn.layers import resize
from taxoseg.training.augment import PADDING
from taxoseg.training.losses import ClassLoss, masked_mean
from taxoseg.training.method import Losses, Pass, Setup


def f2c(fine: Tensor, parent: Tensor, groups: int, reduce: str = "max") -> Tensor:
    """The maximum or mean of (B, N, H, W) over each group's classes. `parent` gives each class's group."""
    index = parent.view(1, -1, 1, 1).expand_as(fine)
    empty = fine.new_zeros(len(fine), groups, *fine.shape[2:])
    return empty.scatter_reduce(1, index, fine, "amax" if reduce == "max" else "mean", include_self=False)


def c2f(scores: Tensor, parent: Tensor, group: Tensor) -> Tensor:
    """Log-probabilities among the classes of each pixel's true `group`; all others are as good as -inf.

    A softmax within every group, masked to that group's region, leaves just this one at each pixel.
    """
    return scores.masked_fill(parent.view(1, -1, 1, 1) != group[:, None], -1e4).log_softmax(1)


class HSNet(nn.Module):
    parent: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        taxonomy, self.options = setup.taxonomy, setup.settings.hsnet
        options = self.options
        self.coarse_loss, self.fine_loss = ClassLoss(taxonomy, options.level), ClassLoss(taxonomy)
        fine, self.groups = len(taxonomy), len(self.coarse_loss.taxonomy)
        self.register_buffer("parent", self.coarse_loss.nodes[:fine].clone())

        middle = setup.network.backbone.channels[0]
        self.coarse_head = nn.Identity() if options.bottleneck else nn.Conv2d(middle, self.groups, 1)
        kernel = options.kernel if options.c2f == "grouped" else 1
        # One convolution with N filters is the paper's M convolutions with N_c filters each, side by side.
        self.c2f = nn.Conv2d(self.groups, fine, kernel, padding="same") if options.forward != "none" else None
        self.f2c = nn.Conv2d(fine, self.groups, 1) if options.f2c == "conv" and options.backward != "none" else None

    def forward(self, step: Pass) -> Losses:
        options = self.options
        h_f = step.output.logits.to(torch.float32, memory_format=torch.contiguous_format)
        h_c = resize(self.coarse_head(step.output.middle.float()).contiguous(), h_f.shape[2:])
        labels = step.labels_at(h_f.shape[2:])
        group = self.coarse_loss.nodes[labels]
        known = (group >= 0) & (group < self.groups)
        matched = labels != PADDING if options.match_void else known

        losses = {"coarse": options.coarse_weight * self.coarse_loss(h_c.log_softmax(1), labels)}
        if self.c2f:
            if options.c2f == "grouped":
                log_p = c2f(self.c2f(h_c), self.parent, group)
                from_coarse = log_p.exp() * known[:, None]
            else:
                from_coarse = self.c2f(h_c)
                log_p = from_coarse.log_softmax(1)
                from_coarse = self._read(from_coarse)
            if options.forward == "truth":
                loss = self.fine_loss(log_p, labels.where(known, PADDING))
            else:
                loss = self._match(self._read(h_f), from_coarse, matched)
            losses["forward"] = options.forward_weight * loss
        if options.backward != "none":
            from_fine = self.f2c(h_f) if self.f2c else f2c(h_f, self.parent, self.groups, options.f2c)
            if options.backward == "truth":
                loss = self.coarse_loss(from_fine.log_softmax(1), labels)
            else:
                loss = self._match(self._read(h_c), self._read(from_fine), matched)
            losses["backward"] = options.backward_weight * loss
        return losses

    def _read(self, logits: Tensor) -> Tensor:
        """The paper compares logits as they are with C2F's probabilities; the other reading takes a softmax first."""
        return logits.softmax(1) if self.options.compare == "probabilities" else logits

    def _match(self, own: Tensor, derived: Tensor, where: Tensor) -> Tensor:
        stop = self.options.stop_gradient
        gap = (own.detach() if stop == "network" else own) - (derived.detach() if stop == "modules" else derived)
        gap = gap.abs() if self.options.distance == "l1" else gap.square()
        # Either way the term is of the size of a cross-entropy, as the paper says that its four are.
        return masked_mean(gap.sum(1) if self.options.compare == "probabilities" else gap.mean(1), where)
